/* The dialect of SandboxFusion. docs/sandboxfusion.md says where we differ. */
#pragma once

#include "api/fields.h"
#include "engine/engine.h"

struct sandboxfusion_config {
    const char *token; /* may be NULL */
    const char *environment;
    double memory_mb;
    double grace_s; /* how long a client waits beyond its two time limits */
};

/* The caller drops *out either way. */
void sandboxfusion_read_request(struct fields *fields, const struct sandboxfusion_config *config,
                                const struct engine_config *engine, struct run_request *out);
