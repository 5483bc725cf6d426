/* What the job runner and the steps share. */
#pragma once

#include <stdatomic.h>

#include "engine/image.h"
#include "engine/jobs.h"
#include "engine/tools.h"

struct jobs {
    struct queue *queue;
    struct environments *environments;
    const struct engine_config *config;
    struct installer *installer;
    struct registry_logins *logins;
    TAILQ_HEAD(, job) line; /* the first is at work */
    struct event *turn;
    struct event *retry; /* of a tidying that failed */
    double retry_ms;
};

struct job {
    TAILQ_ENTRY(job) entry;
    struct jobs *jobs;
    struct change change;
    struct job_events events;
    struct job_outcome outcome;
    bool owned;
    bool finished;
    atomic_bool cancelled;

    size_t step;
    bool has_lock;
    struct record record; /* what the environment is to become */
    char *image_draft;
    char *package_draft;
    bool changed[LANGUAGE_COUNT];

    /* What the step is waiting for: a run, or a thread. */
    struct run *run;
    struct network_policy network;
    size_t out_passed;
    struct event *disk_watch;
    uint64_t least_free_bytes;
    struct work *work;
    int (*perform)(struct job *job, struct error *err);
    struct error work_error;
    bool waiting;
};

/* What a step's `begin` returns, if not an error. */
enum { STEP_DONE, STEP_WAITING };

struct step {
    int (*begin)(struct job *job, enum language language, struct error *err);
    /* After a wait; may be NULL. result is that of the step's run, or NULL if it waited for a
     * thread. */
    int (*end)(struct job *job, enum language language, const struct run_result *result,
               struct error *err);
    enum language language;
};

/* Has the step go on, on the loop's next turn. The context is the job. */
void job_resume(void *context);
/* The same, but the step fails. Only while it waits for a run. */
void job_interrupt(struct job *job, const struct error *why);

/* These two start what the step waits for, and return STEP_WAITING. */

/* Takes over the environment and the request. It may reach job->network. */
int job_run(struct job *job, struct environment *environment, struct run_request *request,
            struct error *err);
/* perform runs on a thread, while nothing else touches the job's record, drafts or change. */
int job_offload(struct job *job, int (*perform)(struct job *job, struct error *err),
                struct error *err);

/* Stops the run if it fills the disk, or adds more to it than install.disk_mb. */
void job_watch_disk(struct job *job, bool limit_growth);
/* What that calls, now and then. */
void job_check_disk(int fd, short what, void *context);
/* Lets the next run reach what installers may, and these "host:port" entries. */
int job_allow_hosts(struct job *job, struct span hosts, struct error *err);

/* Whether the change brings one. */
bool job_has_image(const struct job *job);

static inline const struct store *job_store(const struct job *job)
{
    return &job->jobs->environments->sources.store;
}

/* The steps, in order. A job that fails or is cancelled skips to the last. */
extern const struct step lock_step, plan_step;
extern const struct step stage_step, unpack_step, survey_step;
extern const struct step pip_step, npm_step, try_python_step, try_node_step;
extern const struct step commit_step, sweep_step;
