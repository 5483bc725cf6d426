#include "api/native/plan_request.h"

#include <string.h>

#include "api/native/native_api.h"
#include "api/native/run_json.h"
#include "base/memory.h"

#define PLAN_FIELDS "prompt, features, retries, model, planning_model, timeout_s"
#define RUN_FIELDS "network, env, environment, isolation, files, limits"
#define MAX_NAME_SIZE 64
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define MAX_MODEL_NAME_SIZE 256

static bool is_given(struct span value)
{
    return json_type_of(value) != JSON_IS_NULL;
}

/* Leaves *out alone if the member is absent. Never quotes it, since it may be a key. */
static int read_text(struct span object, const char *name, char **out, struct error *err)
{
    struct span value = json_get(object, name);
    if (!is_given(value))
        return 0;
    *out = json_copy_string(value);
    return *out ? 0 : error_set(err, EINVAL, "%s: must be a string, without NUL", name);
}

static int read_interpreter(struct span object, struct engine *engine, struct feature *out,
                            struct error *err)
{
    AUTO(buffer_drop) struct buffer run = {0};
    buffer_add_text(&run, "{\"language\":\"python\",\"code\":\"\"");
    for (struct span names = span_of(RUN_FIELDS), name; span_split(&names, ',', &name);) {
        AUTO(string_drop) char *field = span_copy(span_trim(name));
        struct span value = json_get(object, field);
        /* Code that a model wrote gets no network that was not asked for. */
        if (!is_given(value))
            value = span_of(strcmp(field, "network") == 0 ? "\"off\"" : "null");
        json_write_key(&run, field);
        buffer_add_span(&run, value);
    }
    buffer_add_text(&run, "}");
    feature_make_interpreter(out);
    if (run_request_from_json(buffer_span(&run), engine_status_of(engine).config, &out->run, err) <
        0)
        return error_result(err);
    /* Now, rather than after the model has been paid for a plan. */
    if (out->run.environment &&
        engine_describe_environments(engine, out->run.environment, &run, err) < 0) {
        err->code = EINVAL;
        return error_context(err, "environment");
    }
    return 0;
}

static int read_schema(struct span object, const char *name, const char *otherwise,
                       struct schema **out, struct error *err)
{
    struct span value = json_get(object, name);
    if (schema_read(is_given(value) ? value : span_of(otherwise), out, err) < 0)
        return error_context(err, "%s", name);
    return 0;
}

static int read_function(struct span object, struct feature *out, struct error *err)
{
    if (!out->description)
        return error_set(err, EINVAL, "description: is missing; tell the model what it does");
    if (read_schema(object, "args", "{\"type\":\"object\"}", &out->args, err) < 0 ||
        read_schema(object, "return_type", "{}", &out->result, err) < 0)
        return error_result(err);
    if (!(schema_types_at(out->args, (struct span){0}) & TYPE_BIT(JSON_IS_OBJECT)))
        return error_set(err, EINVAL, "args: must describe an object, with a property for each");
    return 0;
}

static int read_feature(struct span object, struct engine *engine, struct feature *out,
                        struct error *err)
{
    while (out->type < FEATURE_TYPE_COUNT &&
           !json_string_is(json_get(object, "type"), feature_type_names[out->type]))
        out->type++;
    if (out->type == FEATURE_TYPE_COUNT)
        return error_set(err, EINVAL, "type: must be code_interpreter, synthesized or invoke");
    bool is_interpreter = out->type == FEATURE_INTERPRETER;
    if (native_check_fields(object,
                            is_interpreter ? "type, name, description, " RUN_FIELDS
                                           : "type, name, description, args, return_type",
                            err) < 0 ||
        read_text(object, "name", &out->name, err) < 0 ||
        read_text(object, "description", &out->description, err) < 0)
        return error_result(err);
    out->name = out->name ?: string_copy(is_interpreter ? USUAL_INTERPRETER : "");
    size_t size = strlen(out->name);
    if (size == 0 || size > MAX_NAME_SIZE || strspn(out->name, NAME_CHARACTERS) != size)
        return error_set(err, EINVAL,
                         "name: must be 1 to %d letters, digits, \"_\", \"-\" or \".\"",
                         MAX_NAME_SIZE);
    return is_interpreter ? read_interpreter(object, engine, out, err)
                          : read_function(object, out, err);
}

static int read_features(struct span list, struct engine *engine, struct plan_request *out,
                         struct error *err)
{
    if (is_given(list) && json_type_of(list) != JSON_IS_ARRAY)
        return error_set(err, EINVAL, "must be an array");
    if (!json_next_element(&(struct span){list.data, is_given(list) ? list.size : 0},
                           &(struct span){0}))
        list = span_of("[{\"type\":\"code_interpreter\"}]");
    AUTO(buffer_drop) struct buffer names = {0};
    size_t size = 0;
    for (struct span object; json_next_element(&list, &object);) {
        if (out->feature_count == MAX_FEATURES)
            return error_set(err, EINVAL, "a plan may have at most %d", MAX_FEATURES);
        APPEND(out->features, out->feature_count) = (struct feature){0};
        struct feature *feature = &out->features[out->feature_count - 1];
        if (read_feature(object, engine, feature, err) < 0)
            return error_context(err, "item %zu", out->feature_count - 1);
        if (span_has_entry(buffer_span(&names), feature->name))
            return error_set(err, EINVAL, "two are named %s; give each its own name",
                             feature->name);
        buffer_add_entry(&names, feature->name);
        size += span_of(feature->description).size + schema_text(feature->args).size +
                schema_text(feature->result).size;
        if (size > MAX_FEATURES_SIZE)
            return error_set(err, EINVAL, "their descriptions and schemas exceed %zu KiB together",
                             MAX_FEATURES_SIZE / KIB);
    }
    return 0;
}

