/*
 * Long-lived sandboxes. (`struct sandbox` is the isolation's.) A box's files and its record outlast
 * the server; its processes do not.
 */
#pragma once

#include "engine/engine.h"
#include "engine/session.h"

#define MAX_LABELS_SIZE (8 * KIB)
#define MAX_SNAPSHOTS 4096
#define MAX_SNAPSHOT_DEPTH 32

struct box;
struct boxes;
struct box_task;

enum box_state {
    BOX_RUNNING,
    BOX_PAUSED,
    BOX_STOPPED,
    BOX_STARTING,
    BOX_STOPPING,
    BOX_STATE_COUNT
};
enum on_expiry { EXPIRY_DELETE, EXPIRY_PAUSE, EXPIRY_STOP, EXPIRY_COUNT };

extern const char *const box_state_names[BOX_STATE_COUNT];
extern const char *const expiry_names[EXPIRY_COUNT];

struct lifetime {
    double ttl_s;  /* from creation, and again from each extension */
    double idle_s; /* zero for no such limit */
    enum on_expiry on_expiry;
    double stopped_ttl_s; /* it is deleted once it has been stopped so long; zero for never */
};

/* Each list holds NUL-terminated strings. */
struct box_request {
    struct run_request
        run; /* its environment, isolation, variables, files, limits and network count */
    struct lifetime lifetime;
    struct buffer labels; /* KEY=value */
    struct buffer mounts; /* see isolation/host_mount.h */
    char *folder;         /* where programs start, made if missing; NULL for the environment's */
    char *snapshot;       /* to start from, or NULL */
    char *layer;          /* a portable snapshot to lay over that or the environment, or NULL */
    const struct key *layer_owner;
    /* In place of the operator's network, until the server stops. Borrowed; NULL is the usual. */
    const struct network_policy *granted;
};

void box_request_drop(struct box_request *request);
/* Fails with KEY_FORBIDS. box_create checks this too. */
int box_request_check_rights(const struct box_request *request, const struct key *key,
                             struct error *err);

/*
 * A task ends once what it asked for has happened and is stored. `done` comes from the loop, with a
 * failure or else the JSON of the sandbox or snapshot, and the task is then gone.
 */
struct box_task_events {
    void (*done)(void *context, const struct error *failure, struct span json);
    void *context;
};

/* No event follows, but the work goes on; only a sandbox being created is given up. May be NULL. */
void box_task_drop(struct box_task **task);

/* Takes over the request's parts. These two return NULL on failure. */
struct box_task *box_create(struct boxes *boxes, struct key *owner, struct box_request *request,
                            struct box_task_events events, struct error *err);
struct box_task *box_snapshot(struct box *box, const char *name, struct box_task_events events,
                              struct error *err);
/*
 * The same, but only of its own files outside the system's folders, so that it suits any image.
 * Once it is whole, it replaces any snapshot of that name.
 */
struct box_task *box_snapshot_portable(struct box *box, const char *name,
                                       struct box_task_events events, struct error *err);

/* The id of the sandbox that the task creates. NULL for another kind of task, and for NULL. */
const char *box_task_creation(const struct box_task *task);

enum box_action { BOX_INSPECT, BOX_PAUSE, BOX_RESUME, BOX_STOP, BOX_RESTART, BOX_DELETE };

struct box_task *box_act(struct box *box, enum box_action action, struct box_task_events events);
struct lifetime box_lifetime(const struct box *box);
/* Its time to live starts again. */
struct box_task *box_extend(struct box *box, struct lifetime lifetime,
                            struct box_task_events events);

/* It does not expire until it is next resumed, restarted or extended. */
void box_stop_clock(struct box *box);
/* Takes over *narrowed, which is NULL for the operator's policy. Open connections must obey too. */
struct box_task *box_set_network(struct box *box, struct network_policy **narrowed,
                                 struct box_task_events events);

/* Whether the files of something deleted are kept until its deletion is stored. */
bool boxes_are_erasing(const struct boxes *boxes);

/*
 * To each look-up, what another key owns does not exist.
 *
 * Fails with ENOENT. The result is valid within the loop's turn, or while a visit shows it.
 */
int boxes_find(struct boxes *boxes, const struct key *key, struct span id, struct box **out,
               struct error *err);

/* The newest first; NULL begins and ends. Valid within the loop's turn. */
struct box *boxes_next(const struct boxes *boxes, const struct key *key, const struct box *box);
/* For the server's own chores, and for a caller that shows a sandbox's token in place of a key. */
struct box *boxes_next_of_any_key(const struct boxes *boxes, const struct box *box);
struct key *box_owner(const struct box *box);

