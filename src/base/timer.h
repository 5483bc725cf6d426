/* For the server's side only: the programs that run beside a sandbox do not link libevent. */
#pragma once

#include <event2/event.h>

/* Makes the timer fire once, that long from now, replacing any earlier time. */
static inline void timer_arm(struct event *timer, double ms)
{
    long long us = ms > 0 ? (long long)(ms * 1e3) : 0;
    (void)evtimer_add(timer, (&(struct timeval){.tv_sec = us / 1000000, .tv_usec = us % 1000000}));
}
