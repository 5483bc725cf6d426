/* Lines for the user. An image's text cannot add a line to them, or steer a terminal. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* On stdout. */
PRINTF(1, 2) void progress(const char *format, ...);
/* On stderr. */
void report_failure(const struct error *err);

static inline double in_mib(uint64_t bytes)
{
    return (double)bytes / (1024 * 1024);
}
