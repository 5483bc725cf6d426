/* What the files of this folder share. */
#pragma once

#include "engine/box.h"
#include "engine/directory.h"
#include "engine/disks.h"
#include "engine/ledger.h"
#include "engine/queue.h"

/* What a sandbox's files lie on. A snapshot is no more than this, with a name. */
struct foundation {
    char *environment;
    char *pinned;         /* that environment's record, as it was */
    struct disk **layers; /* of snapshots, lowest first; each is held */
    size_t layer_count;
};

struct snapshot {
    TAILQ_ENTRY(snapshot) entry;
    struct id id;
    struct key *owner;
    char *name; /* may be NULL */
    char *sandbox;
    uint64_t created_us;
    struct foundation foundation;
    bool is_whole; /* until then it only reserves its name */
};

/* All that is stored of a sandbox. Times are since 1970. */
struct box_terms {
    struct id id;
    struct key *owner;
    uint64_t created_us; /* no two are the same */
    uint64_t expires_us; /* zero while its clock is stopped, as after expiring */
    uint64_t stopped_us; /* when that last became what is wanted of it */
    struct lifetime lifetime;
    enum box_state wanted; /* running, paused or stopped */
    char *interruption; /* why its processes last ended unasked, or it would not start; or NULL */
    uint64_t interrupted_us;
    enum isolation_kind isolation; /* never ISOLATION_USUAL, which may change */
    struct foundation foundation;
    struct disk *disk; /* NULL until it first starts */
    uint64_t disk_bytes;
    char *snapshot; /* that it was made from, or NULL */
    char *folder;   /* NULL for the environment's */
    char tokens[BOX_TOKEN_COUNT][BOX_TOKEN_SIZE + 1];
    struct limits limits;
    struct network_policy *narrowed;
    struct buffer variables;
    struct buffer labels;
    struct buffer mounts;
};

enum box_phase {
    PHASE_DOWN,
    PHASE_AWAITING_TURN, /* and its supply */
    PHASE_PREPARING,
    PHASE_UP,
    PHASE_ENDING,
};

struct box {
    TAILQ_ENTRY(box) entry;
    struct boxes *boxes;
    struct box_terms terms;
    struct event *turn;  /* brings the box closer to what is wanted */
    struct event *watch; /* for its limits and expiry */
    LIST_HEAD(, box_task) tasks;
    LIST_HEAD(, box_visit) visits;
    const struct network_policy *granted; /* see struct box_request */
    bool is_new;                          /* its creation has not been acknowledged */
    bool restoring;                       /* it was running when the last server stopped */
    bool must_end;                        /* before it goes on as wanted */
    bool interrupted;                     /* and the terms' interruption says why */
    bool failed_to_start;                 /* which is that reason */
    bool stopped_unasked;
    double used_ms;
    unsigned recent_losses;
    double lost_ms;

    enum box_phase phase;
    struct supply *supply;
    struct guest *guest;
    struct gateway *gateway;
    bool network_is_stale;    /* the gateway has an older policy than the terms */
    bool network_is_changing; /* and has not yet reported on the new one */
    struct listing listing;
    struct buffer first_files; /* as frames, until they have been sent */
    struct file_task *first_files_check;
    bool lacks_first_files; /* so it is not stored: a crash must not leave it half made */
    bool first_files_failed;
    struct buffer variables; /* the environment's, then its own */
    struct service *service;
    struct commands *commands;
    struct sessions *sessions;
    struct contexts *contexts;

    bool paused;
    bool measuring; /* so a pause or an inspection is not complete */
    bool walking;   /* likewise, of its disk */
    double awaited_ms;
    struct sandbox_usage usage;
    struct cpu_sample {
        double at_ms;
        uint64_t cpu_us;
    } cpu_samples[2]; /* the older first, a second or more apart */
    double cpu_percent;
    double measured_ms;
    double walked_ms;
    bool ran_since_walk;
    struct disk_meter meter;

    struct box_copy *copy; /* the snapshot that is being taken */
};

struct boxes {
    struct queue *queue;
    struct keys *keys;
    struct environments *environments;
    struct disks *disks;
    struct event_base *loop;
    struct ledger *ledger;
    TAILQ_HEAD(box_list, box) all; /* the oldest first */
    TAILQ_HEAD(snapshot_list, snapshot) snapshots;
    unsigned count;
    unsigned snapshot_count;
    unsigned awaiting;
    unsigned preparing;
    unsigned restoring;
    size_t unread; /* see service_open */
    uint64_t last_created_us;
    struct spares *spares;
    LIST_HEAD(, box_sync) syncs; /* snapshots that are on their way to the disk */
    LIST_HEAD(, erasure) erasures;
};

