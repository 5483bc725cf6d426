/* The queue, and the matching of its runs with sandboxes. */
#include "engine/engine.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/execution.h"
#include "engine/supply.h"

#define MAX_ATTEMPTS 3
#define REFILL_AFTER_START_MS 20
#define REFILL_AFTER_END_MS 1

struct run {
    TAILQ_ENTRY(run) entry;
    struct engine *engine;
    enum { RUN_QUEUED, RUN_RUNNING, RUN_ENDED } state;
    struct run_request request;
    struct run_events events;
    struct execution execution;
    unsigned scores[CATALOG_SIZE];
    const struct pool *awaited; /* only ever compared: the pool may be gone */
    unsigned failed_attempts;
    struct event *timer; /* ends a run that never started */
    double submitted_ms;
    bool reporting;
    bool dropped;
};

struct engine {
    struct engine_config config;
    struct engine_events events;
    struct environment environment;
    struct guest_host host;
    struct isolation_traits traits;
    struct supply supply;
    struct error fault; /* why the isolation is down */
    bool broken;
    bool was_healthy;
    struct event *dispatch;
    TAILQ_HEAD(, run) queue;
    unsigned queued;
    unsigned running;
};

static void wake(void *context)
{
    struct engine *engine = context;
    event_active(engine->dispatch, 0, 0);
}

static void leave_state(struct run *run)
{
    struct engine *engine = run->engine;
    if (run->state == RUN_QUEUED) {
        TAILQ_REMOVE(&engine->queue, run, entry);
        engine->queued--;
        (void)evtimer_del(run->timer);
    } else if (run->state == RUN_RUNNING) {
        engine->running--;
        supply_refill_within(&engine->supply, REFILL_AFTER_END_MS);
        wake(engine);
    }
    run->state = RUN_ENDED;
}

static void free_run(struct run *run)
{
    leave_state(run);
    execution_drop(&run->execution);
    run_request_drop(&run->request);
    event_free(run->timer);
    free(run);
}

