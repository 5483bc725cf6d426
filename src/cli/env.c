/* `hutch env`: through the server if one is up, and otherwise in this process. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/change_source.h"
#include "cli/command.h"
#include "cli/env_report.h"
#include "cli/remote.h"

/* It comes from install scripts, which must not be able to drive the terminal. */
static void show_progress(UNUSED void *context, UNUSED bool is_stderr, struct span text)
{
    print_tamed(stderr, text);
}

static void write_fields(const struct invocation *invocation, enum change_kind kind,
                         struct buffer *out)
{
    static const char *const passed_on[][2] = {{"image", "image"},
                                               {"python", "python"},
                                               {"node", "node"},
                                               {"requirements", "requirements"},
                                               {"package-json", "package_json"}};
    enum language language =
        invocation_option(invocation, "npm") ? LANGUAGE_JAVASCRIPT : LANGUAGE_PYTHON;
    AUTO(buffer_drop) struct buffer preloads = {0};
    buffer_add_text(out, "{");
    if (kind == CHANGE_CREATE)
        json_write_text_member(out, "name", invocation->operand);
    for (size_t i = 0; i < COUNT(passed_on); i++)
        if (invocation_option(invocation, passed_on[i][0]))
            json_write_text_member(out, passed_on[i][1],
                                   invocation_option(invocation, passed_on[i][0]));
    for (size_t i = 0; i < invocation->option_count; i++)
        if (strcmp(invocation->options[i].name, "preload") == 0)
            buffer_add_entry(&preloads, invocation->options[i].value);
    if (kind <= CHANGE_REMOVE) {
        json_write_entries_member(out, languages[language].installer,
                                  buffer_span(&invocation->more_operands));
        buffer_add_text(out, ",\"preload\":{");
        json_write_entries_member(out, languages[language].name, buffer_span(&preloads));
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "}");
}

static int upload(const struct settings *settings, int archive, struct buffer *body,
                  struct error *err)
{
    AUTO(buffer_drop) struct buffer reply = {0};
    struct remote_request request = {.path = "/v1/uploads", .upload = fdopen(dup(archive), "rb")};
    if (!request.upload)
        return error_errno(err, "read the image");
    int result = remote_call(settings, &request, &reply, err);
    (void)fclose(request.upload);
    if (result < 0)
        return result;
    json_write_key(body, "upload");
    json_write_compact(body, json_get(buffer_span(&reply), "upload"));
    return 0;
}

static int change_remotely(const struct settings *settings, const struct change *change,
                           struct span open_body, struct buffer *reply, struct error *err)
{
    static const char *const suffixes[] = {
        [CHANGE_ADD] = "/add", [CHANGE_REMOVE] = "/remove", [CHANGE_DELETE] = ""};
    AUTO(buffer_drop) struct buffer body = {0};
    buffer_add_span(&body, open_body);
    if (change->has_archive && upload(settings, change->archive, &body, err) < 0)
        return error_result(err);
    buffer_add_text(&body, "}");
    AUTO(string_drop)
    char *path = change->kind == CHANGE_PRUNE ? string_format("/v1/prune")
                 : change->kind == CHANGE_CREATE
                     ? string_format("/v1/environments")
                     : string_format("/v1/environments/%s%s", change->name, suffixes[change->kind]);
    struct remote_request request = {.path = path, .sink = show_progress};
    if (change->kind == CHANGE_DELETE)
        request.method = "DELETE";
    else
        request.json = buffer_span(&body);
    return remote_call(settings, &request, reply, err);
}

static int carry_out(const struct invocation *invocation, enum change_kind kind,
                     struct buffer *reply, struct error *err)
{
    const struct settings *settings = &invocation->settings;
    AUTO(buffer_drop) struct buffer fields = {0};
    AUTO(change_source_drop) struct change_source source = {0};
    write_fields(invocation, kind, &fields);
    if (change_source_read(settings, buffer_span(&fields), ".", remote_is_this_host(settings),
                           &source, err) < 0)
        return error_result(err);
    AUTO(change_drop)
    struct change change = {.kind = kind,
                            .name = invocation->operand ? span_copy(span_of(invocation->operand))
                                                        : NULL,
                            .is_operators = true,
                            .has_archive = source.archive,
                            .archive = -1};
    AUTO(string_drop) char *body = string_format("%s}", source.body.data);
    if ((kind != CHANGE_PRUNE && change_read(span_of(body), &change, err) < 0) ||
        (source.archive && (change.archive = change_source_open_archive(&source, err)) < 0))
        return error_result(err);
    int result = change_remotely(settings, &change, buffer_span(&source.body), reply, err);
    if (result != -ENOENT)
        return result;
    AUTO(local_drop) struct local_engine local = {0};
    if (local_open_for(&local, settings, STORE_WRITE, err) < 0)
        return error_result(err);
    return local_change(&local, &change, show_progress, reply, err);
}

