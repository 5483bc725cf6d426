/* The dialect of Dify's sandbox. docs/dify.md says where we differ. */
#pragma once

#include "api/fields.h"
#include "engine/engine.h"

struct dify_config {
    const char *token; /* may be NULL */
    const char *environment;
    double timeout_s;
    const struct network_policy *network; /* NULL follows the server's */
};

/* The caller drops *out either way. */
void dify_read_request(struct fields *fields, const struct dify_config *config,
                       const struct engine_config *engine, struct run_request *out);