/* The sandbox dies only after the reply has gone: tearing it down would delay that. */
static void report_end(void *context)
{
    struct run *run = context;
    leave_state(run);
    run->reporting = true;
    run->events.done(run->events.context);
    run->reporting = false;
    guest_drop(&run->execution.guest);
    if (run->dropped)
        free_run(run);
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
    if (run->state == RUN_QUEUED)
        run_result_fail(
            &run->execution.transcript.result, RUN_BUSY, "busy",
            "no sandbox came free within %.10g s; try again, or raise the setting concurrency",
            run->engine->config.queue_timeout_s);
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

static void start(struct run *run, struct guest *guest, const struct catalog_entry *source)
{
    struct engine *engine = run->engine;
    struct run_result *result = &run->execution.transcript.result;
    result->usage.queue_ms = clock_ms() - run->submitted_ms;
    result->usage.template = source ? source->kind->name : NULL;
    execution_start(&run->execution, engine->host.loop, guest, &engine->environment,
                    source != NULL);
    leave_state(run);
    run->state = RUN_RUNNING;
    engine->running++;
    supply_refill_within(&engine->supply, REFILL_AFTER_START_MS);
}

static void dispatch(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct engine *engine = context;
    if (!engine->was_healthy && supply_is_healthy(&engine->supply)) {
        engine->was_healthy = true;
        if (engine->events.healthy)
            engine->events.healthy(engine->events.context);
    }
    if (!engine->supply.running)
        return;
    unsigned admitted = engine->running;
    for (struct run *next, *run = TAILQ_FIRST(&engine->queue);
         run && admitted < engine->config.concurrency; run = next) {
        next = TAILQ_NEXT(run, entry);
        struct pool *pool = supply_pool_for(&engine->supply, &run->request, run->scores);
        run->awaited = pool;
        if (!pool)
            continue;
        admitted++;
        struct guest *guest = pool_take(pool);
        if (guest)
            start(run, guest, pool->source);
        else
            pool->demand++;
    }
    supply_meet_demand(&engine->supply);
}

static void on_sandbox_failed(void *context, const struct pool *pool, const char *why,
                              bool out_of_memory)
{
    struct engine *engine = context;
    struct run *run = TAILQ_FIRST(&engine->queue);
    while (run && run->awaited != pool)
        run = TAILQ_NEXT(run, entry);
    if (run && ++run->failed_attempts >= MAX_ATTEMPTS)
        refuse(run, why, out_of_memory);
    wake(engine);
}

static void on_up(void *context, const struct isolation_traits *traits)
{
    struct engine *engine = context;
    engine->traits = *traits;
    (void)error_set(&engine->fault, EAGAIN, "the first sandbox is not ready yet");
    supply_start(&engine->supply);
    wake(engine);
}

static void on_down(void *context, const struct error *why, bool final)
{
    struct engine *engine = context;
    engine->fault = *why;
    engine->broken = final;
    supply_stop(&engine->supply);
    if (!final) {
        log_error("%s; starting another", why->text);
        return;
    }
    while (!TAILQ_EMPTY(&engine->queue))
        refuse(TAILQ_FIRST(&engine->queue), why->text, false);
    if (engine->events.broken)
        engine->events.broken(engine->events.context, why);
}

static int open_isolation(struct engine *engine, struct error *err)
{
    const struct engine_config *config = &engine->config;
    if (environment_discover(config->interpreters, &engine->environment, err) < 0)
        return error_result(err);
    if (config->private_folder && environment_shows(&engine->environment, config->private_folder))
        return error_set(err, EPERM,
                         "guests could read the data folder %s; choose another with --data-dir",
                         config->private_folder);
    struct isolation_config wanted = {.programs = config->programs,
                                      .host_paths = engine->environment.host_paths,
                                      .node_modules = engine->environment.node_modules,
                                      .cgroups = config->cgroups,
                                      .cpus = config->cpus};
    struct isolation_events events = {.up = on_up, .down = on_down, .context = engine};
    return engine->host.class->open(engine->host.loop, &wanted, events, &engine->host.isolation,
                                    err);
}

int engine_open(struct event_base *loop, const struct engine_config *config,
                struct engine_events events, struct engine **out, struct error *err)
{
    struct engine *engine = NEW(struct engine);
    engine->config = *config;
    engine->events = events;
    engine->host = (struct guest_host){.loop = loop, .class = &native_isolation};
    engine->dispatch = event_new(loop, -1, 0, dispatch, engine);
    engine->supply =
        (struct supply){.host = &engine->host,
                        .events = {.changed = wake, .failed = on_sandbox_failed, .context = engine},
                        .usual_limits = config->limits,
                        .pool_size = config->pool_size};
    supply_init(&engine->supply, &engine->environment);
    TAILQ_INIT(&engine->queue);
    (void)error_set(&engine->fault, EAGAIN, "the server is starting");
    if (open_isolation(engine, err) < 0) {
        engine_drop(&engine);
        return error_result(err);
    }
    *out = engine;
    return 0;
}

void engine_drop(struct engine **engine)
{
    if (!*engine)
        return;
    supply_drop(&(*engine)->supply);
    if ((*engine)->host.isolation)
        (*engine)->host.class->close((*engine)->host.isolation);
    event_free((*engine)->dispatch);
    environment_drop(&(*engine)->environment);
    free(*engine);
    *engine = NULL;
}

int engine_shed_privileges(struct error *err)
{
    return native_isolation.shed_privileges(err);
}

int engine_submit(struct engine *engine, struct run_request *request, struct run_events events,
                  struct run **out, struct error *err)
{
    if (!engine->environment.interpreters[request->language])
        return error_set(err, EINVAL, "the language %s is not available: %s",
                         languages[request->language].name,
                         engine->environment.missing[request->language].text);
    if (engine->running + engine->queued >= engine->config.concurrency + engine->config.queue_size)
        return error_set(err, EBUSY,
                         "the queue is full; try again shortly, or raise the setting queue_size");

    struct run *run = NEW(struct run);
    run->engine = engine;
    run->request = *request;
    *request = (struct run_request){0};
    run->events = events;
    run->execution = (struct execution){.transcript.request = &run->request,
                                        .on_output = report_output,
                                        .on_end = report_end,
                                        .context = run};
    run->submitted_ms = clock_ms();
    catalog_score(&run->request, run->scores);
    run->timer = evtimer_new(engine->host.loop, on_run_timer, run);
    timer_arm(run->timer, engine->config.queue_timeout_s * 1e3);
    TAILQ_INSERT_TAIL(&engine->queue, run, entry);
    engine->queued++;
    *out = run;
    if (engine->broken)
        refuse(run, engine->fault.text, false);
    else
        dispatch(-1, 0, engine);
    return 0;
}

const struct run_result *run_result_of(const struct run *run)
{
    return &run->execution.transcript.result;
}

void run_drop(struct run **run)
{
    if (*run && (*run)->reporting)
        (*run)->dropped = true;
    else if (*run)
        free_run(*run);
    *run = NULL;
}

struct engine_status engine_status_of(const struct engine *engine)
{
    return (struct engine_status){
        .healthy = supply_is_healthy(&engine->supply),
        .fault = engine->supply.fault.size > 0 ? engine->supply.fault.data : engine->fault.text,
        .isolation = engine->host.class->name,
        .traits = &engine->traits,
        .config = &engine->config,
        .environment = &engine->environment,
        .catalog = &engine->supply.catalog,
        .running = engine->running,
        .queued = engine->queued,
    };
}
