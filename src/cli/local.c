#include "cli/local.h"

#include <event2/event.h>
#include <signal.h>

#include "api/native/run_json.h"
#include "base/log.h"
#include "cli/change_source.h"
#include "cli/loop.h"
#include "engine/jobs.h"

static void on_broken(void *context, const struct error *why)
{
    struct local_engine *local = context;
    local->fault = *why;
}

int local_open(struct local_engine *local, const struct engine_config *config, struct error *err)
{
    *local = (struct local_engine){.loop = loop_new()};
    return engine_open(local->loop, config,
                       (struct engine_events){.broken = on_broken, .context = local},
                       &local->engine, err);
}

int local_open_for(struct local_engine *local, const struct settings *settings, enum store_use use,
                   struct error *err)
{
    struct engine_config config = settings->engine;
    config.pool_size = 0;
    config.store_use = settings->environments ? STORE_WRITE : use;
    if (local_open(local, &config, err) < 0)
        return error_result(err);
    return declare_environments(settings, local->engine, err);
}

void local_settle(struct local_engine *local)
{
    while (!jobs_are_idle(engine_jobs(local->engine)))
        (void)event_base_loop(local->loop, EVLOOP_ONCE);
}

void local_drop(struct local_engine *local)
{
    while (local->engine && engine_status_of(local->engine).draining)
        (void)event_base_loop(local->loop, EVLOOP_ONCE);
    if (local->engine) {
        engine_tidy(local->engine);
        local_settle(local);
    }
    engine_drop(&local->engine);
    loop_drop(&local->loop);
}

struct progress {
    struct event_base *loop;
    struct run *run;
    output_sink *sink;
    void *context;
    size_t out_passed;
    size_t err_passed;
};

static void on_output(void *context)
{
    struct progress *progress = context;
    const struct run_result *result = run_result_of(progress->run);
    if (!progress->sink)
        return;
    progress->sink(progress->context, false,
                   span_from(buffer_span(&result->out), progress->out_passed));
    progress->sink(progress->context, true,
                   span_from(buffer_span(&result->err), progress->err_passed));
    progress->out_passed = result->out.size;
    progress->err_passed = result->err.size;
}

static void on_done(void *context)
{
    const struct progress *progress = context;
    (void)event_base_loopbreak(progress->loop);
}

int local_run(struct local_engine *local, struct span request, output_sink *sink, void *context,
              struct run **out, struct error *err)
{
    AUTO(run_request_drop) struct run_request wanted = {0};
    struct progress progress = {.loop = local->loop, .sink = sink, .context = context};
    struct run_events events = {.output = on_output, .done = on_done, .context = &progress};
    if (run_request_from_json(request, engine_status_of(local->engine).config, &wanted, err) < 0 ||
        engine_submit(local->engine, engine_default_key(local->engine), &wanted, events,
                      &progress.run, err) < 0)
        return error_result(err);
    (void)event_base_dispatch(local->loop);
    on_output(&progress);
    *out = progress.run;
    const struct run_result *result = run_result_of(progress.run);
    return result->status >= RUN_BUSY ? error_set(err, EIO, "%s", result->error_message.data) : 0;
}

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct job_watch {
    struct job *job;
    output_sink *sink;
    size_t passed;
    struct event *stops[COUNT(stop_signals)];
    int stopped_by;
};

static void unwatch_stops(struct job_watch *watch)
{
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        if (watch->stops[i])
            event_free(watch->stops[i]);
        watch->stops[i] = NULL;
    }
}

static void on_stop(evutil_socket_t number, UNUSED short what, void *context)
{
    struct job_watch *watch = context;
    log_info("cancelling and tidying up; interrupt again to leave at once");
    watch->stopped_by = number;
    job_drop(&watch->job);
    unwatch_stops(watch);
}

/* So that a cancelled job can still delete its drafts. What nohup has set aside stays so. */
static void watch_stops(struct job_watch *watch, struct event_base *loop)
{
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        struct sigaction action;
        if (sigaction(stop_signals[i], NULL, &action) < 0 || action.sa_handler == SIG_IGN)
            continue;
        watch->stops[i] = evsignal_new(loop, stop_signals[i], on_stop, watch);
        (void)event_add(watch->stops[i], NULL);
    }
}

static void on_progress(void *context)
{
    struct job_watch *watch = context;
    struct span progress = buffer_span(&job_outcome_of(watch->job)->progress);
    watch->sink(NULL, true, span_from(progress, watch->passed));
    watch->passed = progress.size;
}

int local_change(struct local_engine *local, struct change *change, output_sink *sink,
                 struct buffer *reply, struct error *err)
{
    struct job_watch watch = {.sink = sink};
    struct job_events events = {.progress = on_progress, .done = on_progress, .context = &watch};
    if (jobs_submit(engine_jobs(local->engine), change, events, &watch.job, err) < 0)
        return error_result(err);
    watch_stops(&watch, local->loop);
    local_settle(local);
    unwatch_stops(&watch);
    if (watch.stopped_by) {
        (void)raise(watch.stopped_by);
        return error_set(err, ECANCELED, "it was cancelled");
    }
    *err = job_outcome_of(watch.job)->error;
    buffer_add_span(reply, buffer_span(&job_outcome_of(watch.job)->result));
    job_drop(&watch.job);
    return err->code != 0 ? error_result(err) : 0;
}
