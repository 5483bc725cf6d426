/* A sliding-window limit for each client address. */
#pragma once

#include "base/span.h"

#define RATE_MAX_CLIENTS 256

struct rate {
    double count; /* zero is no limit */
    double window_s;
};

/* Zeroed is empty. When the table is full, the client seen longest ago is forgotten. */
struct rate_limiter {
    struct rate_client {
        char address[16];
        double window_start_ms;
        double previous; /* requests in the window before */
        double current;
    } clients[RATE_MAX_CLIENTS];
};

/* Reads "120/minute", "5 per second" or "100 per 2 hours". */
bool rate_parse(struct span text, struct rate *out);

/* Counts the request if it is within the rate. */
bool rate_limiter_allows(struct rate_limiter *limiter, struct rate rate, struct span address,
                         double now_ms);
/* Takes back the request that was just counted, so that only failures need count. */
void rate_limiter_forgive(struct rate_limiter *limiter, struct span address, double now_ms);
