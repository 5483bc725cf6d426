/* Sandboxes' disks: folders of the store that last while someone holds them, under a size limit. */
#pragma once

#include <sys/queue.h>

#include "engine/store.h"
#include "isolation/isolation.h"

struct disk;
struct disks;
struct guest_host;

/* `discarded` is called, from the loop, once there are disks among the drafts to be deleted. */
struct disks *disks_new(struct event_base *loop, const struct store *store,
                        const struct isolation_traits *traits, void (*discarded)(void *context),
                        void *context);
/* From now on, letting go of a disk leaves it where it is. */
void disks_keep_all(struct disks *disks);
/* Let go of every disk first. *disks may be NULL. */
void disks_drop(struct disks **disks);
/* For a server that has taken hold of all the disks it knows: discards the others. */
void disks_discard_unheld(struct disks *disks);
/* Whether any has been discarded and not yet reported. */
bool disks_have_news(const struct disks *disks);

/* An empty one, held. NULL if the store has no room. */
struct disk *disk_create(struct disks *disks, struct error *err);
/* One that is in the store already, or is held by someone else. */
struct disk *disk_hold(struct disks *disks, const char *id);
/* The last to let go discards it. *disk may be NULL. */
void disk_release(struct disk **disk);
const char *disk_id(const struct disk *disk);
/* Within the store. */
const char *disk_path(const struct disk *disk);

/*
 * Keeps a disk under its limit where the file system does not. A walk is dear, so it happens only
 * when the store has lost as much space as this disk had to spare, or on request.
 */
struct disk_meter {
    /* Set by the owner. Neither callback may stop any meter but its own. */
    const struct guest_host *host;
    struct disk *disk;
    uint64_t limit; /* in bytes */
    bool busy; /* its sandbox may be writing; such a one is ended when the store is nearly full */
    void (*measured)(void *context); /* after each walk, whether or not it worked; may be NULL */
    /* EDQUOT: it is growing past its limit. ENOSPC: the store is running out of room. */
    void (*exceeded)(void *context, const struct error *why);
    void *context;
    uint64_t used; /* as last measured; the owner may preset it */

    TAILQ_ENTRY(disk_meter) entry;
    struct disks *disks; /* NULL unless it has been started */
    struct event *report;
    uint64_t lost_at_walk;
    bool walk_wanted;
    bool began_over; /* its limit or the floor, and has not been walked since */
    bool was_too_deep;
};

void disk_meter_start(struct disk_meter *meter);
void disk_meter_walk_soon(struct disk_meter *meter);
/* Suits one that has not been started. */
void disk_meter_stop(struct disk_meter *meter);
