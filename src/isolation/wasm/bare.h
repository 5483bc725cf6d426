/* hutch-wasm as the server's own child, where there is no native sandbox to put it in. */
#pragma once

#include <sys/queue.h>

#include "isolation/isolation.h"

struct bare_process;

struct bare_processes {
    struct event_base *loop;
    LIST_HEAD(, bare_process) dying;
};

/* programs is the open folder of Hutch's helpers. The caller owns *stream. */
struct bare_process *bare_start(struct bare_processes *all, int programs, int *stream,
                                struct error *err);
struct sandbox_usage bare_measure(struct bare_process *process, struct sandbox_shape shape);
/* Kills it, and frees it once it has gone. */
void bare_release(struct bare_process *process);
/* Returns once all that were released have gone. */
void bare_await_all(struct bare_processes *all);
