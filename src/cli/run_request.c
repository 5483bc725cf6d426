#include "cli/run_request.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "cli/setting_values.h"

#define STDIN_PATIENCE_MS 300

bool run_calls_main(const struct invocation *invocation)
{
    return invocation_option(invocation, "arg") || invocation_option(invocation, "args") ||
           invocation_option(invocation, "call");
}

static int read_input(const struct invocation *invocation, const char *path, struct buffer *out,
                      struct error *err)
{
    size_t limit = invocation->settings.api.max_body;
    int result = strcmp(path, "-") == 0 ? fd_read_all(STDIN_FILENO, limit, out, err)
                                        : file_read(AT_FDCWD, path, limit, out, err);
    return result == -EFBIG ? error_context(err, "raise the setting max_request_mb to send this")
                            : result;
}

static int write_input(const struct invocation *invocation, struct buffer *out, const char *name,
                       const char *path, struct error *err)
{
    AUTO(buffer_drop) struct buffer bytes = {0};
    if (read_input(invocation, path, &bytes, err) < 0)
        return error_result(err);
    json_write_key(out, name);
    json_write_base64(out, buffer_span(&bytes));
    return 0;
}

static int write_language(const struct invocation *invocation, struct buffer *out,
                          struct error *err)
{
    const char *name = invocation_option(invocation, "lang");
    name = name ?: toolchain_of_file(invocation->operand);
    enum language language = strcmp(invocation->operand, "-") == 0
                                 ? LANGUAGE_PYTHON
                                 : language_of_file(invocation->operand);
    if (!name && language == LANGUAGE_COUNT)
        return error_set(err, EINVAL,
                         "cannot tell the language of %s; add --lang python, javascript or bash",
                         invocation->operand);
    AUTO(string_drop) char *as_suffix = string_format(".%s", name ?: "");
    if (name)
        language = strcmp(name, "node") == 0 ? LANGUAGE_JAVASCRIPT : language_of_file(as_suffix);
    json_write_text_member(out, "language",
                           language < LANGUAGE_COUNT ? languages[language].name : name);
    return 0;
}

int write_option_pairs(const struct invocation *invocation, const char *option, bool numbers,
                       struct buffer *out, struct error *err)
{
    for (size_t i = 0; i < invocation->option_count; i++) {
        const char *pair = invocation->options[i].value;
        const char *equals = strchr(pair, '=');
        double number = 0;
        if (strcmp(invocation->options[i].name, option) != 0)
            continue;
        if (!equals || equals == pair || !utf8_is_valid(span_of(pair)) ||
            (numbers && !span_to_number(span_of(equals + 1), &number)))
            return error_set(err, EINVAL, "--%s takes NAME=%s, not \"%.80s\"", option,
                             numbers ? "NUMBER" : "TEXT in UTF-8", pair);
        json_write_separator(out);
        json_write_string(out, (struct span){pair, (size_t)(equals - pair)});
        buffer_add_text(out, ":");
        if (numbers)
            buffer_printf(out, "%.10g", number);
        else
            json_write_string(out, span_of(equals + 1));
    }
    buffer_add_text(out, "}");
    return 0;
}

int write_duration_option(const struct invocation *invocation, const char *option,
                          const char *field, struct buffer *out, struct error *err)
{
    const char *text = invocation_option(invocation, option);
    double seconds = 0;
    if (!text)
        return 0;
    if (!read_duration(span_of(text), &seconds))
        return error_set(err, EINVAL, "--%s takes a time such as 90s, 30m or 2h, not \"%.80s\"",
                         option, text);
    json_write_key(out, field);
    buffer_printf(out, "%.10g", seconds);
    return 0;
}

static int write_arguments(const struct invocation *invocation, struct buffer *out,
                           struct error *err)
{
    struct span object;
    struct json_fault fault;
    if (!json_check(span_without_bom(span_of(invocation_option(invocation, "args") ?: "{}")),
                    &object, &fault))
        return error_set(err, EINVAL, "--args is not valid JSON at byte %zu: %s", fault.offset,
                         fault.reason);
    if (json_type_of(object) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "--args must be a JSON object, such as {\"n\": 3}");
    buffer_add_text(out, ",\"arguments\":");
    buffer_add_span(out, span_trim((struct span){object.data, object.size - 1}));
    return write_option_pairs(invocation, "arg", false, out, err);
}

