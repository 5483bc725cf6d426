/* What is asked of a plan. */
#pragma once

#include "agent/plan/schema.h"
#include "engine/keys.h"
#include "engine/run.h"

#define MAX_FEATURES 64
#define MAX_RETRIES 10
#define USUAL_RETRIES 2
#define USUAL_INTERPRETER "pythonSandbox"

enum feature_type { FEATURE_INTERPRETER, FEATURE_SYNTHESIZED, FEATURE_INVOKE, FEATURE_TYPE_COUNT };

extern const char *const feature_type_names[FEATURE_TYPE_COUNT];

struct feature {
    enum feature_type type;
    char *name;
    char *description; /* may be NULL */
    struct schema *args;
    struct schema *result;
    struct run_request run; /* an interpreter's: each step runs a copy, with its own code */
};

/* Gives an interpreter the schemas that all interpreters have. */
void feature_make_interpreter(struct feature *feature);

/* Each text may be NULL; see struct upstream_choice. */
struct plan_model {
    char *url;
    char *name;
    char *key;
};

struct plan_request {
    struct key *owner;
    struct buffer prompt;
    struct feature *features;
    size_t feature_count;
    unsigned retries;
    struct plan_model model;
    struct plan_model planning_model;
    double timeout_s;
};

void plan_request_drop(struct plan_request *request);
/* Whether any feature is of that type. */
bool plan_request_has(const struct plan_request *request, enum feature_type type);
