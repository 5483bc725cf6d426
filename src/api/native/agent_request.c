#include "api/native/agent_request.h"

#include <stddef.h>
#include <string.h>

#include "api/native/sandbox_request.h"
#include "base/json.h"
#include "base/memory.h"
#include "guest/image/reference.h"

#define INIT_FIELDS "agent, recipe, source, source_upload, reinstall, image, model"
#define RUN_FIELDS                                                                                 \
    INIT_FIELDS ", task, sandbox, keep_sandbox, project_upload, project_path, base_commit, "       \
                "setup, score, timeout_s, score_timeout_s, batch, task_id, sample, resume"
#define UNNAMED_AGENT "custom"
#define MAX_NAME 64
#define MAX_WORD (4 * KIB)
#define MAX_SAMPLE 1000000

#define AT(member) offsetof(struct agent_request, member)

static const struct text_field {
    const char *name;
    size_t offset;
    size_t most;
} text_fields[] = {
    {"agent", AT(agent), MAX_NAME},
    {"source_upload", AT(source_upload), MAX_WORD},
    {"sandbox", AT(sandbox), MAX_WORD},
    {"image", AT(image), MAX_WORD},
    {"task", AT(task), AGENT_MAX_TASK},
    {"project_upload", AT(project_upload), MAX_WORD},
    {"project_path", AT(project_path), MAX_WORD},
    {"base_commit", AT(base_commit), MAX_WORD},
    {"setup", AT(setup), AGENT_MAX_COMMAND},
    {"score", AT(score), AGENT_MAX_COMMAND},
    {"batch", AT(model.tags.batch), MODEL_MAX_TAG},
    {"task_id", AT(model.tags.task), MODEL_MAX_TAG},
};

static bool is_given(struct span object, const char *name)
{
    return json_type_of(json_get(object, name)) != JSON_IS_NULL;
}

/* Leaves *out alone if the member is absent. */
static int read_text(struct span object, const char *name, size_t most, char **out,
                     struct error *err)
{
    if (!is_given(object, name))
        return 0;
    string_drop(out);
    *out = json_copy_string(json_get(object, name));
    if (!*out || span_trim(span_of(*out)).size == 0)
        return error_set(err, EINVAL, "%s: must be a string that is not blank, without NUL", name);
    if (strlen(*out) > most)
        return error_set(err, EINVAL, "%s: it is over %zu bytes; shorten it", name, most);
    return 0;
}

static int read_flag(struct span object, const char *name, bool *out, struct error *err)
{
    *out = span_is(json_get(object, name), "true");
    return is_given(object, name) && json_type_of(json_get(object, name)) != JSON_IS_BOOLEAN
               ? error_set(err, EINVAL, "%s: must be true or false", name)
               : 0;
}

static int read_seconds(struct span object, const char *name, double *out, struct error *err)
{
    if (is_given(object, name) && (!span_to_number(json_get(object, name), out) ||
                                   *out < RECIPE_MIN_TIMEOUT_S || *out > RECIPE_MAX_TIMEOUT_S))
        return error_set(err, EINVAL, "%s: must be a number of seconds, from %g to %d", name,
                         RECIPE_MIN_TIMEOUT_S, RECIPE_MAX_TIMEOUT_S);
    return 0;
}

static int read_sample(struct span object, unsigned *out, struct error *err)
{
    double sample = *out;
    if (is_given(object, "sample") && (!span_to_number(json_get(object, "sample"), &sample) ||
                                       sample < 0 || sample > MAX_SAMPLE || sample != (int)sample))
        return error_set(err, EINVAL, "sample: must be a whole number from 0 to %d", MAX_SAMPLE);
    *out = (unsigned)sample;
    return 0;
}

static int read_plain_fields(struct span object, struct agent_request *out, struct error *err)
{
    for (const struct text_field *field = text_fields; field < text_fields + COUNT(text_fields);
         field++)
        if (read_text(object, field->name, field->most, (char **)((char *)out + field->offset),
                      err) < 0)
            return error_result(err);
    if (read_flag(object, "reinstall", &out->reinstalls, err) < 0 ||
        read_flag(object, "keep_sandbox", &out->keeps_sandbox, err) < 0 ||
        read_flag(object, "resume", &out->resumes, err) < 0 ||
        read_seconds(object, "timeout_s", &out->timeout_s, err) < 0 ||
        read_seconds(object, "score_timeout_s", &out->score_timeout_s, err) < 0)
        return error_result(err);
    return read_sample(object, &out->model.tags.sample, err);
}

