/*
 * A wasm guest's whole file system, in this process's memory. No path of a guest's ever reaches the
 * kernel. Read-only parts are filled from a source when they are first looked at.
 *
 * What can fail returns a negative errno.
 */
#pragma once

#include <stdint.h>
#include <time.h>

#include "base/span.h"

#define TREE_MAX_NAME 255
#define TREE_MAX_PATH 4096

enum node_kind { NODE_FILE, NODE_FOLDER, NODE_LINK, NODE_NULL, NODE_ZERO, NODE_RANDOM };

struct node;
struct tree;

struct source {
    /* Gives a folder its entries, or a file its content. */
    int (*fill)(struct tree *tree, struct node *node);
    const void *origin;
    uint64_t place; /* within the origin */
};

struct entry {
    char *name;
    struct node *node;
};

struct node {
    enum node_kind kind;
    bool writable;
    uint64_t number;
    uint32_t links;
    uint32_t holds; /* by descriptors */
    struct timespec accessed;
    struct timespec modified;
    struct source source; /* until it is filled */
    /* A file's content or a link's target. Borrowed unless the node has a capacity. */
    char *data;
    size_t size;
    size_t capacity;
    struct entry *entries; /* sorted by name */
    size_t entry_count;
    struct node *parent; /* of a folder, until that is removed */
};

struct tree {
    struct node *root;
    uint64_t last_number;
    uint64_t room; /* bytes that writable nodes may yet take */
    bool was_full;
};

struct tree tree_new(uint64_t room);
/* For what a guest starts with: takes no room, and heeds no folder's being read-only. */
struct node *tree_plant(struct tree *tree, struct node *folder, const char *name,
                        struct node model);
int tree_fill(struct tree *tree, struct node *node);

/* Where a path leads. */
struct place {
    struct node *folder;          /* that holds the last name */
    char name[TREE_MAX_NAME + 1]; /* empty for "/", "." and ".." */
    struct node *node;            /* filled; NULL if the folder has no such name */
    bool wants_folder;            /* the path ended in a slash */
};

/* `follow` is about a link at the very end. */
int tree_walk(struct tree *tree, struct node *start, const char *path, bool follow,
              struct place *out);
/* The index of the first entry whose name sorts after that one. */
size_t tree_entry_after(const struct node *folder, const char *name);
/* Writes a folder's path, in at most TREE_MAX_PATH bytes. */
int tree_path_of(const struct tree *tree, const struct node *folder, char *out);

/* These two set place->node. */
int tree_create(struct tree *tree, struct place *place, enum node_kind kind);
int tree_link(struct tree *tree, struct place *place, struct node *node);
int tree_remove(struct tree *tree, const struct place *place);
int tree_rename(struct tree *tree, const struct place *from, struct place *to);

int tree_resize(struct tree *tree, struct node *file, uint64_t size);
/* Returns how many bytes fitted, if any did. */
int64_t tree_write(struct tree *tree, struct node *file, uint64_t offset, struct span bytes);
/* Undoes an increment of `holds`. */
void tree_release(struct tree *tree, struct node *node);
