#include "agent/model/spec.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"

#define MAX_TEXT (8 * KIB)
#define MAX_COUNT 1e15

const char *const model_mode_names[MODEL_MODE_COUNT] = {"proxy", "controller", "replay"};

static int read_text(struct span value, size_t most, char **out, struct error *err)
{
    string_drop(out);
    *out = json_copy_string(value);
    if (!*out || !**out || strlen(*out) > most)
        return error_set(err, EINVAL, "must be a string of 1 to %zu bytes, with no NUL", most);
    return 0;
}

static int read_whole(struct span value, double least, double most, uint64_t *out,
                      struct error *err)
{
    double number = 0;
    if (!span_to_whole(value, least, most, &number))
        return error_set(err, EINVAL, "must be a whole number from %.0f to %.0f", least, most);
    *out = (uint64_t)number;
    return 0;
}

static int read_mode(struct span value, enum model_mode *out, struct error *err)
{
    for (*out = 0; *out < MODEL_MODE_COUNT; (*out)++)
        if (json_string_is(value, model_mode_names[*out]))
            return 0;
    return error_set(err, EINVAL, "use proxy, controller or replay");
}

static int read_timeout(struct span value, double most, double *out, struct error *err)
{
    if (!span_to_number(value, out) || *out < 0.1)
        return error_set(err, EINVAL, "must be a number of seconds, at least 0.1");
    if (*out > most)
        return error_set(err, ERANGE,
                         "is above %g; ask for less, or raise the setting "
                         "model.controller_timeout_s",
                         most);
    return 0;
}

static int read_replay(struct span value, struct buffer *out, struct error *err)
{
    if (json_type_of(value) != JSON_IS_STRING && json_type_of(value) != JSON_IS_ARRAY)
        return error_set(err, EINVAL, "must be a recording's id, or an array of its records");
    buffer_drop(out);
    buffer_add_span(out, value);
    return 0;
}

static int read_field(const struct model_config *config, struct span key, struct span value,
                      struct model_spec *spec, struct error *err)
{
    uint64_t number = 0;
    int result = 0;
    if (json_string_is(key, "mode")) {
        result = read_mode(value, &spec->mode, err);
    } else if (json_string_is(key, "port")) {
        result = read_whole(value, 1024, UINT16_MAX, &number, err);
        spec->port = (uint16_t)number;
    } else if (json_string_is(key, "sample")) {
        result = read_whole(value, 0, INT32_MAX, &number, err);
        spec->tags.sample = (unsigned)number;
    } else if (json_string_is(key, "name")) {
        result = read_text(value, MODEL_MAX_TAG, &spec->name, err);
    } else if (json_string_is(key, "batch")) {
        result = read_text(value, MODEL_MAX_TAG, &spec->tags.batch, err);
    } else if (json_string_is(key, "task")) {
        result = read_text(value, MODEL_MAX_TAG, &spec->tags.task, err);
    } else if (json_string_is(key, "max_calls")) {
        result = read_whole(value, 1, MAX_COUNT, &spec->max_calls, err);
    } else if (json_string_is(key, "max_tokens")) {
        result = read_whole(value, 1, MAX_COUNT, &spec->max_tokens, err);
    } else if (json_string_is(key, "controller_timeout_s")) {
        result =
            read_timeout(value, config->controller_timeout_s, &spec->controller_timeout_s, err);
    } else if (json_string_is(key, "url")) {
        result = read_text(value, MAX_TEXT, &spec->url, err);
    } else if (json_string_is(key, "key")) {
        result = read_text(value, MAX_TEXT, &spec->key, err);
    } else if (json_string_is(key, "replay")) {
        result = read_replay(value, &spec->replay, err);
    } else {
        result = error_set(err, EINVAL, "is not a field; use " MODEL_SPEC_FIELDS);
    }
    return result;
}

int model_spec_read(const struct models *models, struct span object, struct model_spec *out,
                    struct error *err)
{
    *out = (struct model_spec){0};
    if (json_type_of(object) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "must be an object, such as {\"mode\": \"controller\"}");
    for (struct span rest = object, key, value; json_next_member(&rest, &key, &value);) {
        struct span name = {key.data + 1, key.size - 2};
        if (json_type_of(value) != JSON_IS_NULL &&
            read_field(models_config(models), key, value, out, err) < 0)
            return error_context(err, "%.*s", SPAN_FORMAT(name));
    }
    if (out->replay.size > 0 && json_type_of(json_get(object, "mode")) == JSON_IS_NULL)
        out->mode = MODEL_REPLAY;
    if ((out->mode == MODEL_REPLAY) != (out->replay.size > 0))
        return error_set(err, EINVAL, "replay: the mode replay needs it, and no other takes it");
    if (out->mode != MODEL_PROXY && (out->url || out->key))
        return error_set(err, EINVAL, "%s: is only for the mode proxy", out->url ? "url" : "key");
    return 0;
}

struct model_spec model_spec_copy(const struct model_spec *spec)
{
    struct model_spec copy = *spec;
    copy.name = string_copy(spec->name);
    copy.tags.batch = string_copy(spec->tags.batch);
    copy.tags.task = string_copy(spec->tags.task);
    copy.tags.agent_run = string_copy(spec->tags.agent_run);
    copy.url = string_copy(spec->url);
    copy.key = string_copy(spec->key);
    copy.replay = (struct buffer){0};
    if (spec->replay.size > 0)
        buffer_add_span(&copy.replay, buffer_span(&spec->replay));
    return copy;
}

void model_spec_drop(struct model_spec *spec)
{
    free(spec->name);
    free(spec->tags.batch);
    free(spec->tags.task);
    free(spec->tags.agent_run);
    free(spec->url);
    free(spec->key);
    buffer_drop(&spec->replay);
    *spec = (struct model_spec){0};
}

const char *model_spec_name(const struct models *models, const struct model_spec *spec)
{
    return spec->name ?: models_config(models)->name ?: "default";
}
