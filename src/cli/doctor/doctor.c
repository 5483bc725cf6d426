/* Tries each layer in real sandboxes, and says how to mend what does not work. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/json.h"
#include "base/memory.h"
#include "cli/command.h"
#include "cli/diagnosis.h"
#include "cli/doctor/doctor.h"

void report(struct doctor *doctor, enum verdict verdict, const char *subject, const char *finding,
            const char *fix)
{
    static const char *const labels[] = {"ok", "warning", "FAILED", "absent"};
    printf("%-8s %-16s %s\n", labels[verdict], subject, finding);
    struct span lines = span_of(verdict == WORKS ? NULL : fix);
    const char *label = "fix:";
    for (struct span line; span_split(&lines, '\n', &line); label = "")
        printf("%13s %.*s\n", label, (int)line.size, line.data);
    (void)fflush(stdout);
    doctor->failed |= verdict == FAILS && doctor->subject == doctor->needed;
}

static void on_done(void *finished)
{
    *(bool *)finished = true;
}

void try_script(struct doctor *doctor, const char *script, struct trial_terms terms,
                struct buffer *outcome)
{
    struct engine *engine = doctor->local.engine;
    AUTO(run_request_drop)
    struct run_request request = {.language = LANGUAGE_BASH,
                                  .limits = engine_status_of(engine).config->limits,
                                  .allowed = terms.network};
    AUTO(run_drop) struct run *run = NULL;
    struct error err;
    bool finished = false;
    struct run_events events = {.done = on_done, .context = &finished};
    buffer_add_text(&request.code, script);
    if ((terms.as_root ? engine_submit_as_root : engine_submit)(engine, &request, events, &run,
                                                                &err) < 0) {
        buffer_add_text(outcome, err.text);
        return;
    }
    while (!finished)
        (void)event_base_loop(doctor->local.loop, EVLOOP_ONCE);
    const struct run_result *result = run_result_of(run);
    const struct buffer *words = result->status == RUN_OK ? &result->out
                                 : result->err.size > 0   ? &result->err
                                                          : &result->error_message;
    struct span lines = span_trim(buffer_span(words));
    struct span first = {0};
    (void)span_split(&lines, '\n', &first);
    buffer_add_span(outcome, first);
}

bool try_code(struct doctor *doctor, enum language language, const char *code, const char *limits,
              struct buffer *outcome, bool *forked)
{
    AUTO(buffer_drop) struct buffer request = {0};
    AUTO(run_drop) struct run *run = NULL;
    struct error err;
    buffer_printf(&request, "{\"limits\":{%s}", limits ?: "");
    json_write_text_member(&request, "language", languages[language].name);
    json_write_text_member(&request, "code", code);
    buffer_add_text(&request, "}");
    if (local_run(&doctor->local, buffer_span(&request), NULL, NULL, &run, &err) < 0) {
        struct engine_status status = engine_status_of(doctor->local.engine);
        buffer_add_text(outcome, err.code == EIO ? status.fault : err.text);
        return false;
    }
    const struct run_result *result = run_result_of(run);
    buffer_add_span(outcome, span_trim(buffer_span(
                                 result->status == RUN_OK ? &result->out : &result->error_type)));
    if (forked)
        *forked = result->usage.template;
    return true;
}

static bool check_namespaces(struct doctor *doctor)
{
    AUTO(buffer_drop) struct buffer outcome = {0};
    AUTO(buffer_drop) struct buffer fix = {0};
    if (try_code(doctor, LANGUAGE_BASH, "echo $$ $HOSTNAME", NULL, &outcome, NULL) &&
        span_is(buffer_span(&outcome), "2 sandbox")) {
        report(doctor, WORKS, "namespaces", "user, pid, mount, network, IPC, UTS and cgroup", NULL);
        return true;
    }
    bool lacks_cgroups = span_contains(buffer_span(&outcome), "cgroups is require");
    if (lacks_cgroups)
        diagnose_cgroups("", &fix);
    else
        diagnose_namespaces("", buffer_text(&outcome), &fix);
    report(doctor, FAILS, lacks_cgroups ? "cgroups" : "namespaces", buffer_text(&outcome),
           fix.data);
    return false;
}

/* Each hog stops by itself, in case the limit does not stop it. */
static const struct {
    const char *subject;
    const char *finding;
    const char *script;
    const char *limits;
    const char *expected;
} trials[] = {
    {.subject = "file system",
     .finding = "the system is read-only, and home folders are absent",
     .script = "touch /workspace/a /tmp/a /dev/shm/a && ! touch /usr/a && ! touch /a && test ! -e "
               "/etc/shadow && echo held",
     .expected = "held"},
    {.subject = "network",
     .finding = "loopback only",
     .script = "grep -c -v Iface /proc/net/route; grep -c lo: /proc/net/dev",
     .expected = "0\n1"},
    {.subject = "privileges",
     .finding = "no capabilities, and no way to gain any",
     .script = "grep -c -E '^(Cap(Eff|Prm|Bnd):.0{16}|NoNewPrivs:.1)$' /proc/self/status",
     .expected = "4"},
    {.subject = "seccomp",
     .finding = "only listed system calls pass",
     .script = "grep -c '^Seccomp:.2' /proc/self/status && ! unshare -U true",
     .expected = "1"},
    {.subject = "time limit",
     .finding = "stops a run",
     .script = "sleep 5",
     .limits = "\"timeout_s\":0.05",
     .expected = "timeout"},
    {.subject = "memory limit",
     .finding = "stops a run",
     .script = "hog=x; for i in {1..26}; do hog+=$hog; done; sleep 1",
     .limits = "\"memory_mb\":16",
     .expected = "memory_limit"},
    {.subject = "process limit",
     .finding = "refuses a fork",
     .script = "timeout 5 true && ! timeout 5 timeout 5 timeout 5 true && echo held",
     .limits = "\"processes\":3",
     .expected = "held"},
    {.subject = "disk limit",
     .finding = "stops a run",
     .script = "head -c 2000000 /dev/zero >/tmp/a",
     .limits = "\"disk_mb\":1",
     .expected = "disk_limit"},
};

