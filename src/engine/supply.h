/*
 * Keeps one environment's runs supplied with one isolation's sandboxes: owns its realm, templates
 * and pools, and knows when they are failing.
 */
#pragma once

#include "base/metrics.h"
#include "engine/isolations.h"
#include "engine/pool.h"

struct supply;

/* None of these may close a supply. */
struct supply_events {
    /* A waiting run might now be served. Must not call back into the supply at once. */
    void (*changed)(void *context);
    void (*failed)(void *context, const struct pool *pool, const char *why, bool out_of_memory);
    /* It will never work; its fault says why. */
    void (*broken)(void *context, struct supply *supply);
    void *context;
};

/* Where a run in an image keeps what it writes. */
enum image_scratch { SCRATCH_AUTO, SCRATCH_MEMORY, SCRATCH_DISK };

/* What all supplies have in common. */
struct supply_terms {
    struct event_base *loop;
    struct isolations isolations;
    struct supply_events events;
    struct disks *disks;
    struct metrics counters; /* of the whole engine */
    enum image_scratch image_scratch;
    struct limits usual_limits;
    unsigned pool_size;             /* zero makes every supply bare */
    struct isolation_traits traits; /* as the latest supply that can keep disks found them */
};

enum supply_style {
    SUPPLY_BARE,      /* keeps no templates and prepares nothing ahead */
    SUPPLY_ON_DEMAND, /* starts a template when a run first wants it */
    SUPPLY_STANDING,  /* starts the usual templates at once */
};

struct supply {
    TAILQ_ENTRY(supply) entry;
    struct supply_terms *terms;
    struct offer *offer;
    struct environment environment;
    enum supply_style style;
    struct guest_host host;
    unsigned holders;
    double used_ms;
    bool retired; /* serves only those who hold it already */

    struct catalog catalog;
    TAILQ_HEAD(, pool) pools;
    struct event *refill;
    double refill_due_ms;
    struct event *tidy;
    bool running;
    bool broken;
    bool presumed_healthy; /* it replaces one that was, and has had no news of its own yet */
    bool working;          /* the last sandbox to be prepared turned out well */
    bool failing;          /* or else it did not */
    struct error fault;    /* why it is not healthy */
    double starved_ms;     /* when a run last had to wait for a sandbox */
};

/* Takes over the environment either way. */
struct supply *supply_open(struct supply_terms *terms, struct offer *offer,
                           struct environment *environment, enum supply_style style,
                           struct error *err);
/* Drop the guests that came from it first. */
void supply_close(struct supply *supply);

void supply_hold(struct supply *supply);
/* Sets *supply, which may be NULL, to NULL. */
void supply_release(struct supply **supply);
/* Stops its templates and pools. Sandboxes that it has handed out go on. */
void supply_retire(struct supply *supply);

/* The pool for a run, valid until the next call; NULL while its template is starting. */
struct pool *supply_pool_for(struct supply *supply, const struct run_request *request,
                             const unsigned scores[CATALOG_SIZE]);
/* Prepares a sandbox for each unit of the pools' demand, and clears it. */
void supply_meet_demand(struct supply *supply);
/* Tops the pools up after a delay, so that the work does not compete with a reply. */
void supply_refill_within(struct supply *supply, double ms);

bool supply_is_healthy(const struct supply *supply);
/* Adds an element to a JSON array for each. */
void supply_describe_pools(const struct supply *supply, struct buffer *out);

struct sandbox_shape shape_of_limits(const struct limits *limits, enum language language);
