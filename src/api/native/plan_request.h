/* The requests about plans, as the native API spells them. */
#pragma once

#include "agent/plan/plan.h"
#include "api/native/plan_config.h"

#define MAX_PROMPT_SIZE MIB
/* Of all the features' descriptions and schemas, which the planning model must read. */
#define MAX_FEATURES_SIZE (256 * KIB)

struct plan_setup {
    struct plan_means means;
    const struct plan_config *config;
    const char *model; /* the default one's name; may be NULL */
};

/*
 * Fails as run_request_from_json does, or with ENODEV if neither the request nor the settings name
 * a model. The caller drops *out either way.
 */
int plan_request_from_json(struct span body, const struct plan_setup *setup,
                           struct plan_request *out, struct error *err);

/* Gives a span of the body, or else a text that the caller frees. */
int step_answer_from_json(struct span body, struct span *result, char **failure, struct error *err);
