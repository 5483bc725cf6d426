/*
 * Changes to the environments, made one at a time. A job works on drafts, in sandboxes, and nothing
 * that anyone else can see changes until its record is renamed into place.
 */
#pragma once

#include "engine/change.h"
#include "engine/queue.h"

#define MAX_WAITING_JOBS 64

struct job;
struct jobs;

/* Reads the operator's index and registry settings, so it comes before privileges are shed. */
struct jobs *jobs_open(struct queue *queue);
/* Drop every job first. What one leaves half done, the next engine's first job deletes. */
void jobs_drop(struct jobs **jobs);

/* Adds the host's folders that jobs may be shown, each NUL-terminated. */
void jobs_list_host_paths(const struct jobs *jobs, struct buffer *paths);
const struct installer *jobs_installer(const struct jobs *jobs);
/* Whether a job from the configuration file has yet to finish with that environment. */
bool jobs_are_declaring(const struct jobs *jobs, const char *name);
bool jobs_are_idle(const struct jobs *jobs);
/* Has what nothing needs any more deleted, in due course. */
void jobs_tidy(struct jobs *jobs);

struct job_events {
    void (*progress)(void *context); /* the outcome's progress has grown; may be NULL */
    void (*done)(void *context);
    void *context;
};

struct job_outcome {
    struct buffer progress;
    /* Zero on success, EIO if the work failed, and otherwise what was wrong with the change. */
    struct error error;
    struct buffer result; /* a JSON object */
};

/* Takes over the change. With no `out`, the job looks after itself and its outcome is logged. */
int jobs_submit(struct jobs *jobs, struct change *change, struct job_events events,
                struct job **out, struct error *err);
const struct job_outcome *job_outcome_of(const struct job *job);
/* Cancels the job unless it is too late. Allowed within its events. *job may be NULL. */
void job_drop(struct job **job);
