/* The read-only root that a realm's builder, its templates and its sandboxes start from. */
#pragma once

#include "isolation/native/options.h"

enum step_kind { STEP_FOLDER, STEP_FILE, STEP_LINK, STEP_MOUNT, STEP_LAYER };

struct root_step {
    enum step_kind kind;
    const char *path;    /* a folder's ends in a slash */
    struct span content; /* a file's bytes, or where a link points */
    int tree;
};

/* Never freed: its process goes on to exec or exit. */
struct root_plan {
    struct root_step *steps;
    size_t count;
};

/*
 * What every realm has. The keeper reads it once, so that rebuilding or upgrading Hutch cannot
 * disturb a running server.
 */
int root_plan_programs(const struct builder_options *options, struct root_plan *plan,
                       struct error *err);
/* The rest. In a new mount namespace, while the process still has the operator's uid. */
int root_plan_realm(const struct builder_options *options, bool single_uid, struct root_plan *plan,
                    struct error *err);

/* Builds the root out of the way, with files that belong to owner. */
int root_build(const struct builder_options *options, const struct root_plan *plan, unsigned owner,
               struct error *err);
/* Right after that: whether tmpfs, of which it is made, has them. It does from Linux 6.6. */
bool root_has_user_xattrs(void);
/* Pivots into it, from a child user namespace: there the kernel keeps each mount as it was made. */
int root_enter(struct error *err);