static void check_layers(struct doctor *doctor)
{
    for (size_t i = 0; i < COUNT(trials); i++) {
        AUTO(buffer_drop) struct buffer outcome = {0};
        bool held =
            try_code(doctor, LANGUAGE_BASH, trials[i].script, trials[i].limits, &outcome, NULL) &&
            span_is(buffer_span(&outcome), trials[i].expected);
        AUTO(string_drop)
        char *surprise = string_format("expected \"%s\", but got \"%s\"", trials[i].expected,
                                       buffer_text(&outcome));
        report(doctor, held ? WORKS : FAILS, trials[i].subject, held ? trials[i].finding : surprise,
               DO_NOT_USE);
    }
    const struct isolation_traits *traits = engine_status_of(doctor->local.engine).traits;
    AUTO(string_drop) char *abi = string_format("ABI %d is applied", traits->landlock_abi);
    report(doctor, traits->landlock_abi ? WORKS : WEAKER, "Landlock",
           traits->landlock_abi ? abi : "not available; the other layers stand without it",
           "Use Linux 5.19 or newer, with landlock in the lsm= boot parameter.");
    AUTO(buffer_drop) struct buffer fix = {0};
    AUTO(string_drop)
    char *soft = string_format("none, so memory and CPU limits are soft: %s", traits->soft_reason);
    diagnose_cgroups("", &fix);
    report(doctor, traits->soft_reason[0] ? WEAKER : WORKS, "cgroups",
           traits->soft_reason[0] ? soft : traits->enforcement, fix.data);
}

static const struct {
    enum language language;
    const char *version;
    const char *missing_packages;
    const char *installer;
} interpreter_checks[] = {
    {.language = LANGUAGE_PYTHON,
     .version = "import platform; print(platform.python_version())",
     .missing_packages = "from importlib.util import find_spec\nnames = 'numpy pandas matplotlib "
                         "requests'.split()\n"
                         "print(*[name for name in names if not find_spec(name)])",
     .installer = "hutch env add default"},
    {.language = LANGUAGE_JAVASCRIPT,
     .version = "console.log(process.versions.node)",
     .missing_packages =
         "const name = 'axios'\ntry { require.resolve(name) } catch { console.log(name) }",
     .installer = "hutch env add default --npm"},
};

