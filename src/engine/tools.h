/* The engine's own runs: installers, and programs that unpack, copy or delete what guests made. */
#pragma once

#include "engine/queue.h"

/* The host's system with no packages, and that folder of the store writable at GUEST_DRAFT. */
struct environment tool_environment(const struct environment_sources *sources,
                                    const char *store_path);

/*
 * In a realm of its own, where no template has ever run, and under the limits of the settings
 * install.*. Takes over the environment and the request. NULL on failure.
 */
struct run *tool_run(struct queue *queue, struct environment *environment,
                     struct run_request *request, struct run_events events, struct error *err);

/* Fails with EIO, in the run's own last words, unless it went well. */
int tool_check_run(const struct run_result *result, struct error *err);
