/*
 * The part of a template that runs inside its interpreter: it waits for orders and forks.
 * No interpreter code runs in the template from then on, and no request ever reaches it.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/span.h"

/* How an interpreter is copied. `prepare` and `resume` may be NULL. */
struct fork_method {
    int (*prepare)(struct error *err); /* once, in the template */
    pid_t (*fork)(void);
    int (*resume)(struct error *err); /* in each fork, once it is locked down */
};

/*
 * Returns 0 only in a fork that is locked down in its sandbox, and an error only in a template
 * that cannot be forked safely.
 */
int fork_server_run(const struct fork_method *method, struct span modules, bool *rehearse,
                    struct error *err);

/* Tells init that the run is over, then waits to be killed, so that nobody waits for the exit. */
_Noreturn void fork_finish(struct span frames, int exit_code);
