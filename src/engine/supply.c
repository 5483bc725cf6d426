#include "engine/supply.h"

#include <event2/event.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/timer.h"
#include "engine/launch.h"

#define MAX_POOLS 24
#define MAX_FORK_FAILURES 2
#define POOL_IDLE_TIMEOUT_MS 60e3
#define TIDY_INTERVAL_S 5
#define RETRY_AFTER_FAILURE_MS 500
/* Rehearsing shortens a run but costs more than it saves, so it stops while runs are queueing. */
#define CALM_AFTER_MS 200

static struct sandbox_shape shape_of(const struct limits *limits, enum language language)
{
    return (struct sandbox_shape){
        .memory_mb = (uint32_t)limits->value[LIMIT_MEMORY_MB],
        .processes = (uint32_t)limits->value[LIMIT_PROCESSES] + languages[language].own_threads,
        .disk_mb = (uint32_t)limits->value[LIMIT_DISK_MB],
        .open_files = (uint32_t)limits->value[LIMIT_OPEN_FILES],
    };
}

static void remove_pool(struct supply *supply, struct pool *pool)
{
    TAILQ_REMOVE(&supply->pools, pool, entry);
    pool_free(pool);
}

static void on_ready(void *context)
{
    struct supply *supply = context;
    if (supply->fault.size > 0)
        log_info("sandboxes can be prepared again");
    supply->working = true;
    buffer_drop(&supply->fault);
    supply->events.changed(supply->events.context);
}

static void on_failed(void *context, struct pool *pool, const char *why, bool out_of_memory)
{
    struct supply *supply = context;
    if (!out_of_memory || pool->standing) {
        if (supply->fault.size == 0 && supply->pool_size > 0)
            log_error("cannot prepare a sandbox: %s", why);
        supply->working = false;
        buffer_truncate(&supply->fault, 0);
        buffer_add_text(&supply->fault, why);
    }
    supply_refill_within(supply, RETRY_AFTER_FAILURE_MS);
    supply->events.failed(supply->events.context, pool, why, out_of_memory);
    /* A fork is only an optimisation. This frees the pool. */
    if (pool->source && !out_of_memory && pool->failures >= MAX_FORK_FAILURES)
        catalog_give_up(pool->source, why);
}

static struct pool *find_pool(struct supply *supply, struct catalog_entry *source,
                              struct sandbox_shape shape)
{
    struct pool *stalest = NULL;
    size_t count = 0;
    for (struct pool *pool = TAILQ_FIRST(&supply->pools); pool;
         pool = TAILQ_NEXT(pool, entry), count++) {
        if (pool->source == source && memcmp(&pool->shape, &shape, sizeof shape) == 0)
            return pool;
        if (!pool->standing && pool->demand == 0 && (!stalest || pool->used_ms < stalest->used_ms))
            stalest = pool;
    }
    if (count >= MAX_POOLS && stalest)
        remove_pool(supply, stalest);
    struct pool *pool =
        pool_new(supply->host, source, shape,
                 (struct pool_events){.ready = on_ready, .failed = on_failed, .context = supply});
    TAILQ_INSERT_TAIL(&supply->pools, pool, entry);
    return pool;
}

static void add_standing_pool(struct supply *supply, struct catalog_entry *source,
                              enum language language)
{
    find_pool(supply, source, shape_of(&supply->usual_limits, language))->standing = true;
    supply_refill_within(supply, 0);
}

static void on_template_changed(void *context, struct catalog_entry *source)
{
    struct supply *supply = context;
    for (struct pool *next, *pool = TAILQ_FIRST(&supply->pools); pool; pool = next) {
        next = TAILQ_NEXT(pool, entry);
        if (pool->source == source)
            remove_pool(supply, pool);
    }
    if (source->state == TEMPLATE_READY)
        add_standing_pool(supply, source, source->kind->language);
    supply->events.changed(supply->events.context);
}

/* Forks of the heavier templates hold more memory, so fewer are kept. */
static unsigned usual_size(const struct supply *supply, const struct pool *pool)
{
    if (!pool->standing && (pool->failures > 0 || pool->uses < 2))
        return 0;
    bool light = pool->source && !pool->source->kind->signs[0];
    return light ? supply->pool_size : (supply->pool_size + 1) / 2;
}

