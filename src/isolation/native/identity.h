/* Which host uids Hutch's processes run as. */
#pragma once

#include <sys/types.h>

#include "isolation/native/orders.h"

/*
 * Under root, a block of uids that no account uses: the builder's, one for each sandbox slot,
 * and last the server's. For anyone else, their own uid alone.
 */
struct host_ids {
    uid_t uid;
    gid_t gid;
    unsigned count; /* how many the outer namespace maps, from its uid 0 */
};

int host_ids_choose(struct host_ids *ids, struct error *err);

/* Maps count ids of a new user namespace, from inside_id, onto ours. */
int host_ids_map(pid_t pid, unsigned inside_id, const struct host_ids *ids, bool deny_setgroups,
                 struct error *err);

/* Under root, turns the calling process into the block's last user, for good. */
int host_ids_shed_root(struct error *err);