/* Stops the key's sandboxes, and gives them tokens that nobody has. */
void boxes_shut_out(struct boxes *boxes, const struct key *key);
/* Its snapshots too. NULL, with ETXTBSY, while one of those is on its way to the disk. */
struct box_task *boxes_delete_all(struct boxes *boxes, const struct key *key,
                                  struct box_task_events events, struct error *err);

/* Borrowed from the sandbox. Times are since 1970, and its usage is as last measured. */
struct box_facts {
    enum box_state state;
    enum box_state wanted; /* running, paused or stopped */
    bool is_new;           /* its creation has not been acknowledged */
    const char *environment;
    uint64_t created_us;
    uint64_t expires_us; /* zero while its clock is stopped */
    struct span labels;
    const struct network_policy *narrowed; /* may be NULL */
    double cpu_percent;                    /* of one core, over the last few seconds */
    uint64_t memory_bytes;
    uint64_t disk_bytes;
};

struct box_facts box_facts_of(const struct box *box);
/* The label's value, borrowed likewise, or NULL. */
const char *box_label(const struct box *box, const char *name);

/* Secrets that can be handed to a client in place of the key. They last as long as the sandbox. */
enum box_token { TOKEN_FOR_WORK, TOKEN_FOR_PORTS, BOX_TOKEN_COUNT };
#define BOX_TOKEN_SIZE 40

const char *box_token(const struct box *box, enum box_token kind);

struct box_filter {
    struct span labels; /* that a sandbox must have, as in a request */
    unsigned states;    /* a bit for each that is wanted; zero for all */
    uint64_t after;     /* an earlier page's `next`, or zero */
    unsigned limit;
};

/* Writes {"sandboxes": [...], "next": cursor or null}, the newest first. */
void boxes_list(const struct boxes *boxes, const struct key *key, const struct box_filter *filter,
                struct buffer *out);

/* Writes {"snapshots": [...]}, the newest first. */
void snapshots_list(const struct boxes *boxes, const struct key *key, struct buffer *out);
bool snapshots_have(const struct boxes *boxes, const struct key *key, const char *id);
/* Sandboxes made from it keep their files. NULL, with ENOENT, if there is no such snapshot. */
struct box_task *snapshot_delete(struct boxes *boxes, const struct key *key, struct span id,
                                 struct box_task_events events, struct error *err);

/* While a sandbox has visits it is in use, and so not idle. Zeroed is no visit. */
struct box_visit {
    LIST_ENTRY(box_visit) entry;
    struct box *box; /* NULL once the processes that it came for are gone */
    bool is_passive; /* it does not keep the sandbox from being idle */
    /* Just before they go, and not from the loop, so it may only let go of things. May be NULL. */
    void (*ending)(void *context);
    void *context;
};

/* Only after this may its parts be used. Fails with EHOSTDOWN, or EBUSY if that will soon pass. */
int box_enter(struct box *box, struct box_visit *visit, struct error *err);
void box_leave(struct box_visit *visit);

const char *box_id(const struct box *box);
const struct limits *box_limits(const struct box *box);
/* In bytes, for a command or a cell that names none. */
size_t box_output_limit(const struct box *box);
const struct offer *box_isolation(const struct box *box);
struct guest *box_guest(const struct box *box);
struct service *box_service(const struct box *box);
struct commands *box_commands(const struct box *box);
struct sessions *box_sessions(const struct box *box);
struct contexts *box_contexts(const struct box *box);
/* Hands over the connections that were refused since the last call. box may be NULL. */
struct refused_hosts box_take_refused(struct box *box);

/* For the engine. */

struct queue;
/* Opens the records, so it comes before privileges are shed. Starts those that were running. */
int boxes_open(struct queue *queue, struct keys *keys, const char *data_path, struct boxes **out,
               struct error *err);
/* Drop every task and visit first. *boxes may be NULL. */
void boxes_drop(struct boxes **boxes);
/* Bytes of input that are kept for processes which have yet to read them. */
size_t boxes_unread(const struct boxes *boxes);
/* Something about the supplies may have changed. */
void boxes_stir(struct boxes *boxes);
/* Whether some that were running when the last server stopped have yet to start. */
bool boxes_are_restoring(const struct boxes *boxes);
/* Adds the records of the environments that sandboxes and snapshots were made on. */
void boxes_list_environments(const struct boxes *boxes, struct buffer *records);
