/*
 * Reseeds the generator from which V8 seeds each context's Math.random. No public interface
 * reaches it, so Node is started with a known --random-seed and its state is found in memory.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct v8_generator {
    int64_t first_seed;
    uint64_t state[2];
};

/* V8 seeds a few others the same way. They cannot be told apart, so all are reseeded. */
struct v8_generators {
    struct v8_generator *found[16];
    size_t count;
};

int v8_random_locate(int32_t seed, struct v8_generators *out, struct error *err);
void v8_random_reseed(const struct v8_generators *generators);
