/* How long a sandbox's program has been ready to run, but kept from a core by others. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CPU_WAIT_MAX_THREADS 128

/* Zeroed is new. */
struct cpu_wait {
    struct thread_wait {
        unsigned long id;
        uint64_t ns;
    } threads[CPU_WAIT_MAX_THREADS];
    size_t thread_count;
};

/*
 * The longest that any one thread has waited since the last call, in nanoseconds. Zero if the
 * kernel does not say. What a thread waited between the last call and its end is lost.
 */
uint64_t cpu_wait_measure(struct cpu_wait *seen);
