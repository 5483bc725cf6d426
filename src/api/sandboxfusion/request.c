/* The body of POST /run_code. */
#include "api/sandboxfusion/sandboxfusion.h"
#include "base/base64.h"
#include "base/memory.h"

#define USUAL_TIMEOUT_S 10

static void read_language(struct fields *fields, const struct engine_config *engine,
                          struct run_request *out)
{
    struct span name = span_of(fields_string(fields, "language", REQUIRED));
    struct error err;
    if (span_is(name, "nodejs") || span_is(name, "js"))
        name = span_of(languages[LANGUAGE_JAVASCRIPT].name);
    if (run_request_choose_language(out, &engine->toolchains, name, &err) < 0)
        fields_reject(fields, "language", "%s", err.text);
}

/* The base64 tool and Python's encodebytes break their lines. */
static bool decode_content(struct span value, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer joined = {0};
    if (json_type_of(value) != JSON_IS_STRING || !json_read_string(value, &text))
        return false;
    struct span rest = buffer_span(&text);
    for (struct span line; span_split(&rest, '\n', &line);)
        buffer_add_span(&joined, span_trim(line));
    return base64_decode(out, buffer_span(&joined));
}

static void read_files(struct fields *fields, struct run_request *out)
{
    struct span rest =
        json_or_empty(fields_get(fields, "files", JSON_IS_OBJECT, OPTIONAL), JSON_IS_OBJECT);
    for (struct span key, value; !fields->faulty && json_next_member(&rest, &key, &value);) {
        AUTO(buffer_drop) struct buffer path = {0};
        AUTO(buffer_drop) struct buffer content = {0};
        struct error err;
        (void)json_read_string(key, &path);
        if (json_type_of(value) == JSON_IS_NULL)
            continue;
        if (!decode_content(value, &content))
            fields_reject(fields, "files", "%.*s must be base64", SPAN_FORMAT(key));
        else if (run_request_add_file(out, buffer_span(&path), &content, &err) < 0)
            fields_reject(fields, "files", "%s", err.text);
    }
}

static void read_fetched_files(struct fields *fields, struct run_request *out)
{
    AUTO(buffer_drop) struct buffer paths = {0};
    struct error err;
    fields_read_strings(fields, "fetch_files", &paths);
    if (paths.size > 0 && run_request_name_artifacts(out, buffer_span(&paths), &err) < 0)
        fields_reject(fields, "fetch_files", "%s", err.text);
}

static double read_timeout(struct fields *fields, const char *name,
                           const struct engine_config *engine)
{
    const struct limit_rule *rule = &limit_rules[LIMIT_TIMEOUT_S];
    double most = engine->ceilings.value[LIMIT_TIMEOUT_S];
    double seconds = fields_number(fields, name, rule->least, rule->most,
                                   USUAL_TIMEOUT_S < most ? USUAL_TIMEOUT_S : most);
    if (seconds > most)
        fields_reject(fields, name,
                      "is above this server's %.10g; ask for less, or raise the setting "
                      "max_limits.timeout_s",
                      most);
    return seconds;
}

static double read_memory(struct fields *fields, const struct sandboxfusion_config *config,
                          const struct engine_config *engine)
{
    double asked = fields_number(fields, "memory_limit_MB", -1, 1e12, -1);
    double least = limit_rules[LIMIT_MEMORY_MB].least;
    double most = engine->ceilings.value[LIMIT_MEMORY_MB];
    return asked <= 0 ? config->memory_mb : asked < least ? least : asked > most ? most : asked;
}

void sandboxfusion_read_request(struct fields *fields, const struct sandboxfusion_config *config,
                                const struct engine_config *engine, struct run_request *out)
{
    *out = (struct run_request){
        .code_is_text = true, .limits = engine->limits, .allowed = engine->network};
    fields_read_text(fields, "code", REQUIRED, &out->code);
    read_language(fields, engine, out);
    fields_read_text(fields, "stdin", OPTIONAL, &out->input);
    read_files(fields, out);
    read_fetched_files(fields, out);
    out->limits.value[LIMIT_MEMORY_MB] = read_memory(fields, config, engine);
    out->limits.value[LIMIT_TIMEOUT_S] = read_timeout(fields, "run_timeout", engine);
    out->compile_timeout_s = read_timeout(fields, "compile_timeout", engine);
    /* As long as the client will wait at all, so that a starved run is shed and never timed out. */
    out->max_cpu_wait_s =
        out->limits.value[LIMIT_TIMEOUT_S] + out->compile_timeout_s + config->grace_s;
    struct error err;
    if (!fields->faulty && run_request_place_code(out, &err) < 0)
        fields_reject(fields, "files", "%s", err.text);
    out->environment = out->environment ?: span_copy(span_of(config->environment));
}
