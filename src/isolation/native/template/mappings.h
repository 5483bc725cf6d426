/* This process's memory, as /proc/self/maps lists it. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct mapping {
    char *start;
    char *end;
    struct span rights; /* such as r-xp */
    struct span line;
};

int mappings_read(struct buffer *list, struct error *err);
/* Takes the first off the rest of the list. */
bool mappings_next(struct span *rest, struct mapping *out);
