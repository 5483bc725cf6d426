/* Tries each layer in real sandboxes, and says how to mend what does not work. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/memory.h"
#include "cli/command.h"
#include "cli/diagnosis.h"
#include "cli/diagnosis_container.h"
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

static int run_to_end(struct doctor *doctor, struct run_request *request, bool as_root,
                      struct run **out, struct error *err)
{
    struct engine *engine = doctor->local.engine;
    bool finished = false;
    struct run_events events = {.done = on_done, .context = &finished};
    if ((as_root
             ? engine_submit_as_root(engine, request, events, out, err)
             : engine_submit(engine, engine_default_key(engine), request, events, out, err)) < 0)
        return error_result(err);
    while (!finished)
        (void)event_base_loop(doctor->local.loop, EVLOOP_ONCE);
    return 0;
}

void try_script(struct doctor *doctor, const char *script, struct trial_terms terms,
                struct buffer *outcome)
{
    AUTO(run_request_drop)
    struct run_request request =
        trial_request(doctor->local.engine, LANGUAGE_BASH, &(struct trial){.code = script});
    AUTO(run_drop) struct run *run = NULL;
    struct error err;
    request.allowed = terms.network;
    if (run_to_end(doctor, &request, terms.as_root, &run, &err) < 0) {
        buffer_add_text(outcome, err.text);
        return;
    }
    const struct run_result *result = run_result_of(run);
    const struct buffer *words = result->status == RUN_OK ? &result->out
                                 : result->err.size > 0   ? &result->err
                                                          : &result->error_message;
    struct span lines = span_trim(buffer_span(words));
    struct span first = {0};
    (void)span_split(&lines, '\n', &first);
    buffer_add_span(outcome, first);
}

bool try_code(struct doctor *doctor, enum language language, const struct trial *trial,
              struct buffer *outcome)
{
    const struct engine *engine = doctor->local.engine;
    AUTO(run_request_drop) struct run_request request = trial_request(engine, language, trial);
    AUTO(run_drop) struct run *run = NULL;
    struct error err;
    int result = run_to_end(doctor, &request, false, &run, &err);
    if (result == 0 && run_result_of(run)->status < RUN_BUSY) {
        buffer_add_span(outcome, trial_outcome(run_result_of(run)));
        return true;
    }
    bool is_hosts_fault = result == 0 || result == -EIO;
    buffer_add_text(outcome, is_hosts_fault ? engine_status_of(engine).fault : err.text);
    return false;
}

void report_trial(struct doctor *doctor, const struct trial *trial, const char *outcome)
{
    AUTO(buffer_drop) struct buffer storage = {0};
    struct finding finding = trial_judge(trial, outcome, &storage);
    report(doctor, finding.verdict, finding.subject, finding.text, finding.fix);
}

static bool can_make_sandboxes(struct doctor *doctor)
{
    AUTO(buffer_drop) struct buffer outcome = {0};
    AUTO(buffer_drop) struct buffer fix = {0};
    if (try_code(doctor, LANGUAGE_BASH, &(struct trial){.code = "true"}, &outcome)) {
        /* Only forks and the gateway use setns, and their faults would mislead. */
        if (!diagnose_container_calls("", &fix))
            return true;
        report(doctor, FAILS, "namespaces", "a seccomp profile allows only part of their use",
               fix.data);
        return false;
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

struct examination {
    struct doctor *doctor;
    bool finished;
};

static void on_finding(void *context, const struct finding *finding)
{
    const struct examination *examination = context;
    report(examination->doctor, finding->verdict, finding->subject, finding->text, finding->fix);
}

static void on_examined(void *context)
{
    ((struct examination *)context)->finished = true;
}

static void check_layers(struct doctor *doctor)
{
    AUTO(buffer_drop) struct buffer fix = {0};
    struct examination examination = {.doctor = doctor};
    diagnose_cgroups("", &fix);
    struct checkup_plan plan = {
        .cgroups_fix = fix.data, .found = on_finding, .done = on_examined, .context = &examination};
    struct checkup *checkup = checkup_start(doctor->local.loop, doctor->local.engine, plan);
    while (!examination.finished)
        (void)event_base_loop(doctor->local.loop, EVLOOP_ONCE);
    checkup_drop(&checkup);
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
    } else if (can_make_sandboxes(doctor)) {
        check_layers(doctor);
        check_gateway(doctor);
        has_root_layer = check_root_guest(doctor);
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
