/* Walks and makes folders by descriptor. This folder serves the sandbox and the CLI alike. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/error.h"

struct tree_entry {
    int folder;
    const char *name;
    const char *path;     /* the top's path, then `relative` */
    const char *relative; /* to the top */
    struct stat status;   /* a link is never followed */
};

enum { TREE_SKIP_CONTENTS = 1 };

struct tree_visitor {
    /* Either may be NULL. `before` may return TREE_SKIP_CONTENTS. */
    int (*before)(void *context, const struct tree_entry *entry, struct error *err);
    int (*after)(void *context, const struct tree_entry *entry, struct error *err);
    void *context;
    unsigned depth; /* 1 visits the folder's own entries */
    bool whole;     /* what is too deep or unreadable is an error, rather than passed over */
};

/* In order of name. What vanishes meanwhile is passed over. */
int tree_walk(const char *top, const struct tree_visitor *visitor, struct error *err);

/* Files and folders that have yet to reach the disk. Syncing several at once costs much less. */
struct sync_batch {
    struct {
        int fd;
        dev_t device;
        ino_t inode;
    } waiting[24];
    size_t count;
};

/* A NULL batch syncs nothing. The descriptor stays the caller's; a folder's may be O_PATH. */
int sync_batch_add(struct sync_batch *batch, int fd, struct error *err);
int sync_batch_finish(struct sync_batch *batch, struct error *err);
void sync_batch_drop(struct sync_batch *batch);

/* Returns an O_PATH descriptor, having made the folder and its parents as needed. */
int tree_make_folders(int base, struct span path, bool follow_links, struct sync_batch *batch,
                      struct error *err);

/* Splits a path at its last slash. The name is NUL-terminated if the path is. */
struct span path_parent(struct span path, struct span *name);
