/* Keeps runs supplied with sandboxes: owns the templates and pools, and knows when they are
 * failing. */
#pragma once

#include "engine/pool.h"

struct supply_events {
    /* A waiting run might now be served. Must not call back into the supply at once. */
    void (*changed)(void *context);
    void (*failed)(void *context, const struct pool *pool, const char *why, bool out_of_memory);
    void *context;
};

struct supply {
    /* Set by the owner. */
    const struct guest_host *host;
    struct supply_events events;
    struct limits usual_limits;
    unsigned pool_size; /* zero keeps no templates and prepares nothing ahead */

    struct catalog catalog;
    TAILQ_HEAD(, pool) pools;
    struct event *refill;
    double refill_due_ms;
    struct event *tidy;
    bool running;
    bool working;        /* the last sandbox to be prepared turned out well */
    struct buffer fault; /* or else, why not */
    double starved_ms;   /* when a run last had to wait for a sandbox */
};

void supply_init(struct supply *supply, const struct environment *environment);
void supply_drop(struct supply *supply);

/* As the isolation comes up and goes down. */
void supply_start(struct supply *supply);
void supply_stop(struct supply *supply);

/* The pool that should serve a run, valid until the next call; NULL while its template is starting.
 */
struct pool *supply_pool_for(struct supply *supply, const struct run_request *request,
                             const unsigned scores[CATALOG_SIZE]);
/* Prepares a sandbox for each unit of the pools' demand, and clears it. */
void supply_meet_demand(struct supply *supply);
/* Tops the pools up after a delay, so that the work does not compete with a reply. */
void supply_refill_within(struct supply *supply, double ms);

bool supply_is_healthy(const struct supply *supply);
