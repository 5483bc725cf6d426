#include "api/native/run_json.h"
#include "base/base64.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/outputs.h"

struct reader {
    const struct limits *ceilings;
    const struct toolchains *toolchains;
    bool is_sandbox;
    struct run_request *request;
    struct error *err;
};

static int read_text(struct span value, struct buffer *out, struct error *err)
{
    if (json_expect(value, JSON_IS_STRING, "a string", err) < 0)
        return error_result(err);
    if (!json_read_string(value, out))
        return error_set(err, EINVAL,
                         "holds half of a surrogate pair; send whole characters, or use base64");
    return 0;
}

static int read_base64(struct span value, struct buffer *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (read_text(value, &text, err) < 0)
        return error_result(err);
    if (!base64_decode(out, buffer_span(&text)))
        return error_set(err, EINVAL, "must be standard base64, padded and on one line");
    return 0;
}

static int read_language(struct reader *reader, struct span value)
{
    AUTO(buffer_drop) struct buffer name = {0};
    if (read_text(value, &name, reader->err) < 0)
        return error_result(reader->err);
    return run_request_choose_language(reader->request, reader->toolchains, buffer_span(&name),
                                       reader->err);
}

static int read_code(struct reader *reader, struct span value)
{
    reader->request->code_is_text = true;
    return read_text(value, &reader->request->code, reader->err);
}

static int read_code_base64(struct reader *reader, struct span value)
{
    return read_base64(value, &reader->request->code, reader->err);
}

static int read_stdin(struct reader *reader, struct span value)
{
    return read_text(value, &reader->request->input, reader->err);
}

static int read_stdin_base64(struct reader *reader, struct span value)
{
    return read_base64(value, &reader->request->input, reader->err);
}

static int read_arguments(struct reader *reader, struct span value)
{
    buffer_add_span(&reader->request->arguments, value);
    return json_expect(value, JSON_IS_OBJECT, "an object of names and values", reader->err);
}

static int read_outputs(struct reader *reader, struct span value)
{
    if (json_expect(value, JSON_IS_OBJECT, "an object of names and types", reader->err) < 0)
        return error_result(reader->err);
    struct span rest = value;
    if (json_next_element(&rest, &(struct span){0}))
        buffer_add_span(&reader->request->outputs, value);
    return outputs_check_declaration(value, reader->err);
}

static int read_file(struct reader *reader, struct span file)
{
    AUTO(buffer_drop) struct buffer path = {0};
    AUTO(buffer_drop) struct buffer content = {0};
    struct error *err = reader->err;
    if (json_expect(file, JSON_IS_OBJECT, "an object with path and content_base64", err) < 0)
        return error_result(err);
    /* mime_type is let through, so that one run's artifacts can be the next one's files. */
    for (struct span rest = file, key, value; json_next_member(&rest, &key, &value);)
        if (!json_string_is(key, "path") && !json_string_is(key, "content_base64") &&
            !json_string_is(key, "mime_type"))
            return error_set(err, EINVAL, "%.*s is not a field; a file has path and content_base64",
                             SPAN_FORMAT(key));
    if (read_base64(json_get(file, "content_base64"), &content, err) < 0)
        return error_context(err, "content_base64");
    if (read_text(json_get(file, "path"), &path, err) < 0 ||
        run_request_add_file(reader->request, buffer_span(&path), &content, err) < 0) {
        err->code = EINVAL;
        return error_context(err, "path");
    }
    return 0;
}

static int read_files(struct reader *reader, struct span value)
{
    if (json_expect(value, JSON_IS_ARRAY, "an array", reader->err) < 0)
        return error_result(reader->err);
    for (struct span file; json_next_element(&value, &file);)
        if (read_file(reader, file) < 0)
            return error_context(reader->err, "item %zu", reader->request->file_count);
    return 0;
}

static int read_variables(struct reader *reader, struct span value)
{
    struct error *err = reader->err;
    if (json_expect(value, JSON_IS_OBJECT, "an object of names and strings", err) < 0)
        return error_result(err);
    for (struct span key, item; json_next_member(&value, &key, &item);) {
        AUTO(buffer_drop) struct buffer name = {0};
        AUTO(buffer_drop) struct buffer text = {0};
        if (read_text(key, &name, err) < 0 || read_text(item, &text, err) < 0)
            return error_context(err, "%.*s", SPAN_FORMAT(key));
        if (run_request_add_variable(reader->request, buffer_span(&name), buffer_span(&text), err) <
            0)
            return error_result(err);
    }
    return 0;
}

static int refuse_unknown_limit(struct span key, struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        buffer_printf(&names, "%s%s", limit ? ", " : "", limit_rules[limit].name);
    return error_set(err, EINVAL, "%.*s is not a limit; use %s", SPAN_FORMAT(key), names.data);
}

