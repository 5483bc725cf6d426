/* `hutch agent`: through the server if one is up, and otherwise through one of its own. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/agent/parts.h"
#include "cli/env_report.h"
#include "cli/sandbox_report.h"
#include "cli/transfer.h"

static int exit_code_for(const struct error *err)
{
    log_error("%s", err->text);
    return err->code == EINVAL      ? EXIT_USAGE
           : err->code == ECANCELED ? EXIT_CANCELLED
                                    : EXIT_HUTCH_FAILED;
}

static int ask(const struct invocation *invocation, struct remote_request request,
               void (*report)(struct span reply))
{
    AUTO(client_drop) struct agent_client client = {0};
    AUTO(buffer_drop) struct buffer reply = {0};
    struct error err;
    if (client_open(&client, invocation, &err) < 0 ||
        remote_call(&invocation->settings, &request, &reply, &err) < 0)
        return exit_code_for(&err);
    if (invocation_option(invocation, "json"))
        printf("%s\n", reply.data);
    else if (report)
        report(buffer_span(&reply));
    return EXIT_SUCCESS;
}

static int list(const struct invocation *invocation)
{
    return ask(invocation, (struct remote_request){.path = "/v1/agents"}, report_agents);
}

static void print_member(struct span object, const char *name, const char *end)
{
    AUTO(buffer_drop) struct buffer text = {0};
    read_bytes_member(object, name, "", &text);
    buffer_add_text(&text, end);
    print_tamed(stdout, buffer_span(&text));
}

static void print_recipe(struct span agent)
{
    print_member(agent, "recipe", "");
}

static int show_recipe(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer route = {0};
    buffer_add_text(&route, "/v1/agents/");
    remote_add_escaped(&route, span_of(invocation->operand));
    return ask(invocation, (struct remote_request){.path = route.data}, print_recipe);
}

static int list_runs(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer route = {0};
    buffer_add_text(&route, "/v1/agent-runs");
    for (size_t i = 0; i < invocation->option_count; i++) {
        if (strcmp(invocation->options[i].name, "json") == 0)
            continue;
        buffer_printf(&route, "%c%s=", strchr(route.data, '?') ? '&' : '?',
                      invocation->options[i].name);
        remote_add_escaped(&route, span_of(invocation->options[i].value));
    }
    return ask(invocation, (struct remote_request){.path = route.data}, report_agent_runs);
}

static int cancel(const struct invocation *invocation)
{
    AUTO(string_drop) char *route = run_route(invocation->operand, "/cancel");
    return ask(invocation, (struct remote_request){.path = route, .json = span_of("{}")}, NULL);
}

static int save_trajectory(const struct invocation *invocation, const char *id, struct error *err)
{
    const char *path = invocation_option(invocation, "trajectory");
    AUTO(string_drop) char *route = run_route(id, "/trajectory");
    return path ? transfer_download_file(&invocation->settings, route, path, 0666, err) : 0;
}

/* Returns the exit code. The patch is applied to the folder, unless that is NULL. */
static int conclude(const struct invocation *invocation, struct span run, const char *folder)
{
    AUTO(string_drop) char *id = json_copy_string(json_get(run, "id"));
    bool is_ok = json_string_is(json_get(run, "status"), "ok");
    int exit_code = report_ending(run);
    struct error err;
    if (invocation_option(invocation, "json"))
        printf("%.*s\n", (int)run.size, run.data);
    else if (json_string_is(json_get(run, "kind"), "run"))
        report_patch(run);
    else if (is_ok)
        print_member(run, "sandbox", "\n");
    if (fflush(stdout) != 0 || ferror(stdout)) {
        (void)error_errno(&err, "`hutch agent show %s` has the result; cannot write it", id);
        return exit_code_for(&err);
    }
    if (save_trajectory(invocation, id, &err) < 0)
        return exit_code_for(&err);
    if (folder && exit_code != EXIT_SUCCESS)
        log_warning("the patch is not applied; `hutch agent show %s | git apply` would", id);
    else if (folder && apply_patch(run, folder, &err) < 0)
        return exit_code_for(&err);
    return exit_code;
}

