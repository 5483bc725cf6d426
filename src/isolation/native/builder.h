/* The two roles of the hutch-builder program. See orders.h for who talks to whom. */
#pragma once

#include "isolation/native/cgroup.h"
#include "isolation/native/identity.h"
#include "isolation/native/options.h"

#define ROLE_KEEPER "keep"
#define ROLE_BUILDER "build"

/* What the keeper learnt about the host. The builder reads it from standard input. */
struct builder_brief {
    struct isolation_traits traits;
    struct cgroup_tree cgroups;
    struct id_range root_ids; /* in the outer namespace, for guests that are root */
};

/* Each returns the process's exit code. */
int keeper_main(const struct builder_options *options);
int builder_main(const struct builder_options *options);

/* The type is NOTICE_FAILED or NOTICE_NO_NAMESPACES. */
void notify_failure(int server, enum notice_type type, const struct error *err);

/* The builder's children. Neither returns. */

struct sandbox_plan {
    struct confinement confinement;
    struct packet_fds cgroup_entrances;
    int stream;  /* init's end of the guest stream */
    int storage; /* see struct overlay_plan */
    bool throw_away;
    int go_ahead;        /* yields one byte once the user namespace is mapped */
    int template;        /* its socket for fork orders, or -1 */
    const char *program; /* its init */
    int pauses;          /* for GVISOR_PAUSE_FD, or -1 */
    bool rehearse;
};

/* In new user and pid namespaces: makes the rest of the sandbox, then becomes its init. */
_Noreturn void become_sandbox(const struct builder_options *options,
                              const struct sandbox_plan *plan);

struct template_plan {
    char **arguments;
    char **variables;
    const struct cgroup_tree *cgroups;
    int orders;
    int output;
    int ready;
};

_Noreturn void become_template(const struct builder_options *options,
                               const struct template_plan *plan);
