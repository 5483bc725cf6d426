/*
 * Agent runs. Each takes a recipe through its steps, whoever is watching, and what comes of it is
 * kept on the disk. An init is a run with no task, which ends once its sandbox is ready.
 */
#pragma once

#include "agent/model/spec.h"
#include "agent/recipe.h"
#include "engine/box.h"

#define AGENT_MAX_TASK MIB
#define AGENT_MAX_COMMAND MIB
#define AGENT_NAME_ALPHABET "abcdefghijklmnopqrstuvwxyz0123456789._-"
#define AGENT_MAX_LOG (64 * MIB)
#define AGENT_MAX_PATCH (16 * MIB)
#define AGENT_MAX_FILES 100
#define AGENT_MAX_FILES_SIZE (256 * MIB)
/* Of the runs that have not ended, and of their requests together. */
#define AGENT_MAX_UNFINISHED 10000
#define AGENT_MAX_UNFINISHED_SIZE (512 * MIB)

struct agents;
struct agent_run;

struct agents_config {
    unsigned concurrency;
    unsigned keep; /* beyond so many runs, the oldest that have ended are deleted */
};

/* After the models. Runs that the last server left unfinished become interrupted. */
struct agents *agents_open(struct event_base *loop, const struct agents_config *config,
                           struct engine *engine, struct models *models);
/* Before the models, and after every watch. *agents may be NULL. */
void agents_drop(struct agents **agents);

/* Starts those that have a turn. Call it when a key's quotas have changed. */
void agents_start_queued(struct agents *agents);
/* For a server that is about to stop. Queued runs stay so, and the next server interrupts them. */
void agents_start_no_more(struct agents *agents);
/* The runs that have left the queue, and whose ends are not yet on the disk. */
unsigned agents_count_started(const struct agents *agents);

/* Whether a run of that shipped recipe would find it installed. */
bool agents_have_installed(const struct agents *agents, const char *name,
                           const struct recipe *recipe);

/* It owns its texts. Each may be NULL, but for the agent's name. */
struct agent_request {
    char *agent;
    struct recipe recipe;
    bool is_shipped; /* the recipe is Hutch's own, with its own source */
    char *source_upload;
    bool reinstalls;

    char *sandbox; /* an existing one; of `box`, only the variables then count */
    struct box_request box;
    char *image;
    bool is_operators; /* see struct change */
    bool keeps_sandbox;

    struct model_spec model; /* its tags are the run's */
    bool has_model;          /* apart from those */
    bool resumes;

    char *task; /* NULL for an init */
    char *project_upload;
    char *project_path;
    char *base_commit;
    char *setup;
    char *score;
    double timeout_s; /* zero for the recipe's, like the next */
    double score_timeout_s;
    size_t size; /* roughly the memory that it holds */
};

void agent_request_drop(struct agent_request *request);

/*
 * Takes over the request and returns 0, or returns 1 with the earlier run that it resumes. Fails
 * with EINVAL, ENOENT, EEXIST for a sandbox that another run is using, EBUSY, ENOSPC, OVER_QUOTA
 * or KEY_FORBIDS.
 */
int agents_submit(struct agents *agents, struct key *owner, struct agent_request *request,
                  struct agent_run **out, struct error *err);

/* Fails with ENOENT. The result is valid within the loop's turn, or while a watch shows it. */
int agents_find(const struct agents *agents, const struct key *key, struct span id,
                struct agent_run **out, struct error *err);

enum agent_state { AGENT_QUEUED, AGENT_RUNNING, AGENT_ENDED, AGENT_STATE_COUNT };

extern const char *const agent_state_names[AGENT_STATE_COUNT];

struct agent_filter {
    struct span batch; /* NULL data for any, like the next */
    struct span task_id;
    unsigned states; /* a bit for each that is wanted; zero for all */
    uint64_t after;  /* an earlier page's `next`, or zero */
    unsigned limit;
};

/* Writes {"runs": [...], "next": cursor or null}, the newest first. */
void agents_list(const struct agents *agents, const struct key *key,
                 const struct agent_filter *filter, struct buffer *out);

/* It ends shortly, with what the agent has done so far. Does nothing once it has ended. */
void agent_run_cancel(struct agent_run *run);
/* Fails with EBUSY unless it has ended. */
int agent_run_delete(struct agent_run *run, struct error *err);
void agents_cancel_all(struct agents *agents, const struct key *key);
/* Fails with ETXTBSY unless all of the key's have ended. */
int agents_delete_all(struct agents *agents, const struct key *key, struct error *err);

struct agent_facts {
    enum agent_state state; /* it has ended only once all of it is on the disk */
    bool is_stored;         /* a restart would find it */
    bool is_refused;        /* after all, since it could not be stored */
    uint64_t model_calls;
    unsigned revision; /* changes when a step begins or ends */
};

struct agent_facts agent_run_facts(const struct agent_run *run);
/* As the API lists it. */
void agent_run_write_summary(const struct agent_run *run, struct buffer *out);
/* An object with that `summary`, and the API's `steps`, `files` and `refused_hosts`. */
int agent_run_read_record(const struct agent_run *run, struct buffer *out, struct error *err);

#define AGENT_TASK_PART "task"
#define AGENT_LOG_PART "log"
#define AGENT_PATCH_PART "patch"
#define AGENT_TRAJECTORY_PART "trajectory.jsonl"
/* With its place among the record's files. */
#define AGENT_FILE_PART "file-%zu"

/* For reading. Returns -1 if the run has no such part, or not yet. */
int agent_run_open_part(const struct agent_run *run, const char *part);

/* Zeroed is no watch. */
struct agent_watch {
    LIST_ENTRY(agent_watch) entry;
    struct agent_run *run; /* NULL once it has been deleted */
    /* From the loop, or from within the deletion. It may drop this watch, and no other. */
    void (*changed)(void *context);
    void *context;
};

void agent_run_watch(struct agent_run *run, struct agent_watch *watch);
void agent_watch_drop(struct agent_watch *watch);