static int read_limits(struct reader *reader, struct span value)
{
    struct error *err = reader->err;
    if (json_expect(value, JSON_IS_OBJECT, "an object", err) < 0)
        return error_result(err);
    for (struct span key, number; json_next_member(&value, &key, &number);) {
        AUTO(buffer_drop) struct buffer name = {0};
        (void)json_read_string(key, &name);
        enum limit limit = limit_find(buffer_span(&name));
        if (limit == LIMIT_COUNT)
            return refuse_unknown_limit(key, err);
        double ceiling = reader->ceilings->value[limit];
        double asked = 0;
        if (span_to_number(number, &asked) && asked > ceiling)
            return error_set(err, ERANGE,
                             "%s is %.10g, above this server's %.10g; ask for less, or raise the "
                             "setting %s%s",
                             name.data, asked, ceiling,
                             reader->is_sandbox && limit == LIMIT_DISK_MB ? "sandboxes.max_"
                                                                          : "max_limits.",
                             name.data);
        if (json_type_of(number) != JSON_IS_NULL &&
            limit_parse(limit, number, &reader->request->limits.value[limit], err) < 0)
            return error_context(err, "%s", name.data);
    }
    return 0;
}

static int read_seconds(struct reader *reader, struct span value, double least, double *out)
{
    double most = reader->ceilings->value[LIMIT_TIMEOUT_S];
    if (!span_to_number(value, out) || *out < least)
        return error_set(reader->err, EINVAL, "must be a number of seconds, %g or more", least);
    if (*out > most)
        return error_set(reader->err, ERANGE,
                         "is above this server's %.10g; ask for less, or raise the setting "
                         "max_limits.timeout_s",
                         most);
    return 0;
}

static int read_compile_timeout(struct reader *reader, struct span value)
{
    return read_seconds(reader, value, limit_rules[LIMIT_TIMEOUT_S].least,
                        &reader->request->compile_timeout_s);
}

static int read_cpu_wait(struct reader *reader, struct span value)
{
    return read_seconds(reader, value, 0, &reader->request->max_cpu_wait_s);
}

static int read_artifact_paths(struct reader *reader, struct span value)
{
    AUTO(buffer_drop) struct buffer paths = {0};
    if (json_type_of(value) != JSON_IS_ARRAY || !json_read_entries(value, &paths))
        return error_set(reader->err, EINVAL, "must be an array of paths");
    return run_request_name_artifacts(reader->request, buffer_span(&paths), reader->err);
}

static int read_environment(struct reader *reader, struct span value)
{
    AUTO(buffer_drop) struct buffer name = {0};
    if (read_text(value, &name, reader->err) < 0)
        return error_result(reader->err);
    if (!environment_name_is_valid(buffer_span(&name)))
        return error_set(reader->err, EINVAL,
                         "%.*s is not an environment's name; `hutch env list` shows them",
                         SPAN_FORMAT(value));
    reader->request->environment = buffer_take(&name).data;
    return 0;
}

static int read_isolation(struct reader *reader, struct span value)
{
    AUTO(buffer_drop) struct buffer name = {0};
    if (read_text(value, &name, reader->err) < 0)
        return error_result(reader->err);
    return isolation_find(buffer_span(&name), &reader->request->isolation, reader->err);
}

static int read_network_entries(struct span value, struct network_policy *out, struct error *err)
{
    if (json_string_is(value, "off"))
        return 0;
    if (json_string_is(value, "public"))
        return policy_add(out, span_of("public"), err);
    if (json_expect(value, JSON_IS_ARRAY, "\"off\", \"public\" or an array of hosts", err) < 0)
        return error_result(err);
    for (struct span item; json_next_element(&value, &item);) {
        AUTO(buffer_drop) struct buffer entry = {0};
        if (read_text(item, &entry, err) < 0 || policy_add(out, buffer_span(&entry), err) < 0)
            return error_context(err, "item %zu", out->count);
    }
    return 0;
}

static int read_network(struct reader *reader, struct span value)
{
    struct run_request *request = reader->request;
    request->narrowed = NEW(struct network_policy);
    if (read_network_entries(value, request->narrowed, reader->err) < 0)
        return error_result(reader->err);
    return policy_check_narrowing(request->allowed, request->narrowed, reader->err);
}

/* Fields that fill the same thing share a purpose, and only one of them may be given. */
enum purpose {
    FOR_LANGUAGE,
    FOR_CODE,
    FOR_ARGUMENTS,
    FOR_OUTPUTS,
    FOR_STDIN,
    FOR_FILES,
    FOR_ENV,
    FOR_ENVIRONMENT,
    FOR_ISOLATION,
    FOR_NETWORK,
    FOR_LIMITS,
    FOR_COMPILE_TIMEOUT,
    FOR_CPU_WAIT,
    FOR_ARTIFACTS,
    PURPOSE_COUNT
};

