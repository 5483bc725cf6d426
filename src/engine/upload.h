/* An image's archive, on its way into the store to wait for a job. */
#pragma once

#include "base/appender.h"
#include "engine/id.h"
#include "engine/keys.h"
#include "engine/store.h"

/* Beyond these, a key's oldest that no job has claimed is deleted. */
#define MAX_UPLOADS 8
/* An upload holds at most three of these in memory. */
#define UPLOAD_BATCH_SIZE (512 * KIB)

struct upload {
    const struct store *store;
    const struct key *owner;
    unsigned max_mb;
    struct id id;
    int file;
    uint64_t size;
    struct buffer gathered;
    struct appender *appender;
    struct error fault; /* its code is set once the upload has failed */
};

/* A failure shows in the fault, and later bytes are ignored. */
struct upload upload_begin(const struct store *store, const struct key *owner,
                           const struct id *node_prefix, unsigned max_mb);
/* Before anything else. `progressed` comes from the loop, whenever the disk has taken some. */
void upload_watch(struct upload *upload, struct event_base *loop, void (*progressed)(void *context),
                  void *context);
/* False if no more should be added until it has progressed. */
bool upload_add(struct upload *upload, struct span bytes);
/* Gives it the name that key_file_name makes of its id. */
int upload_finish(struct upload *upload, struct error *err);
/* Deletes it, unless it was finished. */
void upload_drop(struct upload *upload);

/* For a server that is starting. */
void upload_delete_all(const struct store *store);
void upload_delete_all_of(const struct store *store, const struct key *key);
