/*
 * A fork that keeps every thread. fork() copies only its caller, and Node cannot do without its
 * platform threads: worker_threads, for one, waits for them for ever.
 *
 * So the template stops each thread inside a signal handler that has saved its registers. A
 * fork inherits those along with the threads' stacks, and starts a new kernel thread on each.
 * When the handler returns, the thread carries on from where it was, locks and all.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* After this, the caller must neither allocate nor take any lock until threads_resume. */
int threads_park(struct error *err);
pid_t threads_fork(void);
int threads_resume(struct error *err);