static const struct field {
    const char *name;
    enum purpose purpose;
    int (*read)(struct reader *reader, struct span value);
} fields[] = {
    {.name = "language", .purpose = FOR_LANGUAGE, .read = read_language},
    {.name = "code", .purpose = FOR_CODE, .read = read_code},
    {.name = "code_base64", .purpose = FOR_CODE, .read = read_code_base64},
    {.name = "arguments", .purpose = FOR_ARGUMENTS, .read = read_arguments},
    {.name = "outputs", .purpose = FOR_OUTPUTS, .read = read_outputs},
    {.name = "stdin", .purpose = FOR_STDIN, .read = read_stdin},
    {.name = "stdin_base64", .purpose = FOR_STDIN, .read = read_stdin_base64},
    {.name = "files", .purpose = FOR_FILES, .read = read_files},
    {.name = "env", .purpose = FOR_ENV, .read = read_variables},
    {.name = "environment", .purpose = FOR_ENVIRONMENT, .read = read_environment},
    {.name = "isolation", .purpose = FOR_ISOLATION, .read = read_isolation},
    {.name = "network", .purpose = FOR_NETWORK, .read = read_network},
    {.name = "limits", .purpose = FOR_LIMITS, .read = read_limits},
    {.name = "compile_timeout_s", .purpose = FOR_COMPILE_TIMEOUT, .read = read_compile_timeout},
    {.name = "max_cpu_wait_s", .purpose = FOR_CPU_WAIT, .read = read_cpu_wait},
    {.name = "artifact_paths", .purpose = FOR_ARTIFACTS, .read = read_artifact_paths},
};

static int read_field(struct reader *reader, struct span key, struct span value,
                      const char *given[PURPOSE_COUNT])
{
    const struct field *field = fields;
    while (field < fields + COUNT(fields) && !json_string_is(key, field->name))
        field++;
    if (field == fields + COUNT(fields)) {
        AUTO(buffer_drop) struct buffer names = {0};
        for (size_t i = 0; i < COUNT(fields); i++)
            buffer_printf(&names, "%s%s", i ? ", " : "", fields[i].name);
        return error_set(reader->err, EINVAL, "%.*s is not a field of a run; use %s",
                         SPAN_FORMAT(key), names.data);
    }
    if (json_type_of(value) == JSON_IS_NULL)
        return 0;
    if (given[field->purpose])
        return error_set(reader->err, EINVAL, "%s: %s is given already; send just one", field->name,
                         given[field->purpose]);
    given[field->purpose] = field->name;
    return field->read(reader, value) < 0 ? error_context(reader->err, "%s", field->name) : 0;
}

int run_request_read_fields(struct span object, const char *names, const struct limits *ceilings,
                            struct run_request *out, struct error *err)
{
    struct reader reader = {.ceilings = ceilings, .is_sandbox = true, .request = out, .err = err};
    for (const struct field *field = fields; field < fields + COUNT(fields); field++) {
        struct span value = json_get(object, field->name);
        if (span_list_has(span_of(names), ',', span_of(field->name)) &&
            json_type_of(value) != JSON_IS_NULL && field->read(&reader, value) < 0)
            return error_context(err, "%s", field->name);
    }
    return 0;
}

int run_request_from_json(struct span body, const struct engine_config *config,
                          struct run_request *out, struct error *err)
{
    *out = (struct run_request){
        .limits = config->limits,
        .artifact_rules = {.max_count = MAX_ARTIFACTS,
                           .max_file_size = MAX_ARTIFACTS_SIZE,
                           .max_total_size = MAX_ARTIFACTS_SIZE},
        .allowed = config->network,
        .save_figures = true,
    };
    struct span object;
    struct json_fault fault;
    if (!json_check(span_without_bom(body), &object, &fault))
        return error_set(err, EBADMSG, "the body is not valid JSON at byte %zu: %s", fault.offset,
                         fault.reason);
    if (json_expect(object, JSON_IS_OBJECT, "an object with language and code", err) < 0)
        return error_context(err, "the body");

    struct reader reader = {.ceilings = &config->ceilings,
                            .toolchains = &config->toolchains,
                            .request = out,
                            .err = err};
    const char *given[PURPOSE_COUNT] = {0};
    for (struct span key, value; json_next_member(&object, &key, &value);)
        if (read_field(&reader, key, value, given) < 0)
            return error_result(err);
    if (!given[FOR_LANGUAGE])
        return error_set(err, EINVAL, "language: is missing; use python, javascript or bash");
    if (!given[FOR_CODE])
        return error_set(err, EINVAL, "code: is missing; send the source as a string");
    if (given[FOR_ARGUMENTS] && (out->toolchain || !languages[out->language].runtime))
        return error_set(err, EINVAL,
                         "arguments: %s has no main to call; pass values in env or stdin",
                         out->toolchain ? out->toolchain->name : "bash");
    if (out->outputs.size > 0 && !given[FOR_ARGUMENTS])
        return error_set(err, EINVAL,
                         "outputs: a script returns nothing; add arguments, even {}, to call main");
    return run_request_place_code(out, err) < 0 ? error_context(err, "files") : 0;
}
