#include "engine/queue.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/clock.h"

#include "base/memory.h"
#include "base/timer.h"
#include "engine/execution.h"
#include "engine/measures.h"

#define MAX_ATTEMPTS 3
#define REFILL_AFTER_START_MS 20
#define REFILL_AFTER_END_MS 1

struct run {
    TAILQ_ENTRY(run) entry;
    struct queue *queue;
    struct supply *supply; /* from when it starts; from the first for a job's run */
    struct key *owner;     /* NULL for a job's run, which is outside the limits on the queue */
    struct place place;
    enum { RUN_QUEUED, RUN_RUNNING, RUN_ENDED } state;
    struct run_request request;
    struct run_events events;
    struct execution execution;
    struct listing listing;
    unsigned scores[CATALOG_SIZE];
    const struct pool *awaited;          /* only ever compared: the pool may be gone */
    const struct supply *awaited_supply; /* likewise */
    unsigned failed_attempts;
    struct event *timer; /* reports the start, ends a run that never started, or tears down */
    double submitted_ms;
    bool reporting;
    bool reported;
    bool dropped;
};

void queue_wake(void *context)
{
    struct queue *queue = context;
    event_active(queue->dispatch, 0, 0);
}

static void stop_waiting(struct run *run, bool has_started)
{
    struct queue *queue = run->queue;
    TAILQ_REMOVE(&queue->waiting, run, entry);
    (void)evtimer_del(run->timer);
    if (!run->owner)
        return;
    lanes_leave(&queue->lanes, &run->place, has_started);
    queue->queued--;
    queue->running += has_started;
    run->owner->used[TALLY_RUNS] += has_started;
}

static void leave_state(struct run *run)
{
    struct queue *queue = run->queue;
    if (run->state == RUN_QUEUED) {
        stop_waiting(run, false);
    } else if (run->state == RUN_RUNNING) {
        (void)evtimer_del(run->timer);
        listing_remove(&run->listing);
        if (run->owner) {
            queue->running--;
            run->owner->used[TALLY_RUNS]--;
        }
        supply_refill_within(run->supply, REFILL_AFTER_END_MS);
        queue_wake(queue);
    }
    run->state = RUN_ENDED;
}

static void free_run(struct run *run)
{
    if (run->owner)
        measure_run(&run->queue->environments->terms.counters, run->owner->name, &run->request,
                    run_result_of(run), run_outcome_of(run));
    leave_state(run);
    execution_drop(&run->execution);
    supply_release(&run->supply);
    run_request_drop(&run->request);
    event_free(run->timer);
    free(run);
}

static void report_end(void *context)
{
    struct run *run = context;
    if (run->state == RUN_RUNNING && run->owner) {
        double now_ms = clock_ms();
        activity_note(&run->queue->activity, now_ms, now_ms - run->submitted_ms);
        activity_note(key_activity(run->owner), now_ms, now_ms - run->submitted_ms);
    }
    leave_state(run);
    run->reporting = true;
    run->events.done(run->events.context);
    run->reporting = false;
    run->reported = true;
    /* The sandbox dies only after the reply has gone: tearing it down would delay that. */
    if (run->dropped)
        free_run(run);
    else
        event_active(run->timer, EV_TIMEOUT, 0);
}

static void report_output(void *context)
{
    const struct run *run = context;
    if (run->events.output)
        run->events.output(run->events.context);
}

static void on_run_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct run *run = context;
    if (run->reported) {
        guest_drop(&run->execution.guest);
        supply_release(&run->supply);
        return;
    }
    if (run->state == RUN_RUNNING) {
        run->events.started(run->events.context);
        return;
    }
    if (run->state == RUN_QUEUED)
        run_result_fail(
            &run->execution.transcript.result, RUN_BUSY, "busy",
            "no sandbox came free within %.10g s; try again, or raise the setting concurrency",
            run->queue->config->queue_timeout_s);
    report_end(run);
}

static void refuse(struct run *run, const char *why, bool out_of_memory)
{
    struct transcript *transcript = &run->execution.transcript;
    if (out_of_memory)
        transcript_conclude(transcript, &(struct sandbox_usage){.out_of_memory = true});
    else
        run_result_fail(&transcript->result, RUN_UNAVAILABLE, "unavailable",
                        "cannot make a sandbox: %s; `hutch doctor` may say how to mend this", why);
    leave_state(run);
    event_active(run->timer, EV_TIMEOUT, 0);
}