static void on_event(void *client, struct span name, struct span data)
{
    report_event(name, data);
    if (client && span_is(name, "started"))
        client_adopt(client, data);
}

static int show(const struct invocation *invocation)
{
    AUTO(client_drop) struct agent_client client = {0};
    AUTO(buffer_drop) struct buffer run = {0};
    AUTO(string_drop) char *route = run_route(invocation->operand, "/events");
    struct remote_request request = {.path = route, .hear = on_event};
    struct error err;
    if (client_open(&client, invocation, &err) < 0 ||
        remote_call(&invocation->settings, &request, &run, &err) < 0)
        return exit_code_for(&err);
    return conclude(invocation, buffer_span(&run), NULL);
}

static int start(const struct invocation *invocation, const char *route, struct span own)
{
    AUTO(client_drop) struct agent_client client = {0};
    AUTO(buffer_drop) struct buffer run = {0};
    const char *project = invocation_option(invocation, "project");
    struct remote_request request = {.path = route, .hear = on_event, .context = &client};
    struct error err;
    if (client_open(&client, invocation, &err) < 0 || client_prepare(&client, &err) < 0 ||
        client_submit(&client, request, own, project, &run, &err) < 0)
        return exit_code_for(&err);
    client_release(&client, buffer_span(&run));
    return conclude(invocation, buffer_span(&run),
                    invocation_option(invocation, "apply") ? project : NULL);
}

static int init(const struct invocation *invocation)
{
    return start(invocation, "/v1/agent-inits", span_of("{}"));
}

static int check_options(const struct invocation *invocation, struct error *err)
{
    static const char *const needs[][2] = {{"apply", "project"},
                                           {"samples", "tasks"},
                                           {"concurrency", "tasks"},
                                           {"resume", "tasks"},
                                           {"batch", "tasks"}};
    static const char *const single[] = {"apply", "sandbox", "trajectory", "reinstall"};
    bool is_batch = invocation_option(invocation, "tasks");
    if (is_batch + !!invocation_option(invocation, "task") +
            !!invocation_option(invocation, "task-file") !=
        1)
        return error_set(err, EINVAL, "give one of --task TEXT, --task-file FILE and --tasks FILE");
    for (size_t i = 0; i < COUNT(needs); i++)
        if (invocation_option(invocation, needs[i][0]) &&
            !invocation_option(invocation, needs[i][1]))
            return error_set(err, EINVAL, "--%s needs --%s", needs[i][0], needs[i][1]);
    for (size_t i = 0; is_batch && i < COUNT(single); i++)
        if (invocation_option(invocation, single[i]))
            return error_set(err, EINVAL, "--%s is for one task, and cannot go with --tasks",
                             single[i]);
    return 0;
}

static int run(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer own = {0};
    struct error err;
    if (check_options(invocation, &err) < 0)
        return exit_code_for(&err);
    if (invocation_option(invocation, "tasks")) {
        int exit_code = batch_run(invocation, &err);
        return exit_code < 0 ? exit_code_for(&err) : exit_code;
    }
    buffer_add_text(&own, "{");
    if (write_task_option(invocation, &own, &err) < 0)
        return exit_code_for(&err);
    buffer_add_text(&own, "}");
    return start(invocation, "/v1/agent-runs", buffer_span(&own));
}

