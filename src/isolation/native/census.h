/* Measures a sandbox by walking its own /proc, for hosts whose cgroups cannot. */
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
