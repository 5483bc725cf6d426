/* Runs code. The CLI, the native API and every dialect come here. Single-threaded, on one event
 * loop. */
#pragma once

#include "engine/id.h"
#include "engine/keys.h"
#include "engine/supply.h"
#include "engine/toolchain.h"
#include "net/dial.h"

struct directory;
struct jobs;
struct engine;
struct run;

struct engine_config {
    const char *programs;
    const char *interpreters[LANGUAGE_COUNT]; /* NULL picks the usual one */
    const char *data_dir;                     /* may be NULL */
    struct id node_name;                      /* empty follows from the host and data_dir */
    const char *socket;                       /* in that, for engine_drop to remove; may be NULL */
    const char *setup_dir;                    /* where `hutch setup` installs; may be NULL */
    enum isolation_kind isolation;            /* for a request that names none */
    const char *allowed_isolations; /* with commas between; NULL allows all that are set up */
    struct toolchains toolchains;   /* borrowed */
    const char *keys;               /* that section of the settings, as JSON; may be NULL */
    enum store_use store_use;
    enum image_scratch image_scratch;
    const char *ca_file;                  /* that guests trust besides the system's; may be NULL */
    const struct network_policy *network; /* NULL means off */
    struct upstream_config upstream;
    enum cgroup_policy cgroups;
    double cpus;
    unsigned template_memory_mb;
    struct limits limits;
    struct limits ceilings;
    unsigned pool_size; /* zero starts every interpreter afresh, which suits a single run */
    unsigned concurrency;
    unsigned queue_size;
    double queue_timeout_s;
    struct {
        const struct network_policy *network;
        double timeout_s;
        unsigned memory_mb;
        unsigned disk_mb;
    } install;
    struct {
        struct limits limits;
        struct limits ceilings;
        double ttl_s;
        double max_ttl_s;
        unsigned max_count;
        const char *mounts; /* with commas between; see isolation/host_mount.h */
        bool quiet;         /* their interruptions are not logged, since the caller prints them */
    } sandboxes;
};

struct engine_events {
    void (*healthy)(void *context);                         /* the first time only; may be NULL */
    void (*broken)(void *context, const struct error *why); /* for good; may be NULL */
    void *context;
};

int engine_open(struct event_base *loop, const struct engine_config *config,
                struct engine_events events, struct engine **out, struct error *err);
/* Release every run first. Returns once nothing is left on the host. *engine may be NULL. */
void engine_drop(struct engine **engine);

/* From now on its status is unhealthy, though it works as before. */
void engine_announce_stop(struct engine *engine);

/* A key's quotas have changed, so runs that wait may now have a turn. */
void engine_review_queue(struct engine *engine);

/* Gives up the privileges that the calling process needed only to open the engine. */
int engine_shed_privileges(struct error *err);

struct run_events {

    void (*started)(void *context); /* may be NULL; `done` may come in its place */
    void (*output)(void *context);  /* the result's out or err has grown; may be NULL */
    void (*done)(void *context);
    void *context;
};

/*
 * Takes over the request. The events come from the event loop, never from within this call.
 * Fails with EINVAL for a request that this engine cannot serve, OVER_QUOTA, and EBUSY when the
 * queue is full.
 */
int engine_submit(struct engine *engine, struct key *owner, struct run_request *request,
                  struct run_events events, struct run **out, struct error *err);
/* The same for the operator, but the guest is root on the host's system, with a writable layer in
 * memory. */
int engine_submit_as_root(struct engine *engine, struct run_request *request,
                          struct run_events events, struct run **out, struct error *err);
/* NULL until the run has its sandbox. */
const char *run_id_of(const struct run *run);
/* Complete once `done` has been called. */
const struct run_result *run_result_of(const struct run *run);
/* The name of its status, or "cancelled" if it has not ended. */
const char *run_outcome_of(const struct run *run);
/* Cancels the run if it has not ended. Allowed within `done`. *run may be NULL. */
void run_drop(struct run **run);

struct keys *engine_keys(const struct engine *engine);
/* For what the engine's own process asks of it. */
struct key *engine_default_key(const struct engine *engine);
struct directory *engine_directory(struct engine *engine);
struct boxes *engine_boxes(const struct engine *engine);

/* For an engine that is about to be dropped: starts deleting what its runs left on the disk. */
void engine_tidy(struct engine *engine);

/* For changes to the environments: see jobs.h and upload.h. */
struct jobs *engine_jobs(const struct engine *engine);
const struct store *engine_store(const struct engine *engine);
/* Writes the API's object for that environment, or for all if name is NULL. Fails with ENOENT. */
int engine_describe_environments(const struct engine *engine, const char *name, struct buffer *out,
                                 struct error *err);
/* The name of an environment that was made from that image, or else is called so; or NULL. */
const char *engine_environment_of_image(const struct engine *engine, const char *image);
/* The fingerprint of the declaration that it was last made from, or NULL. */
const char *engine_declaration_of(const struct engine *engine, const char *name);

struct engine_status {
    bool healthy;
    const char *fault; /* why not */
    const struct isolations *isolations;
    const char *isolation;                 /* the usual one */
    const struct isolation_traits *traits; /* likewise */
    const struct engine_config *config;
    const struct environment *environment; /* the default; NULL only if it cannot be started */
    const struct catalog *catalog;         /* likewise */
    unsigned running;
    unsigned queued;
    bool draining; /* connections of runs that have ended still deliver their last bytes */
};

struct engine_status engine_status_of(const struct engine *engine);
/* What it has counted since it opened; and, for a server's engine, its gauges as they are now. */
const struct metrics *engine_metrics(const struct engine *engine);
void engine_measure(const struct engine *engine, struct metrics *out);
/* These write the API's objects of recent runs (every key's, for an admin) and of pools. */
void engine_describe_activity(struct engine *engine, struct key *key, struct buffer *out);
void engine_describe_pools(const struct engine *engine, struct buffer *out);