/* An init takes these from INIT_OPTIONS on, and the commands that only look from JSON_OPTION. */
static const struct option options[] = {
    {"task", "TEXT", "the problem statement"},
    {"task-file", "FILE", "or a file that holds it; - is stdin"},
    {"tasks", "FILE", "or a batch, as JSONL; each result is a line of stdout"},
    {"project", "FOLDER", "copy this folder into the sandbox"},
    {"project-path", "PATH", "where the project is in the sandbox [/workspace]"},
    {"base-commit", "COMMIT", "reset the project to it first"},
    {"setup", "COMMAND", "run it before the agent"},
    {"score", "COMMAND", "run it afterwards, in the same sandbox"},
    {"timeout", "TIME", "of the agent, such as 90s or 2h [the recipe's]"},
    {"score-timeout", "TIME", "of the scoring command [the same]"},
    {"apply", NULL, "apply the patch to --project, if all went well"},
    {"trajectory", "FILE", "save the model calls, for --replay"},
    {"sandbox", "ID", "use one that `hutch agent init` has made"},
    {"keep-sandbox", NULL, "leave the sandbox afterwards"},
    {"samples", "NUMBER", "runs of each task of a batch [1]"},
    {"concurrency", "NUMBER", "of a batch's runs [4]"},
    {"batch", "NAME", "tags a batch's runs and model calls"},
    {"resume", NULL, "keep the runs that this batch has made already"},
    {"source", "FOLDER|URL", "in place of the recipe's source"},
    {"reinstall", NULL, "install the agent afresh"},
    {"model", "NAME", "the model to ask for [the server's]"},
    {"model-url", "URL", "its API, ending in /v1; the key is HUTCH_MODEL_KEY"},
    {"controller", NULL, "a program of yours answers the model calls"},
    {"replay", "FILE", "answer them from a saved trajectory"},
    {"max-calls", "NUMBER", "stop the agent after so many"},
    {"max-tokens", "NUMBER", "or after so many tokens"},
    {"image", "REF", "the sandbox's root, pulled if need be"},
    {"environment", "NAME", "or an environment's [default]"},
    {"snapshot", "ID|NAME", "or a snapshot's"},
    {"isolation", "I", "native or gvisor [the setting isolation]"},
    {"network", "HOSTS", "what the agent may reach: public, or hosts with commas [off]"},
    {"env", "NAME=TEXT", "set a variable; repeatable"},
    {"limit", "NAME=NUMBER", "such as memory_mb=4096; repeatable"},
    {"ttl", "TIME", "how long a sandbox that is left lasts"},
    {"json", NULL, "print the API's reply instead"},
    {0},
};
enum { INIT_OPTIONS = 18, JSON_OPTION = COUNT(options) - 2 };

static const struct option runs_options[] = {
    {"batch", "NAME", "only that batch's"},
    {"state", "STATES", "only those queued, running or ended"},
    {"limit", "NUMBER", "how many, up to 1000 [100]"},
    {"json", NULL, "print the API's reply instead"},
    {0},
};

static const struct option show_options[] = {
    {"trajectory", "FILE", "save the model calls, for --replay"},
    {"json", NULL, "print the API's reply instead of the patch"},
    {0},
};

const struct command agent_commands[] = {
    {.name = "agent list",
     .summary = "List the agents that Hutch has recipes for",
     .examples = "  hutch agent list\n",
     .options = options + JSON_OPTION,
     .run = list},
    {.name = "agent recipe",
     .operand = "AGENT",
     .summary = "Print an agent's recipe, to make your own from",
     .examples = "  hutch agent recipe qwen-code > mine.yaml\n",
     .options = options + JSON_OPTION,
     .run = show_recipe},
    {.name = "agent init",
     .operand = "AGENT|FILE",
     .summary = "Install an agent, and print the id of a sandbox that has it",
     .examples = "  id=$(hutch agent init mini-swe-agent)\n"
                 "  hutch agent init swe-agent --source ~/SWE-agent\n",
     .options = options + INIT_OPTIONS,
     .run = init},
    {.name = "agent run",
     .operand = "AGENT|FILE",
     .summary = "Run an agent on a task and print its patch, or on a batch",
     .examples =
         "  hutch agent run mini-swe-agent --project . --task \"fix the failing test\"\n"
         "  hutch agent run qwen-code --tasks tasks.jsonl --concurrency 8 > results.jsonl\n",
     .options = options,
     .run = run},
    {.name = "agent runs",
     .summary = "List the agent runs, newest first",
     .examples = "  hutch agent runs --state running\n",
     .options = runs_options,
     .run = list_runs},
    {.name = "agent show",
     .operand = "ID",
     .summary = "Follow an agent run from its start, and print its patch",
     .examples = "  hutch agent show $id > fix.patch\n",
     .options = show_options,
     .run = show},
    {.name = "agent cancel",
     .operand = "ID",
     .summary = "Stop an agent run, and keep what it has done",
     .examples = "  hutch agent cancel $id\n",
     .options = options + JSON_OPTION,
     .run = cancel},
    {0},
};