static void start(struct run *run, struct supply *supply, struct guest *guest,
                  const struct catalog_entry *source)
{
    struct run_result *result = &run->execution.transcript.result;
    result->usage.queue_ms = clock_ms() - run->submitted_ms;
    result->usage.template = source ? source->kind->name : NULL;
    result->usage.stood_by = source && supply->host.class->boots;
    if (!run->supply)
        supply_hold(run->supply = supply);
    run->execution.meter.host = &supply->host;
    execution_start(&run->execution, supply->host.loop, guest, &supply->environment,
                    source != NULL);
    stop_waiting(run, true);
    run->state = RUN_RUNNING;
    directory_add(run->queue->directory, run->owner, &run->listing, guest, &run->execution.gateway);
    if (run->events.started)
        event_active(run->timer, EV_TIMEOUT, 0);
    supply_refill_within(supply, REFILL_AFTER_START_MS);
}

static const char *environment_of(const struct run_request *request)
{
    return request->environment ?: DEFAULT_ENVIRONMENT;
}

static bool is_held_back(const struct queue *queue, const struct run_request *request)
{
    return queue->events.is_being_prepared(queue->events.context, environment_of(request));
}

static int check_language(const struct supply *supply, const struct run_request *request,
                          struct error *err)
{
    if (request->command.size > 0 || (request->toolchain && request->toolchain->run) ||
        supply->environment.interpreters[request->language])
        return 0;
    return error_set(err, EINVAL, "the language %s is not available: %s",
                     languages[request->language].name,
                     supply->environment.missing[request->language].text);
}

static struct offer *choose_isolation(const struct queue *queue, const struct run_request *request,
                                      struct error *err)
{
    bool is_program = request->command.size > 0 || request->language == LANGUAGE_BASH;
    unsigned needs = is_program                                 ? ABILITY_PROGRAMS
                     : request->language == LANGUAGE_JAVASCRIPT ? ABILITY_JAVASCRIPT
                                                                : 0;
    if (request->narrowed && request->narrowed->count > 0)
        needs |= ABILITY_NETWORK;
    return environments_choose_isolation(queue->environments, environment_of(request),
                                         request->isolation, needs, err);
}

/* Chosen afresh each time, so that a run gets whatever its environment is when it starts. */
static struct supply *supply_for(struct run *run)
{
    struct error err;
    if (!run->supply && is_held_back(run->queue, &run->request))
        return NULL;
    struct supply *supply = run->supply;
    struct offer *offer = supply ? NULL : choose_isolation(run->queue, &run->request, &err);
    if (offer)
        supply = environments_supply(run->queue->environments, offer, environment_of(&run->request),
                                     &err);
    run->awaited_supply = supply;
    if (!supply && err.code == EBUSY)
        return NULL;
    if (supply && !supply->broken && check_language(supply, &run->request, &err) == 0) {
        struct run_result *result = &run->execution.transcript.result;
        result->usage.isolation = supply->offer->class->name;
        result->usage.enforcement = supply->offer->traits.enforcement;
        supply->used_ms = clock_ms();
        return supply->running ? supply : NULL;
    }
    refuse(run, supply && supply->broken ? supply->fault.text : err.text, false);
    return NULL;
}

/* Returns whether the run has started, or waits only for its sandbox. */
static bool try_to_start(struct run *run)
{
    struct supply *supply = supply_for(run);
    struct pool *pool = supply ? supply_pool_for(supply, &run->request, run->scores) : NULL;
    run->awaited = pool;
    if (!pool)
        return false;
    struct guest *guest = pool_take(pool);
    if (guest)
        start(run, supply, guest, pool->source);
    else
        pool->demand++;
    return true;
}

static void dispatch(struct queue *queue)
{
    for (struct run *next, *run = TAILQ_FIRST(&queue->waiting); run && !run->owner; run = next) {
        next = TAILQ_NEXT(run, entry);
        (void)try_to_start(run);
    }
    lanes_serve(&queue->lanes, queue->running, queue->config->concurrency, try_to_start);
    for (struct supply *supply = TAILQ_FIRST(&queue->environments->supplies); supply;
         supply = TAILQ_NEXT(supply, entry))
        supply_meet_demand(supply);
}

static void on_wake(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct queue *queue = context;
    dispatch(queue);
    queue->events.stirred(queue->events.context);
}

static void on_sandbox_failed(void *context, const struct pool *pool, const char *why,
                              bool out_of_memory)
{
    struct queue *queue = context;
    struct run *run = TAILQ_FIRST(&queue->waiting);
    while (run && run->awaited != pool)
        run = TAILQ_NEXT(run, entry);
    if (run && ++run->failed_attempts >= MAX_ATTEMPTS)
        refuse(run, why, out_of_memory);
    queue_wake(queue);
}

static void on_supply_broken(void *context, struct supply *supply)
{
    struct queue *queue = context;
    for (struct run *next, *run = TAILQ_FIRST(&queue->waiting); run; run = next) {
        next = TAILQ_NEXT(run, entry);
        if (run->awaited_supply == supply)
            refuse(run, supply->fault.text, false);
    }
    queue_wake(queue);
}

