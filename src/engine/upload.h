/* An image's archive, on its way into the store to wait for a job. */
#pragma once

#include "engine/id.h"
#include "engine/keys.h"
#include "engine/store.h"

/* Beyond these, a key's oldest that no job has claimed is deleted. */
#define MAX_UPLOADS 8

struct upload {
    const struct store *store;
    const struct key *owner;
    unsigned max_mb;
    struct id id;
    int file;
    uint64_t size;
    struct error fault; /* its code is set once the upload has failed */
};

/* A failure of either shows in the fault, and later bytes are ignored. */
struct upload upload_begin(const struct store *store, const struct key *owner,
                           const struct id *node_prefix, unsigned max_mb);
void upload_add(struct upload *upload, struct span bytes);
/* Gives it the name that key_file_name makes of its id. */
int upload_finish(struct upload *upload, struct error *err);
/* Deletes it, unless it was finished. */
void upload_drop(struct upload *upload);

/* For a server that is starting. */
void upload_delete_all(const struct store *store);
void upload_delete_all_of(const struct store *store, const struct key *key);
