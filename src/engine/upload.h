/* An image's archive, on its way into the store to wait for a job. */
#pragma once

#include "engine/id.h"
#include "engine/store.h"

/* Beyond these, the oldest that no job has claimed is deleted. */
#define MAX_UPLOADS 8

struct upload {
    const struct store *store;
    unsigned max_mb;
    struct id id;
    int file;
    uint64_t size;
    struct error fault; /* its code is set once the upload has failed */
};

/* A failure of either shows in the fault, and later bytes are ignored. */
struct upload upload_begin(const struct store *store, const struct id *node_prefix,
                           unsigned max_mb);
void upload_add(struct upload *upload, struct span bytes);
/* Makes it known by its id. */
int upload_finish(struct upload *upload, struct error *err);
/* Deletes it, unless it was finished. */
void upload_drop(struct upload *upload);

/* For a server that is starting. */
void upload_delete_all(const struct store *store);