static int look_up(const struct invocation *invocation, struct buffer *reply, struct error *err)
{
    const char *name = invocation->operand;
    if (name && environment_name_check(span_of(name), err) < 0)
        return error_result(err);
    AUTO(string_drop)
    char *path = string_format("/v1/environments%s%s", name ? "/" : "", name ?: "");
    int result =
        remote_call(&invocation->settings, &(struct remote_request){.path = path}, reply, err);
    if (result != -ENOENT)
        return result;
    AUTO(local_drop) struct local_engine local = {0};
    if (local_open_for(&local, &invocation->settings, STORE_READ, err) < 0)
        return error_result(err);
    local_settle(&local);
    return engine_describe_environments(local.engine, name, reply, err);
}

/* With no kind of change, the command only looks. */
static int perform(const struct invocation *invocation, const enum change_kind *kind,
                   void (*report)(struct span reply))
{
    AUTO(buffer_drop) struct buffer reply = {0};
    struct error err;
    if ((kind ? carry_out(invocation, *kind, &reply, &err) : look_up(invocation, &reply, &err)) <
        0) {
        log_error("%s", err.text);
        bool is_usage =
            err.code == EINVAL || err.code == ENOENT || err.code == EEXIST || err.code == EPERM;
        return is_usage ? EXIT_USAGE : EXIT_FAILURE;
    }
    if (invocation_option(invocation, "json"))
        printf("%s\n", reply.data);
    else
        report(buffer_span(&reply));
    return EXIT_SUCCESS;
}

static int create(const struct invocation *invocation)
{
    return perform(invocation, &(enum change_kind){CHANGE_CREATE}, report_environment);
}

static int add_to(const struct invocation *invocation)
{
    return perform(invocation, &(enum change_kind){CHANGE_ADD}, report_environment);
}

static int remove_from(const struct invocation *invocation)
{
    return perform(invocation, &(enum change_kind){CHANGE_REMOVE}, report_environment);
}

static int delete (const struct invocation *invocation)
{
    return perform(invocation, &(enum change_kind){CHANGE_DELETE}, report_deletion);
}

static int prune(const struct invocation *invocation)
{
    return perform(invocation, &(enum change_kind){CHANGE_PRUNE}, report_pruning);
}

static int list(const struct invocation *invocation)
{
    return perform(invocation, NULL, report_environments);
}

static int show(const struct invocation *invocation)
{
    return perform(invocation, NULL, report_environment);
}

/* Each command takes the options from some row on. */
static const struct option options[] = {
    {.name = "image",
     .value = "REF|PATH",
     .help = "its root: a reference to pull, an archive or a folder"},
    {.name = "python",
     .value = "PROGRAM",
     .help = "its Python, such as a venv's, pyenv's or conda's"},
    {.name = "node", .value = "PROGRAM", .help = "its Node"},
    {.name = "requirements", .value = "FILE", .help = "install what a requirements.txt lists"},
    {.name = "package-json", .value = "FILE", .help = "install a package.json's dependencies"},
    {.name = "npm", .help = "the packages and preloads are npm's and Node's"},
    {.name = "preload",
     .value = "MODULE",
     .help = "a module for its templates to import; repeatable"},
    {.name = "json", .help = "print the API's reply instead"},
    {0},
};
enum { CREATE_OPTIONS = 0, ADD_OPTIONS = 3, REMOVE_OPTIONS = 5, OTHER_OPTIONS = 7 };

const struct command env_commands[] = {
    {.name = "env create",
     .operand = "NAME",
     .more_operands = "[PACKAGE]...",
     .summary = "Make an environment, on the host's system or on an image",
     .examples = "  hutch env create science scipy scikit-learn --preload sklearn\n"
                 "  hutch env create app --python ~/app/.venv/bin/python\n"
                 "  hutch env create slim --image python:3.12-slim\n",
     .options = options + CREATE_OPTIONS,
     .run = create},
    {.name = "env add",
     .operand = "NAME",
     .more_operands = "[PACKAGE]...",
     .summary = "Install packages, from the next run on",
     .examples = "  hutch env add default openpyxl 'pandas>=2'\n"
                 "  hutch env add default --npm lodash\n"
                 "  hutch env add default --requirements requirements.txt\n",
     .options = options + ADD_OPTIONS,
     .run = add_to},
    {.name = "env remove",
     .operand = "NAME",
     .more_operands = "[PACKAGE]...",
     .summary = "Uninstall packages, or stop preloading a module",
     .examples = "  hutch env remove default openpyxl\n  hutch env remove default --npm lodash\n",
     .options = options + REMOVE_OPTIONS,
     .run = remove_from},
    {.name = "env list",
     .summary = "List the environments",
     .examples = "  hutch env list\n",
     .options = options + OTHER_OPTIONS,
     .run = list},
    {.name = "env show",
     .operand = "NAME",
     .summary = "Show an environment's interpreters and package versions",
     .examples = "  hutch env show default\n",
     .options = options + OTHER_OPTIONS,
     .run = show},
    {.name = "env delete",
     .operand = "NAME",
     .summary = "Delete an environment; the default goes back to the host's",
     .examples = "  hutch env delete science\n",
     .options = options + OTHER_OPTIONS,
     .run = delete},
    {.name = "env prune",
     .summary = "Delete the image layers that no environment has",
     .examples = "  hutch env prune\n",
     .options = options + OTHER_OPTIONS,
     .run = prune},
    {0},
};
