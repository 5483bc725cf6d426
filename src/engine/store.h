/*
 * The folders of the store, in the data folder.
 *
 *   environments/NAME.json   a record; replacing it is what commits a change
 *   layers/DIGEST/           a layer of an image, unpacked
 *   packages/ID/content/     one language's packages; never changed
 *   drafts/ID/content/       being filled by a job, or waiting to be deleted
 *   disks/ID/content/        a sandbox's own files, or a snapshot's
 *   uploads/ID               an archive, waiting for its job or agent run
 *   agent-runs/ID/           the exception to what follows: see agent/run/archive.h
 *   recordings/ID.jsonl      likewise: see agent/model/recordings.h
 *   keys/NAME.json           likewise: see key/records.c
 *
 * The server only ever makes and renames these. What is inside them came from a guest, and only
 * sandboxes read or delete it.
 */
#pragma once

#include <sys/types.h>

#include "engine/record.h"

#define DRAFT_CONTENT "content"
/* No job or upload may leave the disk with less. */
#define FREE_SPACE_FLOOR (256 * MIB)
#define FREE_INODE_FLOOR 1024

enum shelf {
    SHELF_ENVIRONMENTS,
    SHELF_LAYERS,
    SHELF_PACKAGES,
    SHELF_DRAFTS,
    SHELF_DISKS,
    SHELF_UPLOADS,
    SHELF_AGENT_RUNS,
    SHELF_RECORDINGS,
    SHELF_KEYS,
    SHELF_COUNT
};

extern const char *const shelf_names[SHELF_COUNT];

enum store_use {
    STORE_READ,  /* if there is one */
    STORE_WRITE, /* shared with other commands, but with no server */
    STORE_SERVE, /* the caller has claimed the data folder */
};

/* Every descriptor is -1 where there is no store. */
struct store {
    enum store_use use;
    int data_dir;
    int folder;
    int interpreters;
    int shelves[SHELF_COUNT];
};

/* owner is whom the process will become, or -1. data_dir may be NULL. The caller drops it. */
int store_open(struct store *store, const char *data_dir, enum store_use use, uid_t owner,
               struct error *err);
void store_drop(struct store *store);
/* Opens INTERPRETERS_FOLDER, making it and the data folder if need be. */
int store_open_interpreters(const char *data_dir, struct error *err);

/* Blocks until no other command is changing the store, and keeps it so until store_drop. */
int store_lock(const struct store *store, struct error *err);

int store_read_record(const struct store *store, const char *file, struct record *out,
                      struct error *err);
/* These two block on the disk. */
int store_write_record(const struct store *store, const struct record *record, struct error *err);
int store_delete_record(const struct store *store, const char *name, struct error *err);

/* Makes ID/content on that shelf. Returns the id, or NULL. */
char *store_make_folder(const struct store *store, enum shelf shelf, struct error *err);
bool store_has(const struct store *store, enum shelf shelf, const char *path);

/* Moves it to the drafts, to be deleted. Returns -1 with errno. */
int store_discard(const struct store *store, enum shelf shelf, const char *name);
/*
 * Does so with whatever is on that shelf and not in the list, and returns how many. Nothing
 * moves while another command may be running something from the store: that is EBUSY.
 */
int store_discard_unlisted(const struct store *store, enum shelf shelf, struct span kept,
                           struct error *err);

uint64_t store_free_bytes(const struct store *store);
/* Fails with ENOSPC below either floor. */
int store_check_space(const struct store *store, struct error *err);
/* If a failure's likely cause is that the store is out of room, rewords it and returns true. */
bool store_explain_failure(const struct store *store, struct error *failure);
/* Whether an archive that has come to that size may go on: else EFBIG, or ENOSPC. */
int store_check_archive(const struct store *store, uint64_t size, unsigned max_mb,
                        struct error *err);
