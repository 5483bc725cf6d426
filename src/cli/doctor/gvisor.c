#include "base/memory.h"
#include "cli/doctor/doctor.h"

#define NATIVE_FIRST "gVisor runs inside a native sandbox, so mend any fault of `native` first."

/* Each hog stops by itself, in case the limit does not stop it. */
static const struct trial trials[] = {
    {.subject = "gvisor",
     .finding = "boots, and the guest's kernel is gVisor's",
     .code = "dmesg | grep -c -m1 gVisor",
     .expected = "1",
     .fix = NATIVE_FIRST "\nThen run `hutch setup gvisor` again."},
    {.subject = "gvisor files",
     .finding = "the system is read-only, and home folders are absent",
     .code = "touch /workspace/a /tmp/a && ! touch /usr/a && test ! -e /etc/shadow && echo held",
     .expected = "held"},
    {.subject = "gvisor memory",
     .finding = "the limit stops a run",
     .code = "hog=x; for i in {1..27}; do hog+=$hog; done; sleep 1",
     .limits.value[LIMIT_MEMORY_MB] = 16,
     .expected = "memory_limit"},
    /* Releases before 2023 refuse a flag that coreutils 9 passes to statx. */
    {.subject = "gvisor release",
     .finding = "new enough for this host's programs",
     .code = "ls -d / 2>&1; true",
     .expected = "/",
     .only_weakens = true,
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
        const struct trial *trial = &trials[i];
        if (!try_code(doctor, LANGUAGE_BASH, trial, &outcome)) {
            report(doctor, trial->only_weakens ? WEAKER : FAILS, trial->subject,
                   buffer_text(&outcome), trial->fix ?: DO_NOT_USE);
            return;
        }
        report_trial(doctor, trial, buffer_text(&outcome));
    }
}
