/* The request for an agent's init or run, as the native API spells it. */
#pragma once

#include "api/api.h"

/* Fails as box_request_from_json does, or with ENOENT. The caller drops *out either way. */
int agent_request_from_json(const struct api *api, struct span body, bool has_task,
                            struct agent_request *out, struct error *err);
