/* How many runs ended in each recent second, and how long they took. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define ACTIVITY_SECONDS 120
/* A busier second's percentiles come from its last so many runs. */
#define ACTIVITY_SAMPLES 1024

/* Zero is an empty one. */
struct activity {
    struct activity_second {
        uint64_t number;
        unsigned runs;
        float p50_ms;
        float p99_ms;
    } past[ACTIVITY_SECONDS], open;
    float samples[ACTIVITY_SAMPLES];
};

void activity_note(struct activity *activity, double now_ms, double took_ms);
/* The API's object: the whole seconds before now, oldest first. */
void activity_describe(struct activity *activity, double now_ms, struct buffer *out);
