/* Runs that wait, and the matching of them with sandboxes. */
#pragma once

#include "engine/activity.h"
#include "engine/directory.h"
#include "engine/engine.h"
#include "engine/environments.h"
#include "engine/lanes.h"

struct queue_events {
    /* The runs of such an environment wait for it. */
    bool (*is_being_prepared)(void *context, const char *environment);
    /* Something about the supplies may have changed. It is safe to close one from here. */
    void (*stirred)(void *context);
    void *context;
};

struct queue {
    /* Set by the owner. */
    const struct engine_config *config;
    struct environments *environments;
    struct directory *directory;
    struct queue_events events;

    struct egress *egress;
    struct event *dispatch;
    TAILQ_HEAD(, run) waiting; /* jobs' first, and then the oldest */
    struct lanes lanes;
    unsigned queued;
    unsigned running;
    struct activity activity;
};

/* Makes the supplies report to this queue. */
void queue_init(struct queue *queue);
void queue_drop(struct queue *queue);
/* Has the queue, which is the context, look at its runs again shortly. */
void queue_wake(void *context);

/* See engine_submit. */
int queue_submit(struct queue *queue, struct key *owner, struct run_request *request,
                 struct run_events events, struct run **out, struct error *err);
/* Takes over the hold on the supply too. The run goes first, and counts toward no limit. */
struct run *queue_submit_for_job(struct queue *queue, struct supply *supply,
                                 struct run_request *request, struct run_events events);
