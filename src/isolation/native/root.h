/* The read-only root that the builder, its templates and every sandbox start from. */
#pragma once

#include "isolation/native/options.h"

struct root_plan {
    struct root_step *steps;
    size_t count;
};

/*
 * Two phases, both in a new mount namespace of a process that goes on to exec or exit. Planning
 * opens the host's files, so it comes while the process still has the operator's uid.
 */
int root_plan(const struct builder_options *options, struct root_plan *plan, struct error *err);
/* Builds the root and pivots into it, leaving the host's mounts behind. */
int root_enter(const struct root_plan *plan, struct error *err);