static int write_files(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    buffer_add_text(out, ",\"files\":[");
    for (size_t i = 0; i < invocation->option_count; i++) {
        const char *path = invocation->options[i].value;
        const char *slash = strrchr(path, '/');
        if (strcmp(invocation->options[i].name, "file") != 0)
            continue;
        json_write_separator(out);
        buffer_add_text(out, "{");
        const char *relative = span_starts_with(span_of(path), "./") ? path + 2 : path;
        json_write_text_member(out, "path",
                               path_is_plain(span_of(relative)) || !slash ? relative : slash + 1);
        if (write_input(invocation, out, "content_base64", path, err) < 0)
            return error_result(err);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]");
    return 0;
}

/* Many callers leave a pipe open and never write to it, and waiting for those would hang. */
static const char *choose_stdin(const struct invocation *invocation)
{
    const char *chosen = invocation_option(invocation, "stdin");
    if (chosen || strcmp(invocation->operand, "-") == 0 || isatty(STDIN_FILENO))
        return chosen;
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, STDIN_PATIENCE_MS) > 0)
        return "-";
    log_warning("standard input is silent, so the run gets none; add --stdin - to wait for it");
    return NULL;
}

int run_network_option(const struct invocation *invocation, struct network_policy *out,
                       struct error *err)
{
    for (size_t i = 0; i < invocation->option_count; i++)
        if (strcmp(invocation->options[i].name, "network") == 0 &&
            policy_add_list(out, span_of(invocation->options[i].value), err) < 0)
            return error_context(err, "--network");
    return 0;
}

int run_options_as_operator(const struct invocation *invocation, struct settings *settings,
                            struct network_policy *network, struct error *err)
{
    settings->engine.upstream.quiet = true;
    if (run_network_option(invocation, network, err) < 0)
        return error_result(err);
    if (invocation_option(invocation, "network"))
        settings->engine.network = network;
    const char *isolation = invocation_option(invocation, "isolation");
    if (isolation && isolation_find(span_of(isolation), &settings->engine.isolation, err) < 0)
        return error_context(err, "--isolation");
    return 0;
}

static int write_network(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    AUTO(policy_drop) struct network_policy policy = {0};
    json_write_key(out, "network");
    if (run_network_option(invocation, &policy, err) < 0)
        return error_result(err);
    policy_write_json(out, &policy);
    return 0;
}

int write_sandbox_options(const struct invocation *invocation, struct buffer *out,
                          struct error *err)
{
    static const char *const passed_on[] = {"environment", "isolation"};
    for (size_t i = 0; i < COUNT(passed_on); i++)
        if (invocation_option(invocation, passed_on[i]))
            json_write_text_member(out, passed_on[i], invocation_option(invocation, passed_on[i]));
    if ((invocation_option(invocation, "network") && write_network(invocation, out, err) < 0) ||
        write_files(invocation, out, err) < 0)
        return error_result(err);
    buffer_add_text(out, ",\"env\":{");
    if (write_option_pairs(invocation, "env", false, out, err) < 0)
        return error_result(err);
    buffer_add_text(out, ",\"limits\":{");
    return write_option_pairs(invocation, "limit", true, out, err);
}

int write_mount_options(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    buffer_add_text(out, ",\"mounts\":[");
    for (size_t i = 0; i < invocation->option_count; i++) {
        const char *given = invocation->options[i].value;
        if (strcmp(invocation->options[i].name, "mount") != 0)
            continue;
        size_t name_size = strcspn(given, "=:");
        AUTO(string_drop)
        char *text = given[name_size] == '='
                         ? string_format("%s", given)
                         : string_format("%.*s=/mnt/%s", (int)name_size, given, given);
        struct host_mount mount;
        if (!host_mount_read(span_of(text), &mount))
            return error_set(err, EINVAL, "--mount takes NAME[=/PATH][:rw], not \"%.80s\"", given);
        json_write_separator(out);
        buffer_printf(out, "{\"writable\":%s,\"name\":", mount.writable ? "true" : "false");
        json_write_string(out, mount.name);
        json_write_key(out, "path");
        json_write_string(out, mount.path);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]");
    return 0;
}

int run_request_write(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    buffer_add_text(out, "{");
    if (write_language(invocation, out, err) < 0 ||
        write_input(invocation, out, "code_base64", invocation->operand, err) < 0 ||
        (run_calls_main(invocation) && write_arguments(invocation, out, err) < 0) ||
        write_sandbox_options(invocation, out, err) < 0)
        return error_result(err);
    const char *input = choose_stdin(invocation);
    if (input && write_input(invocation, out, "stdin_base64", input, err) < 0)
        return error_result(err);
    buffer_add_text(out, "}");
    return 0;
}
