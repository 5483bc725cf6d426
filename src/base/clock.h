#pragma once

#include <sys/time.h>
#include <time.h>

/* Milliseconds on a clock that never steps. */
static inline double clock_ms(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static inline struct timeval clock_interval(double ms)
{
    long long us = ms > 0 ? (long long)(ms * 1e3) : 0;
    return (struct timeval){.tv_sec = us / 1000000, .tv_usec = us % 1000000};
}
