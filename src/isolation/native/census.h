/* Walks a sandbox's own /proc, to measure it without cgroups and to pause it. */
#pragma once

#include <sys/types.h>

#include "isolation/isolation.h"

struct census {
    uint64_t cpu_us;
    uint64_t memory_kb;
    uint64_t threads; /* init's is not counted */
};

/* Memory shared with a template is apportioned exactly only above exact_above_kb: that is slow. */
struct census census_take(pid_t init, uint64_t exact_above_kb);
/* The same where the processes are gVisor's, which keeps all of its guest's memory in one file. */
struct census census_take_of_gvisor(pid_t init);

/*
 * All but init, by signal. Parents stop first and continue last, so that no shell sees its job
 * stop. A guest that means to can wake itself with a timer.
 */
void census_stop_all(pid_t init);
void census_continue_all(pid_t init);
/* gVisor's kernel alone. Its helpers must not be stopped. */
void census_signal_sentry(pid_t init, int signal);
