/* The sandbox's accounts, from its own /etc/passwd and /etc/group. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

#define USER_MAX_GROUPS 32

/* Zeroed is the sandbox's own user. */
struct user {
    bool is_other; /* than the one that the service runs as */
    uid_t uid;
    gid_t gid;
    gid_t groups[USER_MAX_GROUPS];
    size_t group_count;
    char name[64];
    char home[256];
};

/* By name or number. Fails with EINVAL. */
int user_find(const char *name, struct user *out, struct error *err);
/* For good. */
int user_become(const struct user *user, struct error *err);
/* Takes the user's rights over files and nothing else, until user_stop_acting. */
int user_act_as(const struct user *user, struct error *err);
void user_stop_acting(const struct user *user);

/* Names for the owners of files. Zeroed has read nothing yet. */
struct accounts {
    struct buffer users;
    struct buffer groups;
    bool loaded;
};

/* Empty if the id has no name. Valid until accounts_drop. */
struct span accounts_user_name(struct accounts *accounts, uid_t uid);
struct span accounts_group_name(struct accounts *accounts, gid_t gid);
void accounts_drop(struct accounts *accounts);
