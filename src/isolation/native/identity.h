/* Which host uids Hutch's processes run as. Each gid goes with the uid of the same number. */
#pragma once

#include <sys/types.h>

#include "isolation/native/orders.h"

/* In an outer namespace. */
struct id_range {
    unsigned first;
    unsigned count;
};

/*
 * Under root, a block of uids that no account uses: the builders', one for each sandbox slot, the
 * server's, and further up 65536 for guests that are root. Anyone else has their own uid, and a
 * root guest's uids from 1 on are their subordinate ones, if they have any.
 */
struct host_ids {
    uid_t uid; /* what uid 0 of an outer namespace is on the host */
    gid_t gid;
    unsigned count; /* how many follow on from it */
    struct id_range root_ids;
    uid_t subordinate_uid; /* zero unless root_ids continues there */
    gid_t subordinate_gid;
};

int host_ids_choose(struct host_ids *ids, struct error *err);
/* Adds what /etc/subuid and /etc/subgid grant the user, if that is enough for a whole system. */
int host_ids_add_subordinates(struct host_ids *ids, const char *user, struct error *err);

/* Maps a new outer namespace. If the host refuses the subordinate ids, *ids loses them. */
int host_ids_map(pid_t pid, struct host_ids *ids, struct error *err);
/* From within such a namespace: gives a child namespace the same ids. */
int host_ids_map_again(pid_t pid, const struct host_ids *ids, struct error *err);
/* Likewise from within: maps a sandbox's ids, from inside_id on. */
int id_range_map(pid_t pid, unsigned inside_id, struct id_range range, struct error *err);

/* The server makes the store's folders, but under root cannot give them away. Sets errno. */
int host_ids_give_to_root_guest(const struct host_ids *ids, int folder);

/* What the server becomes under root, or else -1. */
int host_ids_server(uid_t *out, struct error *err);
/* Turns the calling process into that user, for good. */
int host_ids_shed_root(struct error *err);