/* What the object leaves out comes from `usual`, whose key goes only with its URL. */
static int read_model(struct span object, struct plan_model usual,
                      const struct upstreams *upstreams, struct plan_model *out, struct error *err)
{
    if ((is_given(object) && native_check_fields(object, "url, name, key", err) < 0) ||
        read_text(object, "url", &out->url, err) < 0 ||
        read_text(object, "name", &out->name, err) < 0 ||
        read_text(object, "key", &out->key, err) < 0)
        return error_result(err);
    if (!out->url && !out->key) {
        out->url = string_copy(usual.url);
        out->key = string_copy(usual.key);
    }
    out->name = out->name ?: string_copy(usual.name);
    if (upstreams_check(upstreams, (struct upstream_choice){out->name, out->url, out->key}, err) <
        0) {
        err->code = out->url || out->key ? EINVAL : ENODEV;
        return error_result(err);
    }
    if (!out->name)
        return error_set(err, ENODEV,
                         "no model is named; give a name, or start Hutch with HUTCH_MODEL");
    if (strlen(out->name) > MAX_MODEL_NAME_SIZE)
        return error_set(err, EINVAL, "name: must be at most %d bytes", MAX_MODEL_NAME_SIZE);
    return 0;
}

static int read_models(struct span object, const struct plan_setup *setup, struct plan_request *out,
                       struct error *err)
{
    const struct upstreams *upstreams = setup->means.upstreams;
    struct span own = json_get(object, "model");
    struct plan_model usual = {.name = (char *)setup->model};
    if (read_model(own, usual, upstreams, &out->model, err) < 0)
        return is_given(own) ? error_context(err, "model") : error_result(err);
    usual = out->model;
    if (!is_given(own) && setup->config->planning_model)
        usual.name = (char *)setup->config->planning_model;
    if (read_model(json_get(object, "planning_model"), usual, upstreams, &out->planning_model,
                   err) < 0)
        return error_context(err, "planning_model");
    return 0;
}

static int read_numbers(struct span object, const struct plan_config *config,
                        struct plan_request *out, struct error *err)
{
    struct span given = json_get(object, "retries");
    double retries = USUAL_RETRIES;
    if (is_given(given) && !span_to_whole(given, 0, MAX_RETRIES, &retries))
        return error_set(err, EINVAL, "retries: must be a whole number from 0 to %d", MAX_RETRIES);
    out->retries = (unsigned)retries;
    out->timeout_s = config->timeout_s;
    given = json_get(object, "timeout_s");
    if (is_given(given) && (!span_to_number(given, &out->timeout_s) || out->timeout_s <= 0))
        return error_set(err, EINVAL, "timeout_s: must be a number of seconds above zero");
    if (out->timeout_s > config->timeout_s)
        return error_set(
            err, ERANGE,
            "timeout_s is %.10g, above this server's %.10g; ask for less, or raise the "
            "setting plans.timeout_s",
            out->timeout_s, config->timeout_s);
    return 0;
}

int plan_request_from_json(struct span body, const struct plan_setup *setup,
                           struct plan_request *out, struct error *err)
{
    struct span object;
    if (native_read_object(body, PLAN_FIELDS, &object, err) < 0)
        return error_result(err);
    struct span prompt = json_get(object, "prompt");
    if (json_type_of(prompt) == JSON_IS_STRING)
        (void)json_read_string(prompt, &out->prompt);
    if (span_trim(buffer_span(&out->prompt)).size == 0)
        return error_set(err, EINVAL, "prompt: is missing; say what is wanted, as a string");
    if (out->prompt.size > MAX_PROMPT_SIZE)
        return error_set(err, EINVAL,
                         "prompt: is longer than %zu MiB; give data to a code interpreter as files",
                         MAX_PROMPT_SIZE / MIB);
    if (read_features(json_get(object, "features"), setup->means.engine, out, err) < 0)
        return error_context(err, "features");
    if (read_numbers(object, setup->config, out, err) < 0)
        return error_result(err);
    return read_models(object, setup, out, err);
}

int step_answer_from_json(struct span body, struct span *result, char **failure, struct error *err)
{
    struct span object;
    if (native_read_object(body, "result, error", &object, err) < 0 ||
        read_text(object, "error", failure, err) < 0)
        return error_result(err);
    *result = json_get(object, "result");
    if (*failure && is_given(*result))
        return error_set(err, EINVAL, "error: result is given already; send just one");
    *result = is_given(*result) ? *result : span_of("null");
    return 0;
}
