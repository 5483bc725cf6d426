/*
 * E2B's API. Its control plane takes the key. What E2B serves from inside a sandbox, the daemon
 * envd and the code interpreter, is served here too, and takes that sandbox's tokens.
 */
#pragma once

#include <sys/queue.h>

#include "api/ragflow/rate_limit.h"

/* Zeroed is empty. */
struct e2b_state {
    LIST_HEAD(, e2b_watcher) watchers;
    struct rate_limiter failed_searches;
};

/* Before the engine. */
void e2b_state_drop(struct e2b_state *state);