struct box_task {
    LIST_ENTRY(box_task) entry;
    struct boxes *boxes;
    struct box *box;         /* while it waits for the box */
    enum box_state expected; /* or BOX_STATE_COUNT for any */
    struct box_task_events events;
    struct box_task **awaited_by; /* cleared if the task is dropped */
    struct ledger_wait *storing;
    struct error failure;
    struct buffer json;
    struct id created; /* the box to delete, should the task come to nothing */
    const struct key *creator;
};

/* boxes.c */

/* Unique among this server's sandboxes and snapshots. */
uint64_t boxes_stamp(struct boxes *boxes);
struct box *box_new(struct boxes *boxes, struct box_terms terms);
void box_issue_missing_tokens(struct box_terms *terms);
void box_store(const struct box *box);
void box_delete(struct box *box, const char *why);
enum box_state box_state_of(const struct box *box);

/* owners.c */

/* Fails with OVER_QUOTA unless the owner has room for one more such sandbox. */
int box_check_quotas(const struct box_terms *terms, struct error *err);
/* Adds it to its owner's tallies, or with a sign of -1 takes it off. */
void box_tally(const struct box_terms *terms, int sign);

/* erasures.c */

/* Deletes a record. Its foundation, and its disk if it has one, are held until that is stored. */
void boxes_erase(struct boxes *boxes, enum ledger_table table, const char *id,
                 const struct foundation *foundation, const struct disk *disk);
void erasures_drop(struct boxes *boxes);

/* tasks.c */

/* It waits for the box if there is one, and otherwise for task_finish. */
struct box_task *task_new(struct boxes *boxes, struct box *box, enum box_state expected,
                          struct box_task_events events);
/* Its json or failure is set. It reports once the ledger has caught up. */
void task_finish(struct box_task *task);
/* Finishes those that wait for the box: as it now is, or with the failure if there is one. */
void box_finish_tasks(struct box *box, const struct error *failure);

/* life.c */

void box_take_turn(int fd, short what, void *context);
void box_wake(struct box *box);
/* Ends everything that is under way in it, and lets go of its parts but for the guest. */
void box_close_parts(struct box *box, const char *why);
void box_set_phase(struct box *box, enum box_phase phase);
void box_note_interruption(struct box *box, const char *why);
/* Its processes must end, for a reason that nobody asked for. */
void box_interrupt(struct box *box, const char *why, bool start_again);

/* watch.c */

void box_on_watch(int fd, short what, void *context);
void box_arm_watch(struct box *box);
void box_start_meter(struct box *box);
void box_measure(struct box *box);
void box_renew(struct box *box);
void box_note_use(struct box *box);

/* foundation.c */

/* Of the environment as it is now. Fails with EINVAL. */
int foundation_pin(const struct boxes *boxes, const char *environment, struct foundation *out,
                   struct error *err);
struct foundation foundation_copy(const struct boxes *boxes, const struct foundation *foundation);
void foundation_add_layer(const struct boxes *boxes, struct foundation *foundation,
                          const char *disk);
void foundation_drop(struct foundation *foundation);
/* A held supply for it. The pin moves on to the environment's present state if its image is the
 * same. */
struct supply *foundation_supply(const struct boxes *boxes, enum isolation_kind isolation,
                                 struct foundation *foundation, struct error *err);

/* documents.c */

void box_write_record(struct buffer *out, const struct box_terms *terms);
void snapshot_write_record(struct buffer *out, const struct snapshot *snapshot);
/* Both leave *out for the caller to drop either way. */
int box_read_record(const struct boxes *boxes, struct span text, struct box_terms *out,
                    struct error *err);
int snapshot_read_record(const struct boxes *boxes, struct span text, struct snapshot *out,
                         struct error *err);
void box_terms_drop_network(struct box_terms *terms);
void box_terms_drop(struct box_terms *terms);
/* As the API shows them. */
void box_describe(struct buffer *out, const struct box *box);
void snapshot_describe(struct buffer *out, const struct snapshot *snapshot);

/* snapshots.c */

/* Once the box is paused or down. */
void box_copy_begin(struct box *box);
/* Does nothing if no snapshot is being taken. */
void box_copy_abandon(struct box *box, const char *why);
struct snapshot *snapshots_find(const struct boxes *boxes, const struct key *key, struct span id,
                                struct error *err);
void snapshots_add(struct boxes *boxes, struct snapshot *snapshot);
/* Waits for those that are on their way to the disk. */
void snapshots_finish(struct boxes *boxes);
void snapshot_free(struct snapshot *snapshot);

/* spares.c: empty sandboxes with new disks, ready for the kinds that have been asked for lately. */

struct spares *spares_new(struct event_base *loop);
void spares_drop(struct spares **spares);
/* NULL if none is ready. The caller must give the guest a listener at once. */
struct guest *spares_take(struct spares *spares, struct supply *supply, struct sandbox_shape shape);
/* Lets go of supplies that have been replaced, or not asked for in a while. */
void spares_tidy(struct spares *spares);
