#include "engine/disks.h"

#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/guest.h"

#define WATCH_INTERVAL_US 100000
#define MAX_WALKS 2
/* By then the sandbox is dead, and one sweep serves many disks. */
#define SWEEP_DELAY_MS 500

struct disk {
    LIST_ENTRY(disk) entry;
    struct disks *disks;
    unsigned holders;
    char id[FOLDER_ID_SIZE + 1];
    char path[64];
};

struct disks {
    struct event_base *loop;
    const struct store *store;
    const struct isolation_traits *traits;
    LIST_HEAD(, disk) held;
    bool keeps_all;
    struct event *sweep;
    void (*discarded)(void *context);
    void *context;

    TAILQ_HEAD(, disk_meter) meters; /* the longest since its last walk first */
    struct event *watch;
    unsigned walks;
    uint64_t free_bytes;
    uint64_t lost_bytes; /* the sum of every fall in the free space */
    uint64_t lost_at_alarm;
};

struct disk *disk_hold(struct disks *disks, const char *id)
{
    struct disk *disk = LIST_FIRST(&disks->held);
    while (disk && strcmp(disk->id, id) != 0)
        disk = LIST_NEXT(disk, entry);
    if (!disk) {
        disk = NEW(struct disk);
        disk->disks = disks;
        (void)snprintf(disk->id, sizeof disk->id, "%s", id);
        (void)snprintf(disk->path, sizeof disk->path, "%s/%s/" DRAFT_CONTENT,
                       shelf_names[SHELF_DISKS], disk->id);
        LIST_INSERT_HEAD(&disks->held, disk, entry);
    }
    disk->holders++;
    return disk;
}

struct disk *disk_create(struct disks *disks, struct error *err)
{
    AUTO(string_drop)
    char *id = store_check_space(disks->store, err) < 0
                   ? NULL
                   : store_make_folder(disks->store, SHELF_DISKS, err);
    return id ? disk_hold(disks, id) : NULL;
}

void disk_release(struct disk **disk)
{
    struct disk *released = *disk;
    *disk = NULL;
    if (!released || --released->holders > 0)
        return;
    struct disks *disks = released->disks;
    if (!disks->keeps_all && store_discard(disks->store, SHELF_DISKS, released->id) == 0 &&
        !evtimer_pending(disks->sweep, NULL))
        timer_arm(disks->sweep, SWEEP_DELAY_MS);
    LIST_REMOVE(released, entry);
    free(released);
}

const char *disk_id(const struct disk *disk)
{
    return disk->id;
}

const char *disk_path(const struct disk *disk)
{
    return disk->path;
}

void disks_discard_unheld(struct disks *disks)
{
    AUTO(buffer_drop) struct buffer ids = {0};
    for (const struct disk *disk = LIST_FIRST(&disks->held); disk; disk = LIST_NEXT(disk, entry))
        buffer_add_entry(&ids, disk->id);
    (void)store_discard_unlisted(disks->store, SHELF_DISKS, buffer_span(&ids), &(struct error){0});
}

/* Not as a timeout, which would put the next one off by a whole interval each time. */
static void watch_now(struct disks *disks)
{
    event_active(disks->watch, 0, 0);
}

static void end_walk(struct disk_meter *meter)
{
    if (!meter->report)
        return;
    AUTO(fd_drop) int fd = event_get_fd(meter->report);
    event_free(meter->report);
    meter->report = NULL;
    meter->disks->walks--;
    watch_now(meter->disks);
}

/*
 * A walk counts small files for more than a quota does, so a disk that its quota has merely filled
 * must not be taken for one that has passed it. Disks older than the quotas still need the walk.
 */
static uint64_t ceiling_of(const struct disk_meter *meter)
{
    return meter->limit + (meter->disks->traits->has_disk_quotas ? meter->limit / 4 + 2 * MIB : 0);
}

/* A disk that is over its limit may still be used to delete from. */
static void on_report(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct disk_meter *meter = context;
    struct disk_usage usage;
    struct error why = {0};
    uint64_t ceiling = ceiling_of(meter);
    if (read(fd, &usage, sizeof usage) == sizeof usage) {
        /* It went on writing between the walk that found it out and its end. */
        if (meter->began_over)
            meter->used = usage.bytes;
        meter->began_over = false;
        bool grew = usage.bytes > meter->used + MIB;
        if (usage.too_deep && !meter->was_too_deep)
            (void)error_set(&why, EDQUOT, "its folders are nested too deeply to be measured");
        else if (usage.bytes > ceiling && (grew || meter->used <= ceiling))
            (void)error_set(&why, EDQUOT, "its files passed limits.disk_mb, which is %llu",
                            (unsigned long long)(meter->limit / MIB));
        else if (grew && store_check_space(meter->disks->store, &why) == 0)
            why.code = 0;
        meter->was_too_deep = usage.too_deep;
        /* Otherwise it could creep up unnoticed, a little at a time. */
        if (grew || usage.bytes < meter->used || meter->used <= ceiling)
            meter->used = usage.bytes;
    }
    end_walk(meter);
    if (why.code != 0)
        meter->exceeded(meter->context, &why);
    else if (meter->measured)
        meter->measured(meter->context);
}

