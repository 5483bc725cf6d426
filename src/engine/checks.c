#include "engine/checks.h"

#include <string.h>

#include "base/memory.h"

static void report(const struct evidence *evidence, enum verdict verdict, const char *subject,
                   const char *text, const char *fix)
{
    evidence->plan->found(evidence->plan->context, &(struct finding){verdict, subject, text, fix});
}

static const struct offer *offer_of(const struct evidence *evidence, enum isolation_kind kind)
{
    return &engine_status_of(evidence->engine).isolations->offers[kind];
}

static bool has_run(const struct evidence *evidence)
{
    return evidence->result && evidence->result->status < RUN_BUSY;
}

static void judge_layer(const struct check *check, const struct evidence *evidence)
{
    AUTO(buffer_drop) struct buffer storage = {0};
    struct finding finding =
        has_run(evidence) ? trial_judge(&check->trial, evidence->outcome, &storage)
                          : (struct finding){FAILS, check->trial.subject, evidence->outcome, NULL};
    evidence->plan->found(evidence->plan->context, &finding);
}

static void judge_traits(UNUSED const struct check *check, const struct evidence *evidence)
{
    const struct isolation_traits *traits = &offer_of(evidence, ISOLATION_NATIVE)->traits;
    AUTO(string_drop) char *abi = string_format("ABI %d is applied", traits->landlock_abi);
    report(evidence, traits->landlock_abi ? WORKS : WEAKER, "Landlock",
           traits->landlock_abi ? abi : "not available; the other layers stand without it",
           "Use Linux 5.19 or newer, with landlock in the lsm= boot parameter.");
    AUTO(string_drop)
    char *soft = string_format("none, so memory and CPU limits are soft: %s", traits->soft_reason);
    report(evidence, traits->soft_reason[0] ? WEAKER : WORKS, "cgroups",
           traits->soft_reason[0] ? soft : traits->enforcement, evidence->plan->cgroups_fix);
}

static void judge_version(const struct check *check, const struct evidence *evidence)
{
    const char *outcome = evidence->outcome;
    const char *name = languages[check->language].name;
    const struct environment *environment = engine_status_of(evidence->engine).environment;
    if (!environment || !environment->interpreters[check->language]) {
        report(evidence, FAILS, name, "no interpreter",
               environment ? environment->missing[check->language].text : NULL);
        return;
    }
    bool ran = has_run(evidence) && strchr(outcome, '.');
    bool forked = ran && evidence->result->usage.template;
    AUTO(string_drop)
    char *finding =
        string_format("%s at %s, %s", outcome, environment->interpreters[check->language],
                      !ran     ? "does not run in a sandbox"
                      : forked ? "forked from a template"
                               : "started afresh for each run");
    report(evidence,
           !ran     ? FAILS
           : forked ? WORKS
                    : WEAKER,
           name, finding,
           "Name CPython 3.8 or newer with --python, or Node 18 or newer with --node. Its folders "
           "must be readable by everyone.");
}

static void judge_packages(const struct check *check, const struct evidence *evidence)
{
    const char *outcome = evidence->outcome;
    if (!evidence->result || evidence->result->status != RUN_OK || !outcome[0])
        return;
    AUTO(string_drop)
    char *absent = string_format("%s lacks %s", languages[check->language].name, outcome);
    AUTO(string_drop) char *fix = string_format("Run `%s %s`.", check->installer, outcome);
    report(evidence, WEAKER, "packages", absent, fix);
}

static void judge_isolation(const struct check *check, const struct evidence *evidence)
{
    const char *outcome = evidence->outcome;
    const struct offer *offer = offer_of(evidence, check->isolation);
    bool works = strcmp(outcome, "held") == 0;
    if (offer_is_available(offer))
        report(evidence, works ? WORKS : FAILS, offer->class->name, works ? "runs Python" : outcome,
               "`hutch doctor` may say more.");
    else
        report(evidence, ABSENT, offer->class->name, offer->fault.text, NULL);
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

static const struct check others[] = {
    {.judge = judge_traits, .isolation = ISOLATION_NATIVE},
    {.judge = judge_version,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_PYTHON,
     .trial.code = "import platform; print(platform.python_version())"},
    {.judge = judge_packages,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_PYTHON,
     .trial.code = "from importlib.util import find_spec\n"
                   "names = 'numpy pandas matplotlib requests'.split()\n"
                   "print(*[name for name in names if not find_spec(name)])",
     .installer = "hutch env add default"},
    {.judge = judge_version,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_JAVASCRIPT,
     .trial.code = "console.log(process.versions.node)"},
    {.judge = judge_packages,
     .isolation = ISOLATION_NATIVE,
     .language = LANGUAGE_JAVASCRIPT,
     .trial.code =
         "const name = 'axios'\ntry { require.resolve(name) } catch { console.log(name) }",
     .installer = "hutch env add default --npm"},
    {.judge = judge_isolation,
     .isolation = ISOLATION_GVISOR,
     .language = LANGUAGE_PYTHON,
     .trial.code = "print('held')"},
    {.judge = judge_isolation,
     .isolation = ISOLATION_WASM,
     .language = LANGUAGE_PYTHON,
     .trial.code = "print('held')"},
};

size_t check_count(void)
{
    return COUNT(layers) + COUNT(others);
}

struct check check_at(size_t index)
{
    if (index >= COUNT(layers))
        return others[index - COUNT(layers)];
    return (struct check){.trial = layers[index],
                          .language = LANGUAGE_BASH,
                          .isolation = ISOLATION_NATIVE,
                          .judge = judge_layer};
}
