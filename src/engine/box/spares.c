#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/box/parts.h"

#define MAX_KINDS 8
#define IDLE_TIMEOUT_MS 300e3
/* After the new sandbox's first command, with which the work would compete. */
#define REFILL_DELAY_MS 15

struct spares {
    struct kind {
        struct supply *supply; /* held; NULL if the place is free */
        struct pool *pool;
    } kinds[MAX_KINDS];
    struct event *refill;
};

static void empty(struct kind *kind)
{
    if (kind->pool)
        pool_free(kind->pool);
    kind->pool = NULL;
    supply_release(&kind->supply);
}

/* Nobody waits for a spare. A failure shows again when a sandbox is made for a request. */
static void on_ready(UNUSED void *context)
{
}

static void on_failed(UNUSED void *context, UNUSED struct pool *pool, const char *why,
                      UNUSED bool out_of_memory)
{
    log_warning("cannot prepare a spare long-lived sandbox: %s", why);
}

static void on_refill(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct spares *spares = context;
    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++)
        if (kind->supply && kind->supply->running)
            pool_grow(kind->pool, kind->pool->uses > 0 ? kind->supply->terms->pool_size : 1, false);
}

struct spares *spares_new(struct event_base *loop)
{
    struct spares *spares = NEW(struct spares);
    spares->refill = evtimer_new(loop, on_refill, spares);
    return spares;
}

void spares_drop(struct spares **spares)
{
    for (size_t i = 0; i < MAX_KINDS; i++)
        empty(&(*spares)->kinds[i]);
    event_free((*spares)->refill);
    free(*spares);
    *spares = NULL;
}

static struct kind *find_kind(struct spares *spares, struct supply *supply,
                              struct sandbox_shape shape)
{
    struct kind *stalest = spares->kinds;
    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++) {
        if (kind->supply == supply && memcmp(&kind->pool->shape, &shape, sizeof shape) == 0)
            return kind;
        if (stalest->supply && (!kind->supply || kind->pool->used_ms < stalest->pool->used_ms))
            stalest = kind;
    }
    empty(stalest);
    supply_hold(stalest->supply = supply);
    stalest->pool = pool_new(&supply->host, NULL, shape,
                             (struct pool_events){.ready = on_ready, .failed = on_failed});
    stalest->pool->as_root = true;
    stalest->pool->storage = POOL_ON_LASTING_DISK;
    return stalest;
}

struct guest *spares_take(struct spares *spares, struct supply *supply, struct sandbox_shape shape)
{
    if (supply->retired)
        return NULL;
    struct pool *pool = find_kind(spares, supply, shape)->pool;
    pool->used_ms = clock_ms();
    if (!evtimer_pending(spares->refill, NULL))
        timer_arm(spares->refill, REFILL_DELAY_MS);
    return pool_take(pool);
}

void spares_tidy(struct spares *spares)
{
    for (struct kind *kind = spares->kinds; kind < spares->kinds + MAX_KINDS; kind++)
        if (kind->supply && (kind->supply->retired || kind->supply->broken ||
                             clock_ms() - kind->pool->used_ms > IDLE_TIMEOUT_MS))
            empty(kind);
}
