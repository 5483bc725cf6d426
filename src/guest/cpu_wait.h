/* A clock that stands still while a sandbox's program is ready to run, but kept from a core. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CPU_WAIT_INTERVAL_MS 25
#define CPU_WAIT_MAX_THREADS 128

struct cpu_wait {
    double measured_ms; /* set it when the program starts */
    struct thread_times {
        unsigned long id;
        uint64_t ran_ns;
        uint64_t waited_ns;
    } threads[CPU_WAIT_MAX_THREADS];
    size_t thread_count;
};

/*
 * The nanoseconds since the last call, less the longest that any one thread waited. It is at most
 * the interval, since a caller that is late has been kept waiting itself.
 */
uint64_t cpu_wait_advance(struct cpu_wait *seen);
