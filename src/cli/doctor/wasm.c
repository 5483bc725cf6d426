#include "base/memory.h"
#include "cli/diagnosis.h"
#include "cli/doctor/doctor.h"

static const struct trial trials[] = {
    {.subject = "wasm files",
     .finding = "the guest has its own, and none of the host's",
     .code = "import os\nopen('a', 'w').close()\n"
             "print(os.access('/usr', os.W_OK), os.path.exists('/etc/passwd'), "
             "os.path.exists('/proc'))",
     .expected = "False False False"},
    {.subject = "wasm memory",
     .finding = "is limited",
     .code = "b'x' * (64 << 20)",
     .limits.value[LIMIT_MEMORY_MB] = 32,
     .expected = "memory_limit"},
    {.subject = "wasm time",
     .finding = "is limited",
     .code = "for _ in range(10**8): pass",
     .limits.value[LIMIT_TIMEOUT_S] = 0.1,
     .expected = "timeout"},
};

static const struct trial greeting = {
    .code = "import sys\nprint(sys.version.split()[0], sys._hutch_start)"};

static void check_wrapper(struct doctor *doctor)
{
    const struct isolation_traits *traits = engine_status_of(doctor->local.engine).traits;
    AUTO(buffer_drop) struct buffer fix = {0};
    AUTO(string_drop)
    char *bare =
        string_format("seccomp%s, but no native sandbox: %s",
                      traits->landlock_abi ? " and Landlock" : " alone", traits->soft_reason);
    diagnose_namespaces("", traits->soft_reason, &fix);
    report(doctor, traits->unwrapped ? WEAKER : WORKS, "around wasm",
           traits->unwrapped ? bare : "a native sandbox, and a narrower filter", fix.data);
}

void check_wasm(struct doctor *doctor, const struct engine_config *config)
{
    AUTO(buffer_drop) struct buffer said = {0};
    if (!open_isolation(doctor, config, ISOLATION_WASM))
        return;
    if (!try_code(doctor, LANGUAGE_PYTHON, &greeting, &said) ||
        !span_starts_with(buffer_span(&said), "3.")) {
        report(doctor, FAILS, "wasm", buffer_text(&said), "Run `hutch setup wasm` again.");
        return;
    }
    AUTO(string_drop) char *finding = string_format("CPython %s", said.data);
    report(doctor, span_contains(buffer_span(&said), "snapshot") ? WORKS : WEAKER, "wasm", finding,
           "Hutch has changed since the snapshot was taken. Run `hutch setup wasm`.");
    for (size_t i = 0; i < COUNT(trials); i++) {
        buffer_truncate(&said, 0);
        (void)try_code(doctor, LANGUAGE_PYTHON, &trials[i], &said);
        report_trial(doctor, &trials[i], buffer_text(&said));
    }
    check_wrapper(doctor);
}
