/* Guests that are root: those of images, installers and long-lived sandboxes. */
#include <pwd.h>
#include <unistd.h>

#include "base/memory.h"
#include "cli/diagnosis.h"
#include "cli/doctor/doctor.h"

static void check_uids(struct doctor *doctor)
{
    /* With one uid, chown succeeds and changes nothing. */
    static const char script[] = ": >/tmp/a && chown 65534:65534 /tmp/a && stat -c %u:%g /tmp/a";
    AUTO(buffer_drop) struct buffer outcome = {0};
    AUTO(buffer_drop) struct buffer fix = {0};
    try_script(doctor, script, (struct trial_terms){.as_root = true}, &outcome);
    if (span_is(buffer_span(&outcome), "65534:65534")) {
        AUTO(string_drop)
        char *count = string_format("a guest that is root has %u",
                                    engine_status_of(doctor->local.engine).traits->root_uids);
        report(doctor, WORKS, "uids", count, NULL);
        return;
    }
    const struct passwd *account = getpwuid(geteuid());
    diagnose_uids("", geteuid(), account ? account->pw_name : NULL, &fix);
    bool has_one = span_is(buffer_span(&outcome), "0:0");
    report(doctor, has_one ? WEAKER : FAILS, "uids",
           has_one ? "a guest that is root has 1, so it cannot become another user"
                   : buffer_text(&outcome),
           fix.data);
}

bool check_root_guest(struct doctor *doctor)
{
    static const char script[] = "echo $UID >/trial && cat /trial";
    AUTO(buffer_drop) struct buffer outcome = {0};
    try_script(doctor, script, (struct trial_terms){.as_root = true}, &outcome);
    if (span_is(buffer_span(&outcome), "0")) {
        report(doctor, WORKS, "root's layer", "overlayfs gives a guest a writable root of its own",
               NULL);
        check_uids(doctor);
        return true;
    }
    AUTO(buffer_drop) struct buffer fix = {0};
    diagnose_overlay("", buffer_text(&outcome), &fix);
    report(doctor, FAILS, "root's layer", buffer_text(&outcome), fix.data);
    return false;
}
