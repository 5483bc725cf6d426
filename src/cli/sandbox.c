/* `hutch sandbox` and `hutch snapshot`: the life of long-lived sandboxes, which need a server. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "cli/remote.h"
#include "cli/resource.h"
#include "cli/run_request.h"
#include "cli/sandbox_report.h"

static int write_lifetime(const struct invocation *invocation, struct buffer *out,
                          struct error *err)
{
    if (write_duration_option(invocation, "ttl", "ttl_s", out, err) < 0 ||
        write_duration_option(invocation, "idle", "idle_s", out, err) < 0)
        return error_result(err);
    json_write_text_member(out, "on_expiry", invocation_option(invocation, "on-expiry"));
    return 0;
}

static int create(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer body = {0};
    struct error err;
    buffer_add_text(&body, "{\"labels\":{");
    if (write_option_pairs(invocation, "label", false, &body, &err) < 0 ||
        write_sandbox_options(invocation, &body, &err) < 0 ||
        write_lifetime(invocation, &body, &err) < 0 ||
        write_mount_options(invocation, &body, &err) < 0) {
        err.code = EINVAL;
        return resource_fail(&err);
    }
    json_write_text_member(&body, "snapshot", invocation_option(invocation, "snapshot"));
    buffer_add_text(&body, "}");
    return resource_ask(invocation, "POST", "sandboxes", NULL, "", buffer_span(&body), report_id);
}

static int add_page(const struct invocation *invocation, const char *query, char **cursor,
                    struct buffer *all, struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    AUTO(buffer_drop) struct buffer page = {0};
    buffer_printf(&path, "/v1/sandboxes?limit=1000%s%s", query, *cursor ? "&after=" : "");
    remote_add_escaped(&path, span_of(*cursor ?: ""));
    string_drop(cursor);
    if (resource_call(invocation, "GET", path.data, (struct span){0}, &page, err) < 0)
        return error_result(err);
    struct span rest = json_or_empty(json_get(buffer_span(&page), "sandboxes"), JSON_IS_ARRAY);
    for (struct span sandbox; json_next_element(&rest, &sandbox);) {
        json_write_separator(all);
        buffer_add_span(all, sandbox);
    }
    *cursor = json_copy_string(json_get(buffer_span(&page), "next"));
    return 0;
}

static int list(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer query = {0};
    AUTO(buffer_drop) struct buffer all = {0};
    AUTO(string_drop) char *cursor = NULL;
    struct error err;
    for (size_t i = 0; i < invocation->option_count; i++) {
        if (strcmp(invocation->options[i].name, "json") == 0)
            continue;
        buffer_printf(&query, "&%s=", invocation->options[i].name);
        remote_add_escaped(&query, span_of(invocation->options[i].value));
    }
    buffer_add_text(&all, "{\"sandboxes\":[");
    do
        if (add_page(invocation, buffer_text(&query), &cursor, &all, &err) < 0)
            return resource_fail(&err);
    while (cursor);
    buffer_add_text(&all, "]}");
    return resource_print(invocation, buffer_span(&all), report_sandboxes);
}

static int show(const struct invocation *invocation)
{
    return resource_ask(invocation, "GET", "sandboxes", invocation->operand, "", (struct span){0},
                        report_members);
}

static int extend(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer body = {0};
    struct error err;
    buffer_add_text(&body, "{");
    if (write_lifetime(invocation, &body, &err) < 0)
        return resource_fail(&err);
    buffer_add_text(&body, "}");
    return resource_ask(invocation, "POST", "sandboxes", invocation->operand, "/extend",
                        buffer_span(&body), report_members);
}

static int act(const struct invocation *invocation, const char *tail)
{
    return resource_ask(invocation, "POST", "sandboxes", invocation->operand, tail, span_of("{}"),
                        NULL);
}

static int pause_sandbox(const struct invocation *invocation)
{
    return act(invocation, "/pause");
}

static int resume(const struct invocation *invocation)
{
    return act(invocation, "/resume");
}

static int stop(const struct invocation *invocation)
{
    return act(invocation, "/stop");
}

static int restart(const struct invocation *invocation)
{
    return act(invocation, "/restart");
}

static int snapshot(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer body = {0};
    buffer_add_text(&body, "{");
    json_write_text_member(&body, "name", invocation_option(invocation, "name"));
    buffer_add_text(&body, "}");
    return resource_ask(invocation, "POST", "sandboxes", invocation->operand, "/snapshots",
                        buffer_span(&body), report_id);
}

/* One that is missing does not spare the rest. */
static int delete_each(const struct invocation *invocation, const char *collection)
{
    int exit_code = resource_ask(invocation, "DELETE", collection, invocation->operand, "",
                                 (struct span){0}, NULL);
    struct span rest = buffer_span(&invocation->more_operands);
    for (struct span id; span_split(&rest, '\0', &id);)
        exit_code =
            resource_ask(invocation, "DELETE", collection, id.data, "", (struct span){0}, NULL)
                ?: exit_code;
    return exit_code;
}