static void begin_walk(struct disk_meter *meter)
{
    struct disks *disks = meter->disks;
    int report =
        meter->host->class->disk_measure(meter->host->realm, meter->disk->path, &(struct error){0});
    if (report < 0)
        return;
    meter->walk_wanted = false;
    meter->lost_at_walk = disks->lost_bytes;
    meter->report = event_new(disks->loop, report, EV_READ, on_report, meter);
    (void)event_add(meter->report, NULL);
    disks->walks++;
    TAILQ_REMOVE(&disks->meters, meter, entry);
    TAILQ_INSERT_TAIL(&disks->meters, meter, entry);
}

static void on_watch(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct disks *disks = context;
    uint64_t left = store_free_bytes(disks->store);
    disks->lost_bytes += left < disks->free_bytes ? disks->free_bytes - left : 0;
    disks->free_bytes = left;
    /* Less than that is the ledger's own writing, or a guest's while it deletes. */
    bool alarm = left < FREE_SPACE_FLOOR && disks->lost_bytes - disks->lost_at_alarm >= MIB;
    if (alarm || left >= FREE_SPACE_FLOOR)
        disks->lost_at_alarm = disks->lost_bytes;
    for (struct disk_meter *next, *meter = TAILQ_FIRST(&disks->meters); meter; meter = next) {
        next = TAILQ_NEXT(meter, entry);
        uint64_t spare = meter->used + MIB < meter->limit ? meter->limit - meter->used : MIB;
        bool is_suspect = meter->busy && alarm;
        meter->walk_wanted |= is_suspect || disks->lost_bytes - meter->lost_at_walk >= spare;
        struct error why;
        /* No walk can see a file that is deleted but still open. */
        if (is_suspect && left < FREE_SPACE_FLOOR / 2 && store_check_space(disks->store, &why) < 0)
            meter->exceeded(meter->context, &why);
        else if (meter->walk_wanted && !meter->report && disks->walks < MAX_WALKS)
            begin_walk(meter);
    }
}

void disk_meter_start(struct disk_meter *meter)
{
    struct disks *disks = meter->disks = meter->disk->disks;
    if (TAILQ_EMPTY(&disks->meters)) {
        disks->free_bytes = store_free_bytes(disks->store);
        (void)event_add(disks->watch, &(struct timeval){.tv_usec = WATCH_INTERVAL_US});
    }
    meter->lost_at_walk = disks->lost_bytes;
    meter->began_over = meter->used > meter->limit || disks->free_bytes < FREE_SPACE_FLOOR;
    TAILQ_INSERT_TAIL(&disks->meters, meter, entry);
}

void disk_meter_walk_soon(struct disk_meter *meter)
{
    meter->walk_wanted = true;
    watch_now(meter->disks);
}

void disk_meter_stop(struct disk_meter *meter)
{
    struct disks *disks = meter->disks;
    if (!disks)
        return;
    end_walk(meter);
    TAILQ_REMOVE(&disks->meters, meter, entry);
    if (TAILQ_EMPTY(&disks->meters))
        (void)event_del(disks->watch);
    meter->disks = NULL;
}

static void on_sweep(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct disks *disks = context;
    disks->discarded(disks->context);
}

struct disks *disks_new(struct event_base *loop, const struct store *store,
                        const struct isolation_traits *traits, void (*discarded)(void *context),
                        void *context)
{
    struct disks *disks = NEW(struct disks);
    *disks = (struct disks){
        .loop = loop, .store = store, .traits = traits, .discarded = discarded, .context = context};
    TAILQ_INIT(&disks->meters);
    disks->sweep = evtimer_new(loop, on_sweep, disks);
    disks->watch = event_new(loop, -1, EV_PERSIST, on_watch, disks);
    return disks;
}

void disks_keep_all(struct disks *disks)
{
    disks->keeps_all = true;
}

bool disks_have_news(const struct disks *disks)
{
    return evtimer_pending(disks->sweep, NULL);
}

void disks_drop(struct disks **disks)
{
    if (!*disks)
        return;
    event_free((*disks)->sweep);
    event_free((*disks)->watch);
    free(*disks);
    *disks = NULL;
}
