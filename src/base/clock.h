#pragma once

#include <stdint.h>
#include <time.h>

/* Milliseconds on a clock that never steps. */
static inline double clock_ms(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Milliseconds of CPU time that this thread has used. Reading it is a system call. */
static inline double cpu_clock_ms(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Microseconds since 1970. */
static inline uint64_t wall_clock_us(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static inline struct timespec timespec_of_us(uint64_t us)
{
    return (struct timespec){(time_t)(us / 1000000), (long)(us % 1000000 * 1000)};
}