static void on_refill(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct supply *supply = context;
    bool calm = clock_ms() - supply->starved_ms > CALM_AFTER_MS;
    for (struct pool *pool = TAILQ_FIRST(&supply->pools); pool; pool = TAILQ_NEXT(pool, entry))
        pool_grow(pool, usual_size(supply, pool), calm);
    /* Only a new sandbox can show that a fault has passed, and full pools would never make one. */
    struct pool *plainest = TAILQ_FIRST(&supply->pools);
    if (supply->fault.size > 0 && plainest && plainest->standing &&
        plainest->ready_count == plainest->size) {
        struct guest *replaced = pool_take(plainest);
        guest_drop(&replaced);
        pool_grow(plainest, usual_size(supply, plainest), false);
    }
}

static void on_tidy(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct supply *supply = context;
    for (struct pool *next, *pool = TAILQ_FIRST(&supply->pools); pool; pool = next) {
        next = TAILQ_NEXT(pool, entry);
        if (!pool->standing && clock_ms() - pool->used_ms > POOL_IDLE_TIMEOUT_MS)
            remove_pool(supply, pool);
    }
    if (supply->running)
        catalog_tidy(&supply->catalog);
}

void supply_init(struct supply *supply, const struct environment *environment)
{
    TAILQ_INIT(&supply->pools);
    supply->catalog = (struct catalog){.host = supply->host,
                                       .environment = environment,
                                       .changed = on_template_changed,
                                       .context = supply};
    catalog_init(&supply->catalog);
    supply->refill = evtimer_new(supply->host->loop, on_refill, supply);
    supply->tidy = event_new(supply->host->loop, -1, EV_PERSIST, on_tidy, supply);
    (void)event_add(supply->tidy, &(struct timeval){.tv_sec = TIDY_INTERVAL_S});
}

void supply_drop(struct supply *supply)
{
    supply_stop(supply);
    event_free(supply->refill);
    event_free(supply->tidy);
}

void supply_start(struct supply *supply)
{
    supply->running = true;
    if (supply->pool_size == 0)
        return;
    add_standing_pool(supply, NULL, LANGUAGE_BASH);
    catalog_start_standing(&supply->catalog);
}

void supply_stop(struct supply *supply)
{
    supply->running = supply->working = false;
    buffer_drop(&supply->fault);
    catalog_stop(&supply->catalog);
    for (struct pool *next, *pool = TAILQ_FIRST(&supply->pools); pool; pool = next) {
        next = TAILQ_NEXT(pool, entry);
        remove_pool(supply, pool);
    }
}

struct pool *supply_pool_for(struct supply *supply, const struct run_request *request,
                             const unsigned scores[CATALOG_SIZE])
{
    struct catalog_entry *source = NULL;
    if (supply->pool_size > 0 && launch_suits_fork(request, (struct span){0}))
        source = catalog_choose(&supply->catalog, request->language, scores);
    if (source && source->state != TEMPLATE_READY)
        return NULL;
    if (source && !launch_suits_fork(request, buffer_span(&source->modules)))
        source = NULL;
    struct pool *pool = find_pool(supply, source, shape_of(&request->limits, request->language));
    pool->used_ms = clock_ms();
    return pool;
}

void supply_meet_demand(struct supply *supply)
{
    for (struct pool *pool = TAILQ_FIRST(&supply->pools); pool; pool = TAILQ_NEXT(pool, entry)) {
        if (pool->demand > 0)
            supply->starved_ms = clock_ms();
        pool_grow(pool, pool->demand, false);
        pool->demand = 0;
    }
}

void supply_refill_within(struct supply *supply, double ms)
{
    double now = clock_ms();
    if (evtimer_pending(supply->refill, NULL) && supply->refill_due_ms <= now + ms)
        return;
    supply->refill_due_ms = now + ms;
    timer_arm(supply->refill, ms);
}

bool supply_is_healthy(const struct supply *supply)
{
    return supply->running && supply->working;
}
