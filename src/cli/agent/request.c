/* The options of `hutch agent init` and `run`, as the API's fields. */
#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "cli/agent/parts.h"
#include "cli/run_request.h"

#define MAX_NAME 64

bool is_folder(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

int read_saved_text(const char *path, size_t limit, struct buffer *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer bytes = {0};
    if ((strcmp(path, "-") == 0 ? fd_read_all(STDIN_FILENO, limit, &bytes, err)
                                : file_read(AT_FDCWD, path, limit, &bytes, err)) < 0) {
        err->code = EINVAL;
        return error_result(err);
    }
    utf8_from_saved_text(out, buffer_span(&bytes));
    return 0;
}

int read_count_option(const struct invocation *invocation, const char *name, unsigned most,
                      unsigned *out, struct error *err)
{
    const char *text = invocation_option(invocation, name);
    double count = *out;
    if (text && !span_to_whole(span_of(text), 1, most, &count))
        return error_set(err, EINVAL, "--%s takes a whole number from 1 to %u", name, most);
    *out = (unsigned)count;
    return 0;
}

/* A file's name without its folder and suffix, in the letters that an agent's name may have. */
static char *name_after(const char *path)
{
    struct span base = span_of(basename(path));
    const char *dot = memrchr(base.data, '.', base.size);
    base.size = dot && dot > base.data ? (size_t)(dot - base.data) : base.size;
    char *name =
        string_format("%.*s", (int)(base.size < MAX_NAME ? base.size : MAX_NAME), base.data);
    for (char *at = name; *at; at++) {
        *at = (char)tolower((unsigned char)*at);
        if (!strchr(AGENT_NAME_ALPHABET, *at))
            *at = '-';
    }
    return name;
}

static int write_agent(const char *operand, struct buffer *out, struct error *err)
{
    struct span word = span_of(operand);
    if (!strchr(operand, '/') && !span_ends_with_any_case(word, ".yaml") &&
        !span_ends_with_any_case(word, ".yml")) {
        json_write_text_member(out, "agent", operand);
        return 0;
    }
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(recipe_drop) struct recipe recipe = {0};
    /* Read here too, so that a fault comes with the file's name. */
    if (read_saved_text(operand, 2 * RECIPE_MAX_SIZE, &text, err) < 0 ||
        recipe_read(buffer_span(&text), operand, &recipe, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *name = name_after(operand);
    json_write_text_member(out, "agent", name);
    json_write_text_member(out, "recipe", buffer_text(&text));
    return 0;
}

static int write_count(const struct invocation *invocation, const char *option, const char *field,
                       struct buffer *out, struct error *err)
{
    unsigned count = 0;
    if (read_count_option(invocation, option, UINT32_MAX, &count, err) < 0)
        return error_result(err);
    if (count > 0) {
        json_write_key(out, field);
        buffer_printf(out, "%u", count);
    }
    return 0;
}

static int write_replay(const struct invocation *invocation, const char *path, struct buffer *out,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (read_saved_text(path, invocation->settings.api.max_body, &text, err) < 0)
        return error_context(err, "--replay");
    json_write_key(out, "replay");
    buffer_add_text(out, "[");
    size_t number = 1;
    for (struct span rest = buffer_span(&text), line, record; span_split(&rest, '\n', &line);
         number++) {
        struct json_fault fault;
        if (span_trim(line).size == 0)
            continue;
        if (!json_check(line, &record, &fault))
            return error_set(err, EINVAL, "%.200s:%zu: not valid JSON: %s", path, number,
                             fault.reason);
        json_write_separator(out);
        buffer_add_span(out, record);
    }
    buffer_add_text(out, "]");
    return 0;
}

static int write_model(const struct invocation *invocation, bool has_own_server, struct buffer *out,
                       struct error *err)
{
    const char *replay = invocation_option(invocation, "replay");
    AUTO(buffer_drop) struct buffer model = {0};
    buffer_add_text(&model, "{");
    if (invocation_option(invocation, "controller") && has_own_server)
        return error_set(err, EINVAL,
                         "--controller needs a server that the controller can reach; start one "
                         "with `hutch serve`");
    if (invocation_option(invocation, "controller"))
        json_write_text_member(&model, "mode", "controller");
    if (invocation_option(invocation, "model"))
        json_write_text_member(&model, "name", invocation_option(invocation, "model"));
    /* A server of our own has it as its setting. */
    if (invocation_option(invocation, "model-url") && !has_own_server) {
        json_write_text_member(&model, "url", invocation_option(invocation, "model-url"));
        json_write_text_member(&model, "key", invocation->settings.model.key);
    }
    if (write_count(invocation, "max-calls", "max_calls", &model, err) < 0 ||
        write_count(invocation, "max-tokens", "max_tokens", &model, err) < 0 ||
        (replay && write_replay(invocation, replay, &model, err) < 0))
        return error_result(err);
    if (model.size > 1) {
        json_write_key(out, "model");
        buffer_add_span(out, buffer_span(&model));
        buffer_add_text(out, "}");
    }
    return 0;
}

static int write_durations(const struct invocation *invocation, struct buffer *out,
                           struct error *err)
{
    static const char *const durations[][2] = {
        {"timeout", "timeout_s"}, {"score-timeout", "score_timeout_s"}, {"ttl", "ttl_s"}};
    for (size_t i = 0; i < COUNT(durations); i++)
        if (write_duration_option(invocation, durations[i][0], durations[i][1], out, err) < 0)
            return error_result(err);
    return 0;
}

int write_shared_options(const struct invocation *invocation, bool has_own_server,
                         struct buffer *out, struct error *err)
{
    static const char *const texts[][2] = {
        {"image", "image"}, {"snapshot", "snapshot"},         {"sandbox", "sandbox"},
        {"setup", "setup"}, {"project-path", "project_path"}, {"base-commit", "base_commit"},
        {"score", "score"}};
    static const char *const switches[][2] = {{"reinstall", "reinstall"},
                                              {"keep-sandbox", "keep_sandbox"}};
    const char *source = invocation_option(invocation, "source");
    const char *project = invocation_option(invocation, "project");
    if (project && !is_folder(project))
        return error_set(err, EINVAL, "--project: %.200s is not a folder", project);
    if (source && !is_folder(source) && recipe_check_source(source, err) < 0)
        return error_set(err, EINVAL, "--source: %.200s is neither a folder nor a git URL", source);
    if (source && !is_folder(source))
        json_write_text_member(out, "source", source);
    for (size_t i = 0; i < COUNT(texts); i++)
        if (invocation_option(invocation, texts[i][0]))
            json_write_text_member(out, texts[i][1], invocation_option(invocation, texts[i][0]));
    for (size_t i = 0; i < COUNT(switches); i++)
        if (invocation_option(invocation, switches[i][0])) {
            json_write_key(out, switches[i][1]);
            buffer_add_text(out, "true");
        }
    if (write_agent(invocation->operand, out, err) < 0 ||
        write_durations(invocation, out, err) < 0 ||
        write_model(invocation, has_own_server, out, err) < 0)
        return error_result(err);
    return write_sandbox_options(invocation, out, err);
}

int write_task_option(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    const char *path = invocation_option(invocation, "task-file");
    if (!path)
        buffer_add_text(&text, invocation_option(invocation, "task"));
    else if (read_saved_text(path, 2 * AGENT_MAX_TASK, &text, err) < 0)
        return error_context(err, "--task-file");
    if (!utf8_is_valid(buffer_span(&text)))
        return error_set(err, EINVAL, "the task is not UTF-8; save it in that encoding");
    json_write_key(out, "task");
    json_write_string(out, buffer_span(&text));
    return 0;
}
