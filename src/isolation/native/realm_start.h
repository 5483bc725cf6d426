/*
 * Starting a builder takes two user namespaces. A passing process builds the root in the first,
 * and the builder is born in the second, where the kernel locks those mounts. So a template, which
 * has all of its builder's capabilities, still cannot make them writable or look beneath them.
 */
#pragma once

#include "isolation/native/builder.h"
#include "isolation/native/root.h"

struct realm_plan {
    const struct builder_options *options; /* the keeper's, then the realm's */
    struct host_ids ids;
    struct root_plan programs;
    const struct cgroup_home *home;
    const char *branch;
    struct isolation_traits traits;
    int server;
};

/* Returns the builder, a child of the caller. It reports later failures to the server itself. */
pid_t realm_start(struct realm_plan *plan, struct error *err);