static void check_interpreter(struct doctor *doctor, size_t index)
{
    enum language language = interpreter_checks[index].language;
    const char *name = languages[language].name;
    const struct environment *environment = engine_status_of(doctor->local.engine).environment;
    AUTO(buffer_drop) struct buffer version = {0};
    AUTO(buffer_drop) struct buffer missing = {0};
    bool forked = false;
    if (!environment->interpreters[language]) {
        report(doctor, FAILS, name, "no interpreter", environment->missing[language].text);
        return;
    }
    bool ran =
        try_code(doctor, language, interpreter_checks[index].version, NULL, &version, &forked) &&
        strchr(buffer_text(&version), '.');
    AUTO(string_drop)
    char *finding =
        string_format("%s at %s, %s", buffer_text(&version), environment->interpreters[language],
                      !ran     ? "does not run in a sandbox"
                      : forked ? "forked from a template"
                               : "started afresh for each run");
    report(doctor,
           !ran     ? FAILS
           : forked ? WORKS
                    : WEAKER,
           name, finding,
           "Name CPython 3.8 or newer with --python, or Node 18 or newer with --node. Its folders "
           "must be readable by everyone.");
    if (ran &&
        try_code(doctor, language, interpreter_checks[index].missing_packages, NULL, &missing,
                 NULL) &&
        missing.size > 0) {
        AUTO(string_drop) char *absent = string_format("%s lacks %s", name, missing.data);
        AUTO(string_drop)
        char *fix =
            string_format("Run `%s %s`.", interpreter_checks[index].installer, missing.data);
        report(doctor, WEAKER, "packages", absent, fix);
    }
}

bool open_isolation(struct doctor *doctor, const struct engine_config *config,
                    enum isolation_kind kind)
{
    struct engine_config own = *config;
    struct error err;
    own.isolation = doctor->subject = kind;
    local_drop(&doctor->local);
    if (local_open(&doctor->local, &own, &err) == 0)
        return true;
    const char *reason = strstr(err.text, "not available: ");
    report(doctor, kind == doctor->needed ? FAILS : ABSENT, isolation_name(kind),
           reason ?: err.text, NULL);
    return false;
}

static void check_native(struct doctor *doctor, const struct engine_config *config)
{
    struct engine_config own = *config;
    struct error err;
    bool has_root_layer = false;
    own.isolation = doctor->subject = ISOLATION_NATIVE;
    own.allowed_isolations = "native";
    if (local_open(&doctor->local, &own, &err) < 0) {
        report(doctor, FAILS, "set-up", "cannot start", err.text);
    } else if (check_namespaces(doctor)) {
        check_layers(doctor);
        check_gateway(doctor);
        has_root_layer = check_root_guest(doctor);
        for (size_t i = 0; i < COUNT(interpreter_checks); i++)
            check_interpreter(doctor, i);
    }
    local_drop(&doctor->local);
    if (has_root_layer)
        check_disks(doctor, &own);
}

static void (*const checks[ISOLATION_COUNT])(struct doctor *, const struct engine_config *) = {
    [ISOLATION_NATIVE] = check_native,
    [ISOLATION_GVISOR] = check_gvisor,
    [ISOLATION_WASM] = check_wasm,
};

static void check_isolation(struct doctor *doctor, const struct settings *settings,
                            enum isolation_kind kind)
{
    struct engine_config config = settings->engine;
    config.pool_size = 1;
    config.upstream =
        (struct upstream_config){.pins = GATEWAY_TRIAL_NAME "=127.0.0.1", .quiet = true};
    config.network = NULL;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        config.ceilings.value[limit] = limit_rules[limit].most;
    checks[kind](doctor, &config);
    local_drop(&doctor->local);
}

int examine_isolation(const struct settings *settings, enum isolation_kind kind)
{
    struct doctor doctor = {.needed = kind};
    check_isolation(&doctor, settings, kind);
    return doctor.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int examine(const struct invocation *invocation)
{
    struct doctor doctor = {.needed = invocation->settings.engine.isolation};
    struct utsname system = {0};
    (void)uname(&system);
    printf("Linux %s on %s\n\n", system.release, system.machine);
    for (enum isolation_kind kind = ISOLATION_NATIVE; kind < ISOLATION_COUNT; kind++)
        check_isolation(&doctor, &invocation->settings, kind);
    return doctor.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command doctor_commands[] = {
    {
        .name = "doctor",
        .summary = "Try each layer of isolation, and say how to mend what does not work",
        .examples = "  hutch doctor\n  hutch doctor --python ~/project/.venv/bin/python\n",
        .run = examine,
    },
    {0}};
