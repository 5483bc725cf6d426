#pragma once

#include <stddef.h>

#include "base/buffer.h"

/* From the kernel's generator. Aborts if that fails, rather than yield a guessable value. */
void random_fill(void *bytes, size_t size);
void random_add_hex(struct buffer *out, size_t digits);
