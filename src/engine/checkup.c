#include "engine/checkup.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/timer.h"

struct trial;

/* The outcome is what the code printed, or else the type of its error, or why it did not run. */
typedef void judge(struct checkup *checkup, const struct trial *trial, const char *outcome);

struct trial {
    const char *subject;
    const char *finding;
    const char *code;     /* NULL runs nothing */
    struct limits limits; /* zero for the usual */
    const char *expected;
    const char *installer;
    enum language language;
    enum isolation_kind isolation;
    judge *judge;
};

struct checkup {
    struct engine *engine;
    struct checkup_plan plan;
    struct event *step;
    size_t next;
    struct run *run; /* of the trial at hand, unless that was refused */
    struct buffer outcome;
    bool is_crowded_out;
};

static void report(const struct checkup *checkup, enum verdict verdict, const char *subject,
                   const char *text, const char *fix)
{
    checkup->plan.found(checkup->plan.context, &(struct finding){verdict, subject, text, fix});
}

static const struct offer *offer_of(const struct checkup *checkup, enum isolation_kind kind)
{
    return &engine_status_of(checkup->engine).isolations->offers[kind];
}

static bool has_run(const struct checkup *checkup)
{
    return checkup->run && run_result_of(checkup->run)->status < RUN_BUSY;
}

static void judge_layer(struct checkup *checkup, const struct trial *trial, const char *outcome)
{
    bool held = strcmp(outcome, trial->expected) == 0;
    AUTO(string_drop)
    char *surprise = string_format("expected \"%s\", but got \"%s\"", trial->expected, outcome);
    if (has_run(checkup))
        report(checkup, held ? WORKS : FAILS, trial->subject, held ? trial->finding : surprise,
               DO_NOT_USE);
    else
        report(checkup, FAILS, trial->subject, outcome, NULL);
}

static void judge_traits(struct checkup *checkup, UNUSED const struct trial *trial,
                         UNUSED const char *outcome)
{
    const struct isolation_traits *traits = &offer_of(checkup, ISOLATION_NATIVE)->traits;
    AUTO(string_drop) char *abi = string_format("ABI %d is applied", traits->landlock_abi);
    report(checkup, traits->landlock_abi ? WORKS : WEAKER, "Landlock",
           traits->landlock_abi ? abi : "not available; the other layers stand without it",
           "Use Linux 5.19 or newer, with landlock in the lsm= boot parameter.");
    AUTO(string_drop)
    char *soft = string_format("none, so memory and CPU limits are soft: %s", traits->soft_reason);
    report(checkup, traits->soft_reason[0] ? WEAKER : WORKS, "cgroups",
           traits->soft_reason[0] ? soft : traits->enforcement, checkup->plan.cgroups_fix);
}

static void judge_version(struct checkup *checkup, const struct trial *trial, const char *outcome)
{
    const char *name = languages[trial->language].name;
    const struct environment *environment = engine_status_of(checkup->engine).environment;
    if (!environment || !environment->interpreters[trial->language]) {
        report(checkup, FAILS, name, "no interpreter",
               environment ? environment->missing[trial->language].text : NULL);
        return;
    }
    bool ran = has_run(checkup) && strchr(outcome, '.');
    bool forked = ran && run_result_of(checkup->run)->usage.template;
    AUTO(string_drop)
    char *finding =
        string_format("%s at %s, %s", outcome, environment->interpreters[trial->language],
                      !ran     ? "does not run in a sandbox"
                      : forked ? "forked from a template"
                               : "started afresh for each run");
    report(checkup,
           !ran     ? FAILS
           : forked ? WORKS
                    : WEAKER,
           name, finding,
           "Name CPython 3.8 or newer with --python, or Node 18 or newer with --node. Its folders "
           "must be readable by everyone.");
}

static void judge_packages(struct checkup *checkup, const struct trial *trial, const char *outcome)
{
    if (!checkup->run || run_result_of(checkup->run)->status != RUN_OK || !outcome[0])
        return;
    AUTO(string_drop)
    char *absent = string_format("%s lacks %s", languages[trial->language].name, outcome);
    AUTO(string_drop) char *fix = string_format("Run `%s %s`.", trial->installer, outcome);
    report(checkup, WEAKER, "packages", absent, fix);
}

static void judge_isolation(struct checkup *checkup, const struct trial *trial, const char *outcome)
{
    const struct offer *offer = offer_of(checkup, trial->isolation);
    bool works = strcmp(outcome, "held") == 0;
    if (offer_is_available(offer))
        report(checkup, works ? WORKS : FAILS, offer->class->name, works ? "runs Python" : outcome,
               "`hutch doctor` may say more.");
    else
        report(checkup, ABSENT, offer->class->name, offer->fault.text, NULL);
}

