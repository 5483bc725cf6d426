#include "base/memory.h"
#include "cli/doctor/doctor.h"

#define NATIVE_FIRST "gVisor runs inside a native sandbox, so mend any fault of `native` first."

/* Each hog stops by itself, in case the limit does not stop it. */
static const struct {
    const char *subject;
    const char *finding;
    const char *script;
    const char *limits;
    const char *expected;
    enum verdict otherwise;
    const char *fix;
} trials[] = {
    {.subject = "gvisor",
     .finding = "boots, and the guest's kernel is gVisor's",
     .script = "dmesg | grep -c -m1 gVisor",
     .expected = "1",
     .otherwise = FAILS,
     .fix = NATIVE_FIRST "\nThen run `hutch setup gvisor` again."},
    {.subject = "gvisor files",
     .finding = "the system is read-only, and home folders are absent",
     .script = "touch /workspace/a /tmp/a && ! touch /usr/a && test ! -e /etc/shadow && echo held",
     .expected = "held",
     .otherwise = FAILS,
     .fix = DO_NOT_USE},
    {.subject = "gvisor memory",
     .finding = "the limit stops a run",
     .script = "hog=x; for i in {1..27}; do hog+=$hog; done; sleep 1",
     .limits = "\"memory_mb\":16",
     .expected = "memory_limit",
     .otherwise = FAILS,
     .fix = DO_NOT_USE},
    /* Releases before 2023 refuse a flag that coreutils 9 passes to statx. */
    {.subject = "gvisor release",
     .finding = "new enough for this host's programs",
     .script = "ls -d / 2>&1; true",
     .expected = "/",
     .otherwise = WEAKER,
     .fix = "This runsc is old, and lacks years of fixes. Install Go, and run\n"
            "`HUTCH_RUNSC=source hutch setup gvisor`."},
};

void check_gvisor(struct doctor *doctor, const struct engine_config *config)
{
    struct engine_config own = *config;
    own.pool_size = 0; /* each pooled sandbox would boot, and none is needed */
    if (!open_isolation(doctor, &own, ISOLATION_GVISOR))
        return;
    for (size_t i = 0; i < COUNT(trials); i++) {
        AUTO(buffer_drop) struct buffer outcome = {0};
        bool ran = try_code(doctor, LANGUAGE_BASH, trials[i].script, trials[i].limits, &outcome);
        bool held = ran && span_is(buffer_span(&outcome), trials[i].expected);
        AUTO(string_drop)
        char *surprise = string_format("expected \"%s\", but got \"%s\"", trials[i].expected,
                                       buffer_text(&outcome));
        const char *failure = ran ? surprise : buffer_text(&outcome);
        report(doctor, held ? WORKS : trials[i].otherwise, trials[i].subject,
               held ? trials[i].finding : failure, trials[i].fix);
        if (!ran)
            return;
    }
}
