#include "engine/supply.h"

#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/launch.h"
#include "engine/measures.h"
#include "engine/network.h"

#define MAX_POOLS 24
#define MAX_FORK_FAILURES 2
#define POOL_IDLE_TIMEOUT_MS 60e3
#define TIDY_INTERVAL_S 5
#define RETRY_AFTER_FAILURE_MS 500
/* Rehearsing shortens a run but costs more than it saves, so it stops while runs are queueing. */
#define CALM_AFTER_MS 200

struct sandbox_shape shape_of_limits(const struct limits *limits, enum language language)
{
    return (struct sandbox_shape){
        .memory_mb = (uint32_t)limits->value[LIMIT_MEMORY_MB],
        .processes = (uint32_t)limits->value[LIMIT_PROCESSES] + languages[language].own_threads,
        .disk_mb = (uint32_t)limits->value[LIMIT_DISK_MB],
        .open_files = (uint32_t)limits->value[LIMIT_OPEN_FILES],
    };
}

static void tally(struct supply *supply, const struct metric *metric, double amount)
{
    metrics_add(&supply->terms->counters, metric, LABELS(supply->offer->class->name), amount);
}

static void remove_pool(struct supply *supply, struct pool *pool)
{
    TAILQ_REMOVE(&supply->pools, pool, entry);
    pool_free(pool);
}

static void on_ready(void *context)
{
    struct supply *supply = context;
    if (supply->failing)
        log_info("sandboxes can be prepared again");
    supply->working = true;
    supply->failing = supply->presumed_healthy = false;
    supply->terms->events.changed(supply->terms->events.context);
}

static void on_failed(void *context, struct pool *pool, const char *why, bool out_of_memory)
{
    struct supply *supply = context;
    if (!out_of_memory || pool->standing) {
        if (!supply->failing && supply->style != SUPPLY_BARE)
            log_error("cannot prepare a sandbox: %s", why);
        supply->working = supply->presumed_healthy = false;
        supply->failing = true;
        tally(supply, &preparation_failures_metric, 1);
        (void)error_set(&supply->fault, EIO, "%s", why);
    }
    supply_refill_within(supply, RETRY_AFTER_FAILURE_MS);
    supply->terms->events.failed(supply->terms->events.context, pool, why, out_of_memory);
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
        pool_new(&supply->host, source, shape,
                 (struct pool_events){.ready = on_ready, .failed = on_failed, .context = supply});
    pool->as_root = supply->environment.as_root;
    enum image_scratch scratch = supply->terms->image_scratch;
    if (supply->environment.is_image && !supply->environment.is_for_job &&
        (scratch == SCRATCH_AUTO ? !supply->terms->traits.has_memory_xattrs
                                 : scratch == SCRATCH_DISK))
        pool->storage = POOL_ON_SCRATCH_DISK;
    TAILQ_INSERT_TAIL(&supply->pools, pool, entry);
    return pool;
}

static void add_standing_pool(struct supply *supply, struct catalog_entry *source,
                              enum language language)
{
    find_pool(supply, source, supply->catalog.usual_shapes[language])->standing = true;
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
    supply->terms->events.changed(supply->terms->events.context);
}

/* Forks of the heavier templates hold more memory, so fewer are kept. */
static unsigned usual_size(const struct supply *supply, const struct pool *pool)
{
    if (supply->style == SUPPLY_BARE || (!pool->standing && (pool->failures > 0 || pool->uses < 2)))
        return 0;
    bool light = pool->source && !pool->source->kind->signs[0];
    return light ? supply->terms->pool_size : (supply->terms->pool_size + 1) / 2;
}