static int delete_sandboxes(const struct invocation *invocation)
{
    return delete_each(invocation, "sandboxes");
}

static int delete_snapshots(const struct invocation *invocation)
{
    return delete_each(invocation, "snapshots");
}

static int list_snapshots(const struct invocation *invocation)
{
    return resource_ask(invocation, "GET", "snapshots", NULL, "", (struct span){0},
                        report_snapshots);
}

/* Extending takes these from LIFETIME_OPTIONS on. */
static const struct option create_options[] = {
    {.name = "environment", .value = "NAME", .help = "whose interpreters and packages [default]"},
    {.name = "isolation", .value = "I", .help = "native or gvisor [the server's setting]"},
    {.name = "snapshot", .value = "ID|NAME", .help = "start with that snapshot's files"},
    {.name = "env", .value = "NAME=TEXT", .help = "set a variable; repeatable"},
    {.name = "file", .value = "PATH", .help = "copy a file into the workspace; repeatable"},
    {.name = "limit",
     .value = "NAME=NUMBER",
     .help = "such as memory_mb=4096 or disk_mb=500; repeatable"},
    {.name = "network",
     .value = "HOSTS",
     .help = "off, public, or hosts with commas [all that the server allows]"},
    {.name = "mount",
     .value = "NAME[=/PATH][:rw]",
     .help = "a folder in the setting sandboxes.mounts; repeatable"},
    {.name = "label", .value = "NAME=TEXT", .help = "for finding it again; repeatable"},
    {.name = "ttl", .value = "TIME", .help = "expire this long from now, such as 30m or 2h"},
    {.name = "idle", .value = "TIME", .help = "or after this long unused; 0 for never"},
    {.name = "on-expiry", .value = "ACTION", .help = "delete, pause or stop"},
    JSON_OPTION,
    {0},
};
enum { LIFETIME_OPTIONS = 9 };

static const struct option list_options[] = {
    {.name = "label", .value = "NAME=TEXT", .help = "only those with this label; repeatable"},
    {.name = "state", .value = "STATES", .help = "only those running, paused or stopped"},
    JSON_OPTION,
    {0},
};

static const struct option snapshot_options[] = {
    {.name = "name", .value = "NAME", .help = "that stands for its id"}, JSON_OPTION, {0}};

static const struct option plain_options[] = {JSON_OPTION, {0}};

#define ACTION(word, what, function)                                                               \
    {                                                                                              \
        .name = "sandbox " word, .operand = "ID", .summary = (what),                               \
        .examples = "  hutch sandbox " word " $id\n", .options = plain_options,                    \
        .only_calls_server = true, .run = (function)                                               \
    }

const struct command sandbox_commands[] = {
    {.name = "sandbox create",
     .summary = "Make a sandbox that lasts, and print its id",
     .examples = "  id=$(hutch sandbox create --ttl 2h --label task=42)\n  hutch sandbox create "
                 "--snapshot base\n",
     .options = create_options,
     .only_calls_server = true,
     .run = create},
    {.name = "sandbox list",
     .summary = "List the sandboxes, newest first",
     .examples = "  hutch sandbox list --label task=42\n",
     .options = list_options,
     .only_calls_server = true,
     .run = list},
    ACTION("show", "Show a sandbox and what it uses", show),
    {.name = "sandbox extend",
     .operand = "ID",
     .summary = "Start a sandbox's time to live again",
     .examples = "  hutch sandbox extend $id --ttl 8h\n",
     .options = create_options + LIFETIME_OPTIONS,
     .only_calls_server = true,
     .run = extend},
    ACTION("pause", "Suspend a sandbox's processes", pause_sandbox),
    ACTION("resume", "Let a paused or stopped sandbox go on", resume),
    ACTION("stop", "End a sandbox's processes, and keep its files", stop),
    ACTION("restart", "Start a sandbox afresh, on the same files", restart),
    {.name = "sandbox snapshot",
     .operand = "ID",
     .summary = "Keep a copy of a sandbox's files, and print its id",
     .examples = "  hutch sandbox snapshot $id --name base\n",
     .options = snapshot_options,
     .only_calls_server = true,
     .run = snapshot},
    {.name = "sandbox delete",
     .operand = "ID",
     .more_operands = "[ID]...",
     .summary = "Delete sandboxes and their files",
     .examples = "  hutch sandbox delete $id\n",
     .options = plain_options,
     .only_calls_server = true,
     .run = delete_sandboxes},
    {0},
};

const struct command snapshot_commands[] = {
    {.name = "snapshot list",
     .summary = "List the snapshots, newest first",
     .examples = "  hutch snapshot list\n",
     .options = plain_options,
     .only_calls_server = true,
     .run = list_snapshots},
    {.name = "snapshot delete",
     .operand = "ID|NAME",
     .more_operands = "[ID|NAME]...",
     .summary = "Delete snapshots; sandboxes made from them keep their files",
     .examples = "  hutch snapshot delete base\n",
     .options = plain_options,
     .only_calls_server = true,
     .run = delete_snapshots},
    {0},
};
