#include "agent/plan/request.h"

#include <stdlib.h>
#include <string.h>

const char *const feature_type_names[FEATURE_TYPE_COUNT] = {"code_interpreter", "synthesized",
                                                            "invoke"};

void feature_make_interpreter(struct feature *feature)
{
    static const char args[] =
        "{\"type\":\"object\",\"properties\":{\"code\":{\"type\":\"string\"},"
        "\"arguments\":{\"type\":[\"object\",\"null\"]}},"
        "\"required\":[\"code\"],\"additionalProperties\":false}";
    static const char result[] = "{\"type\":\"object\",\"properties\":{\"result\":{}},"
                                 "\"required\":[\"result\"],\"additionalProperties\":false}";
    struct error err;
    if (schema_read(span_of(args), &feature->args, &err) < 0 ||
        schema_read(span_of(result), &feature->result, &err) < 0)
        abort();
}

static void drop_model(struct plan_model *model)
{
    if (model->key)
        explicit_bzero(model->key, strlen(model->key));
    free(model->key);
    free(model->url);
    free(model->name);
}

void plan_request_drop(struct plan_request *request)
{
    for (size_t i = 0; i < request->feature_count; i++) {
        struct feature *feature = &request->features[i];
        free(feature->name);
        free(feature->description);
        schema_drop(&feature->args);
        schema_drop(&feature->result);
        run_request_drop(&feature->run);
    }
    free(request->features);
    buffer_drop(&request->prompt);
    drop_model(&request->model);
    drop_model(&request->planning_model);
    *request = (struct plan_request){0};
}

bool plan_request_has(const struct plan_request *request, enum feature_type type)
{
    for (size_t i = 0; i < request->feature_count; i++)
        if (request->features[i].type == type)
            return true;
    return false;
}
