/* A file that is written aside, and takes its name only once it is whole. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* How its passing name begins. The two differ so that a watch can tell what the rename means. */
#define ASIDE_PREFIX ".hutch-aside-"
#define ASIDE_NEW_PREFIX ASIDE_PREFIX "new-"

struct replacement {
    int file;
    int folder; /* borrowed */
    char name[48];
    bool named;
};

#define REPLACEMENT_NONE ((struct replacement){.file = -1})

/* The file's mode is 0600. */
int replacement_begin(struct replacement *replacement, int folder, bool is_new, struct error *err);
int replacement_commit(struct replacement *replacement, const char *name, struct error *err);
/* Unless it was committed, nothing is left of it. */
void replacement_drop(struct replacement *replacement);