/* In bash. Each hog stops by itself, in case the limit does not stop it. */
static const struct trial layers[] = {
    {.subject = "namespaces",
     .finding = "user, pid, mount, network, IPC, UTS and cgroup",
     .code = "echo $$ $HOSTNAME",
     .expected = "2 sandbox"},
    {.subject = "file system",
     .finding = "the system is read-only, and home folders are absent",
     .code = "touch /workspace/a /tmp/a /dev/shm/a && ! touch /usr/a && ! touch /a && test ! -e "
             "/etc/shadow && echo held",
     .expected = "held"},
    {.subject = "network",
     .finding = "loopback only",
     .code = "grep -c -v Iface /proc/net/route; grep -c lo: /proc/net/dev",
     .expected = "0\n1"},
    {.subject = "privileges",
     .finding = "no capabilities, and no way to gain any",
     .code = "grep -c -E '^(Cap(Eff|Prm|Bnd):.0{16}|NoNewPrivs:.1)$' /proc/self/status",
     .expected = "4"},
    {.subject = "seccomp",
     .finding = "only listed system calls pass",
     .code = "grep -c '^Seccomp:.2' /proc/self/status && ! unshare -U true",
     .expected = "1"},
    {.subject = "time limit",
     .finding = "stops a run",
     .code = "sleep 5",
     .limits.value[LIMIT_TIMEOUT_S] = 0.05,
     .expected = "timeout"},
    {.subject = "memory limit",
     .finding = "stops a run",
     .code = "hog=x; for i in {1..26}; do hog+=$hog; done; sleep 1",
     .limits.value[LIMIT_MEMORY_MB] = 16,
     .expected = "memory_limit"},
    {.subject = "process limit",
     .finding = "refuses a fork",
     .code = "timeout 5 true && ! timeout 5 timeout 5 timeout 5 true && echo held",
     .limits.value[LIMIT_PROCESSES] = 3,
     .expected = "held"},
    {.subject = "disk limit",
     .finding = "stops a run",
     .code = "head -c 2000000 /dev/zero >/tmp/a",
     .limits.value[LIMIT_DISK_MB] = 1,
     .expected = "disk_limit"},
};

static const struct trial others[] = {
    {.judge = judge_traits, .isolation = ISOLATION_NATIVE},
    {.judge = judge_version,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_PYTHON,
     .code = "import platform; print(platform.python_version())"},
    {.judge = judge_packages,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_PYTHON,
     .code = "from importlib.util import find_spec\n"
             "names = 'numpy pandas matplotlib requests'.split()\n"
             "print(*[name for name in names if not find_spec(name)])",
     .installer = "hutch env add default"},
    {.judge = judge_version,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_JAVASCRIPT,
     .code = "console.log(process.versions.node)"},
    {.judge = judge_packages,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_JAVASCRIPT,
     .code = "const name = 'axios'\ntry { require.resolve(name) } catch { console.log(name) }",
     .installer = "hutch env add default --npm"},
    {.judge = judge_isolation,
     .isolation = ISOLATION_GVISOR,
     .language = LANGUAGE_PYTHON,
     .code = "print('held')"},
    {.judge = judge_isolation,
     .isolation = ISOLATION_WASM,
     .language = LANGUAGE_PYTHON,
     .code = "print('held')"},
};

static struct trial trial_at(size_t index)
{
    if (index >= COUNT(layers))
        return others[index - COUNT(layers)];
    struct trial trial = layers[index];
    trial.judge = judge_layer;
    trial.isolation = ISOLATION_NATIVE;
    trial.language = LANGUAGE_BASH;
    return trial;
}

static bool is_wanted(const struct checkup *checkup, const struct trial *trial)
{
    return trial->isolation == ISOLATION_NATIVE
               ? offer_is_available(offer_of(checkup, ISOLATION_NATIVE))
               : checkup->plan.covers_others;
}

static void conclude(void *context)
{
    struct checkup *checkup = context;
    struct trial trial = trial_at(checkup->next++);
    if (checkup->run) {
        const struct run_result *result = run_result_of(checkup->run);
        const struct buffer *words = result->status == RUN_OK ? &result->out
                                     : has_run(checkup)       ? &result->error_type
                                                              : &result->error_message;
        buffer_add_span(&checkup->outcome, span_trim(buffer_span(words)));
        checkup->is_crowded_out = result->status == RUN_BUSY;
    }
    if (checkup->is_crowded_out && checkup->plan.busy)
        checkup->next = COUNT(layers) + COUNT(others);
    else if (is_wanted(checkup, &trial))
        trial.judge(checkup, &trial, buffer_text(&checkup->outcome));
    run_drop(&checkup->run);
    buffer_drop(&checkup->outcome);
    event_active(checkup->step, 0, 0);
}

static void submit(struct checkup *checkup, const struct trial *trial)
{
    AUTO(run_request_drop)
    struct run_request request = {.language = trial->language,
                                  .isolation = trial->isolation,
                                  .limits = engine_status_of(checkup->engine).config->limits};
    struct run_events events = {.done = conclude, .context = checkup};
    struct error err;
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (trial->limits.value[limit] > 0)
            request.limits.value[limit] = trial->limits.value[limit];
    buffer_add_text(&request.code, trial->code);
    if (engine_submit(checkup->engine, engine_default_key(checkup->engine), &request, events,
                      &checkup->run, &err) < 0) {
        buffer_add_text(&checkup->outcome, err.text);
        checkup->is_crowded_out = err.code == EBUSY;
    }
}

static void on_step(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct checkup *checkup = context;
    if (checkup->next == COUNT(layers) + COUNT(others)) {
        if (checkup->is_crowded_out && checkup->plan.busy)
            checkup->plan.busy(checkup->plan.context);
        else
            checkup->plan.done(checkup->plan.context);
        return;
    }
    struct trial trial = trial_at(checkup->next);
    if (trial.code && is_wanted(checkup, &trial))
        submit(checkup, &trial);
    if (!checkup->run)
        conclude(checkup);
}

struct checkup *checkup_start(struct event_base *loop, struct engine *engine,
                              struct checkup_plan plan)
{
    struct checkup *checkup = NEW(struct checkup);
    *checkup = (struct checkup){.engine = engine, .plan = plan};
    checkup->step = event_new(loop, -1, 0, on_step, checkup);
    event_active(checkup->step, 0, 0);
    return checkup;
}

void checkup_drop(struct checkup **checkup)
{
    if (!*checkup)
        return;
    run_drop(&(*checkup)->run);
    buffer_drop(&(*checkup)->outcome);
    event_free((*checkup)->step);
    free(*checkup);
    *checkup = NULL;
}
