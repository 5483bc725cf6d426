/* Sandboxes of one template and one shape, prepared ahead of demand and each handed out once. */
#pragma once

#include <sys/queue.h>

#include "engine/catalog.h"

struct pool;

struct pool_events {
    void (*ready)(void *context);
    /* out_of_memory: the shape is too small for the interpreter, which is not the host's fault. */
    void (*failed)(void *context, struct pool *pool, const char *why, bool out_of_memory);
    void *context;
};

struct pool {
    TAILQ_ENTRY(pool) entry;
    const struct guest_host *host;
    struct pool_events events;
    struct catalog_entry *source; /* NULL for empty sandboxes, in which init execs */
    struct sandbox_shape shape;
    bool as_root;
    enum { POOL_IN_MEMORY, POOL_ON_SCRATCH_DISK, POOL_ON_LASTING_DISK } storage;
    TAILQ_HEAD(, member) members; /* oldest first */
    unsigned size;
    unsigned ready_count;

    unsigned long uses;
    unsigned failures; /* since a sandbox last became ready */

    /* The supply's own notes. */
    unsigned demand;
    bool standing;

    double used_ms;
};

struct pool *pool_new(const struct guest_host *host, struct catalog_entry *source,
                      struct sandbox_shape shape, struct pool_events events);
/* Allowed within its `failed` event, but not within `ready`. */
void pool_free(struct pool *pool);

/* Starts preparing sandboxes until the pool holds that many, ready or not. */
void pool_grow(struct pool *pool, unsigned size, bool rehearse);
/* NULL if none is ready. The caller must give the guest a new listener at once. */
struct guest *pool_take(struct pool *pool);