static void on_refill(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct supply *supply = context;
    bool calm = clock_ms() - supply->starved_ms > CALM_AFTER_MS;
    for (struct pool *pool = TAILQ_FIRST(&supply->pools); pool; pool = TAILQ_NEXT(pool, entry))
        pool_grow(pool, usual_size(supply, pool), calm);
    /* Only a new sandbox can show that a fault has passed, and full pools would never make one. */
    struct pool *plainest = TAILQ_FIRST(&supply->pools);
    if (supply->failing && plainest && plainest->standing &&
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
    /* So that the owner sees whether the supply itself has become idle. */
    supply->terms->events.changed(supply->terms->events.context);
}

static void empty(struct supply *supply)
{
    catalog_stop(&supply->catalog);
    for (struct pool *next, *pool = TAILQ_FIRST(&supply->pools); pool; pool = next) {
        next = TAILQ_NEXT(pool, entry);
        remove_pool(supply, pool);
    }
}

static bool has_templates(const struct supply *supply)
{
    return supply->host.class->template_start && !supply->environment.is_image;
}

static void on_up(void *context, const struct isolation_traits *traits)
{
    struct supply *supply = context;
    supply->offer->traits = *traits;
    if (supply->host.class->abilities & ABILITY_LASTING)
        supply->terms->traits = *traits;
    supply->running = true;
    (void)error_set(&supply->fault, EAGAIN, "the first sandbox is not ready yet");
    if (supply->style == SUPPLY_STANDING)
        add_standing_pool(supply, NULL, LANGUAGE_BASH);
    if (has_templates(supply))
        catalog_start_standing(&supply->catalog);
    supply->terms->events.changed(supply->terms->events.context);
}

static void on_down(void *context, const struct error *why, bool final)
{
    struct supply *supply = context;
    supply->running = supply->working = supply->failing = supply->presumed_healthy = false;
    supply->broken = final;
    supply->fault = *why;
    empty(supply);
    tally(supply, &builder_restarts_metric, !final);
    if (final)
        supply->terms->events.broken(supply->terms->events.context, supply);
    else
        log_error("%s; starting another", why->text);
}

struct supply *supply_open(struct supply_terms *terms, struct offer *offer,
                           struct environment *environment, enum supply_style style,
                           struct error *err)
{
    struct supply *supply = NEW(struct supply);
    supply->terms = terms;
    supply->offer = offer;
    supply->environment = *environment;
    *environment = (struct environment){0};
    supply->style = terms->pool_size > 0 ? style : SUPPLY_BARE;
    supply->host =
        (struct guest_host){.loop = terms->loop, .class = offer->class, .disks = terms->disks};
    supply->used_ms = clock_ms();
    (void)error_set(&supply->fault, EAGAIN, "the server is starting");
    TAILQ_INIT(&supply->pools);
    tally(supply, &builder_restarts_metric, 0);
    tally(supply, &preparation_failures_metric, 0);
    supply->catalog = (struct catalog){.host = &supply->host,
                                       .environment = &supply->environment,
                                       .counters = &terms->counters,
                                       .changed = on_template_changed,
                                       .context = supply,
                                       .keeps_standing = supply->style == SUPPLY_STANDING};
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        supply->catalog.usual_shapes[language] = shape_of_limits(&terms->usual_limits, language);
        supply->catalog.usual_shapes[language].offline = offer->class->boots;
    }
    catalog_init(&supply->catalog);
    supply->refill = evtimer_new(terms->loop, on_refill, supply);
    supply->tidy = event_new(terms->loop, -1, EV_PERSIST, on_tidy, supply);
    (void)event_add(supply->tidy, &(struct timeval){.tv_sec = TIDY_INTERVAL_S});

    struct realm_spec spec = environment_realm_spec(&supply->environment);
    /* A server's long-lived sandboxes are root in any environment. */
    spec.root_guests |= terms->pool_size > 0;
    struct realm_events events = {.up = on_up, .down = on_down, .context = supply};
    if (offer->class->realm_open(offer->isolation, &spec, events, &supply->host.realm, err) == 0)
        return supply;
    supply_close(supply);
    return NULL;
}

void supply_close(struct supply *supply)
{
    empty(supply);
    if (supply->host.realm)
        supply->host.class->realm_close(supply->host.realm);
    event_free(supply->refill);
    event_free(supply->tidy);
    environment_drop(&supply->environment);
    free(supply);
}

void supply_hold(struct supply *supply)
{
    supply->holders++;
}

void supply_release(struct supply **supply)
{
    if (!*supply)
        return;
    (*supply)->holders--;
    (*supply)->used_ms = clock_ms();
    (*supply)->terms->events.changed((*supply)->terms->events.context);
    *supply = NULL;
}

void supply_retire(struct supply *supply)
{
    supply->retired = true;
    supply->style = SUPPLY_BARE;
    supply->catalog.keeps_standing = false;
    empty(supply);
}

struct pool *supply_pool_for(struct supply *supply, const struct run_request *request,
                             const unsigned scores[CATALOG_SIZE])
{
    struct catalog_entry *source = NULL;
    if (supply->style != SUPPLY_BARE && has_templates(supply) &&
        launch_suits_fork(request, (struct span){0}))
        source = catalog_choose(&supply->catalog, request->language, scores);
    if (source && source->state != TEMPLATE_READY)
        return NULL;
    if (source && !launch_suits_fork(request, buffer_span(&source->modules)))
        source = NULL;
    struct sandbox_shape shape = shape_of_limits(&request->limits, request->language);
    shape.offline = supply->host.class->boots && run_network_is_off(request);
    struct pool *pool = find_pool(supply, source, shape);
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
    return supply->presumed_healthy || (supply->running && supply->working);
}

void supply_describe_pools(const struct supply *supply, struct buffer *out)
{
    for (const struct pool *pool = TAILQ_FIRST(&supply->pools); pool;
         pool = TAILQ_NEXT(pool, entry)) {
        json_write_separator(out);
        buffer_printf(out, "{\"memory_mb\":%u,\"ready\":%u,\"preparing\":%u,\"uses\":%lu",
                      pool->shape.memory_mb, pool->ready_count, pool->size - pool->ready_count,
                      pool->uses);
        json_write_text_member(out, "environment", supply->environment.name);
        json_write_text_member(out, "isolation", supply->offer->class->name);
        json_write_text_member(out, "template", pool->source ? pool->source->kind->name : NULL);
        buffer_add_text(out, "}");
    }
}
