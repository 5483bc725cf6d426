/* The console's files. console/build.mjs writes the table. */
#pragma once

#include "base/span.h"

struct console_file {
    const char *name; /* NULL ends the table */
    struct span content;
};

extern const struct console_file console_files[];