static int read_recipe(struct span object, struct agent_request *out, struct error *err)
{
    AUTO(string_drop) char *text = NULL;
    if (read_text(object, "recipe", RECIPE_MAX_SIZE, &text, err) < 0)
        return error_result(err);
    if (!text && !out->agent)
        return error_set(err, EINVAL,
                         "agent: is missing; name one that GET /v1/agents lists, or send a recipe");
    const struct shipped_recipe *shipped =
        text ? NULL : shipped_recipe_find(span_of(out->agent), err);
    if (!text && !shipped)
        return error_result(err);
    out->agent = out->agent ?: span_copy(span_of(UNNAMED_AGENT));
    if (out->agent[strspn(out->agent, AGENT_NAME_ALPHABET)])
        return error_set(err, EINVAL, "agent: a name has lowercase letters, digits, ., _ and -");
    if (recipe_read(span_of(shipped ? shipped->text : text), "recipe", &out->recipe, err) < 0 ||
        read_text(object, "source", MAX_WORD, &out->recipe.source, err) < 0)
        return error_result(err);
    out->is_shipped = shipped && !is_given(object, "source") && !out->source_upload;
    return out->recipe.source && recipe_check_source(out->recipe.source, err) < 0
               ? error_context(err, "source")
               : 0;
}

static int check_rivals(struct span object, struct error *err)
{
    static const char *const rivals[][2] = {
        {"source", "source_upload"},
        {"image", "environment,snapshot"},
        {"sandbox", "image,environment,snapshot,isolation,network,files,limits,mounts,labels,cwd,"
                    "ttl_s,idle_s,on_expiry,reinstall"},
    };
    for (size_t i = 0; i < COUNT(rivals); i++)
        for (struct span rest = span_of(rivals[i][1]), piece; span_split(&rest, ',', &piece);) {
            AUTO(string_drop) char *name = span_copy(piece);
            if (is_given(object, rivals[i][0]) && is_given(object, name) &&
                !span_list_has(span_of("[] {} false"), ' ', json_get(object, name)))
                return error_set(err, EINVAL, "%s: it cannot go with %s; leave one out", name,
                                 rivals[i][0]);
        }
    return 0;
}

static int check_task(struct agent_request *request, struct error *err)
{
    char *path = request->project_path;
    if (!request->task)
        return error_set(err, EINVAL, "task: is missing; send the problem statement as a string");
    if (path && path[1] && span_ends_with_any_case(span_of(path), "/"))
        path[strlen(path) - 1] = '\0';
    if (path && (path[0] != '/' || !path_is_plain(span_of(path + 1))))
        return error_set(err, EINVAL, "project_path: must be an absolute folder, like /testbed");
    if (request->base_commit && request->base_commit[0] == '-')
        return error_set(err, EINVAL, "base_commit: must be a commit, a branch or a tag");
    if (request->resumes && (!request->model.tags.batch || !request->model.tags.task))
        return error_set(err, EINVAL, "resume: needs batch and task_id, to find the earlier run");
    return 0;
}

int agent_request_from_json(const struct api *api, struct span body, bool has_task,
                            struct agent_request *out, struct error *err)
{
    struct span object;
    *out = (struct agent_request){.size = body.size};
    if (box_request_read(body, has_task ? RUN_FIELDS : INIT_FIELDS,
                         engine_status_of(api->engine).config, &out->box, &object, err) < 0)
        return error_result(err);
    /* Off, and not all that the server allows, as for other sandboxes. */
    out->box.run.narrowed = out->box.run.narrowed ?: NEW(struct network_policy);
    out->has_model = is_given(object, "model");
    if (out->has_model &&
        model_spec_read(api->models, json_get(object, "model"), &out->model, err) < 0)
        return error_context(err, "model");
    if (read_plain_fields(object, out, err) < 0 || check_rivals(object, err) < 0 ||
        read_recipe(object, out, err) < 0 || (has_task && check_task(out, err) < 0))
        return error_result(err);
    struct reference image;
    return out->image && reference_parse(span_of(out->image), &image, err) < 0
               ? error_context(err, "image")
               : 0;
}