void queue_init(struct queue *queue)
{
    struct supply_terms *terms = &queue->environments->terms;
    TAILQ_INIT(&queue->waiting);
    TAILQ_INIT(&queue->lanes);
    queue->egress = egress_new(terms->loop, &queue->config->upstream);
    queue->dispatch = event_new(terms->loop, -1, 0, on_wake, queue);
    terms->events = (struct supply_events){.changed = queue_wake,
                                           .failed = on_sandbox_failed,
                                           .broken = on_supply_broken,
                                           .context = queue};
}

void queue_drop(struct queue *queue)
{
    egress_drop(&queue->egress);
    lanes_drop(&queue->lanes);
    event_free(queue->dispatch);
}

static struct run *new_run(struct queue *queue, struct run_request *request,
                           struct run_events events)
{
    struct run *run = NEW(struct run);
    run->queue = queue;
    run->request = *request;
    *request = (struct run_request){0};
    run->events = events;
    run->execution = (struct execution){.transcript.request = &run->request,
                                        .egress = queue->egress,
                                        .on_output = report_output,
                                        .on_end = report_end,
                                        .context = run};
    run->submitted_ms = clock_ms();
    catalog_score(&run->request, run->scores);
    run->timer = evtimer_new(queue->environments->terms.loop, on_run_timer, run);
    timer_arm(run->timer, queue->config->queue_timeout_s * 1e3);
    return run;
}

/* What is wrong with the request itself is said now; a fault of the server's, through the run. */
static int check_environment(struct queue *queue, const struct run_request *request,
                             struct error *err)
{
    struct offer *offer = choose_isolation(queue, request, err);
    if (!offer)
        return error_result(err);
    if (is_held_back(queue, request))
        return 0;
    const struct supply *supply =
        environments_supply(queue->environments, offer, environment_of(request), err);
    if (supply)
        return check_language(supply, request, err);
    if (err->code != ENOENT)
        return 0;
    err->code = EINVAL;
    return error_context(err, "environment");
}

/* One key may fill the queue, but gives way as soon as another needs room. */
static int make_room(struct queue *queue, const struct key *owner, struct error *err)
{
    static const char full[] =
        "the queue is full; try again shortly, or raise the setting queue_size";
    const struct engine_config *config = queue->config;
    unsigned count = queue->running + queue->queued;
    if (count < config->concurrency + config->queue_size)
        return 0;
    struct run *surplus = lanes_find_surplus(&queue->lanes, owner);
    if (surplus) {
        run_result_fail(&surplus->execution.transcript.result, RUN_BUSY, "busy", "%s", full);
        leave_state(surplus);
        event_active(surplus->timer, EV_TIMEOUT, 0);
        return 0;
    }
    bool has_none = owner->used[TALLY_RUNS] + owner->used[TALLY_QUEUED_RUNS] == 0;
    return has_none && count < config->concurrency + config->queue_size +
                                   spare_turns(config->concurrency)
               ? 0
               : error_set(err, EBUSY, "%s", full);
}

int queue_submit(struct queue *queue, struct key *owner, struct run_request *request,
                 struct run_events events, struct run **out, struct error *err)
{
    if (check_environment(queue, request, err) < 0 ||
        key_check_queue(owner, TALLY_RUNS, queue->config->concurrency, err) < 0 ||
        make_room(queue, owner, err) < 0)
        return error_result(err);
    struct run *run = *out = new_run(queue, request, events);
    run->owner = owner;
    TAILQ_INSERT_TAIL(&queue->waiting, run, entry);
    lanes_join(&queue->lanes, owner, &run->place, run);
    queue->queued++;
    dispatch(queue);
    return 0;
}

struct run *queue_submit_for_job(struct queue *queue, struct supply *supply,
                                 struct run_request *request, struct run_events events)
{
    struct run *run = new_run(queue, request, events);
    run->supply = supply;
    TAILQ_INSERT_HEAD(&queue->waiting, run, entry);
    queue_wake(queue);
    return run;
}

const char *run_id_of(const struct run *run)
{
    return run->listing.id.text[0] ? run->listing.id.text : NULL;
}

const struct run_result *run_result_of(const struct run *run)
{
    return &run->execution.transcript.result;
}

const char *run_outcome_of(const struct run *run)
{
    return run->state == RUN_ENDED ? run_status_name(run_result_of(run)->status) : "cancelled";
}

void run_drop(struct run **run)
{
    if (*run && (*run)->reporting)
        (*run)->dropped = true;
    else if (*run)
        free_run(*run);
    *run = NULL;
}
