/* Takes each job through its steps. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/work.h"
#include "build_info.h"
#include "engine/job/job.h"

static const struct step *const steps[] = {
    &lock_step, &plan_step,       &stage_step,    &unpack_step, &survey_step, &pip_step,
    &npm_step,  &try_python_step, &try_node_step, &commit_step, &sweep_step,
};

#define LAST_STEP (COUNT(steps) - 1)
#define FIRST_RETRY_MS 1e3
#define LONGEST_RETRY_MS 600e3

static void stop_waiting(struct job *job)
{
    run_drop(&job->run);
    work_join(&job->work);
    policy_drop(&job->network);
    (void)event_del(job->disk_watch);
}

static void free_job(struct job *job)
{
    atomic_store(&job->cancelled, true);
    stop_waiting(job);
    event_free(job->disk_watch);
    change_drop(&job->change);
    record_drop(&job->record);
    string_drop(&job->image_draft);
    string_drop(&job->package_draft);
    buffer_drop(&job->outcome.progress);
    buffer_drop(&job->outcome.result);
    free(job);
}

static void on_retry(UNUSED evutil_socket_t fd, UNUSED short what, void *jobs)
{
    jobs_tidy(jobs);
}

static void note_tidying(struct jobs *jobs, bool has_failed)
{
    if (has_failed && jobs->config->store_use == STORE_SERVE)
        timer_arm(jobs->retry, jobs->retry_ms);
    jobs->retry_ms = has_failed ? MIN(2 * jobs->retry_ms, LONGEST_RETRY_MS) : FIRST_RETRY_MS;
}

/* Failing to tidy up spoils nothing, unless that was the point. */
static void go_on(struct job *job, int result, const struct error *err)
{
    if (job->step == LAST_STEP)
        note_tidying(job->jobs, result < 0);
    if (result < 0 && job->step == LAST_STEP && job->change.kind != CHANGE_PRUNE) {
        log_warning("cannot tidy the store yet: %s", err->text);
    } else if (result < 0 && job->outcome.error.code == 0) {
        job->outcome.error = *err;
        (void)store_explain_failure(job_store(job), &job->outcome.error);
    }
    bool stops = result < 0 || atomic_load(&job->cancelled);
    job->step = stops && job->step < LAST_STEP ? LAST_STEP : job->step + 1;
}

static void end_step(struct job *job)
{
    const struct step *step = steps[job->step];
    struct error err = job->work_error;
    int result = err.code != 0 ? error_result(&err)
                 : !step->end  ? 0
                               : step->end(job, step->language,
                                          job->run ? run_result_of(job->run) : NULL, &err);
    job->work_error.code = 0;
    stop_waiting(job);
    go_on(job, result, &err);
}

static void finish(struct job *job)
{
    const struct change *change = &job->change;
    const struct error *err = &job->outcome.error;
    TAILQ_REMOVE(&job->jobs->line, job, entry);
    job->finished = true;
    queue_wake(job->jobs->queue);
    if (change->kind == CHANGE_DECLARE && err->code != 0)
        log_error("the environment %s cannot be made as configured: %s", change->name, err->text);
    else if (change->kind == CHANGE_DECLARE)
        log_info("the environment %s is ready", change->name);
    if (job->owned)
        job->events.done(job->events.context);
    else
        free_job(job);
}

static void begin_step(struct job *job)
{
    const struct step *step = steps[job->step];
    struct error err;
    int result = step->begin(job, step->language, &err);
    job->waiting = result == STEP_WAITING;
    if (job->waiting)
        return;
    stop_waiting(job);
    go_on(job, result, &err);
}

/* Only ever from the loop, where no supply's or run's callback is under way. */
static void take_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct jobs *jobs = context;
    struct job *job = TAILQ_FIRST(&jobs->line);
    if (!job || job->waiting)
        return;
    event_active(jobs->turn, 0, 0);
    environments_tidy(jobs->environments);
    if (job->step > LAST_STEP)
        finish(job);
    else if (job->run || job->work)
        end_step(job);
    else
        begin_step(job);
}

void job_resume(void *context)
{
    struct job *job = context;
    job->waiting = false;
    event_active(job->jobs->turn, 0, 0);
}

void job_interrupt(struct job *job, const struct error *why)
{
    job->work_error = *why;
    job_resume(job);
}

struct jobs *jobs_open(struct queue *queue)
{
    struct jobs *jobs = NEW(struct jobs);
    *jobs = (struct jobs){.queue = queue,
                          .environments = queue->environments,
                          .config = queue->config,
                          .installer = installer_open(),
                          .logins = registry_logins_open(),
                          .retry_ms = FIRST_RETRY_MS};
    TAILQ_INIT(&jobs->line);
    jobs->turn = event_new(jobs->environments->terms.loop, -1, 0, take_turn, jobs);
    jobs->retry = evtimer_new(jobs->environments->terms.loop, on_retry, jobs);
    return jobs;
}

void jobs_drop(struct jobs **jobs)
{
    struct jobs *dropped = *jobs;
    *jobs = NULL;
    if (!dropped)
        return;
    for (struct job *next, *job = TAILQ_FIRST(&dropped->line); job; job = next) {
        next = TAILQ_NEXT(job, entry);
        free_job(job);
    }
    event_free(dropped->turn);
    event_free(dropped->retry);
    installer_drop(&dropped->installer);
    registry_logins_drop(&dropped->logins);
    free(dropped);
}

void jobs_list_host_paths(const struct jobs *jobs, struct buffer *paths)
{
    buffer_add_span(paths, installer_folders(jobs->installer));
    if (HUTCH_LIBRARY_FOLDER[0])
        buffer_add_entry(paths, HUTCH_LIBRARY_FOLDER);
}

const struct installer *jobs_installer(const struct jobs *jobs)
{
    return jobs->installer;
}

bool jobs_are_declaring(const struct jobs *jobs, const char *name)
{
    for (const struct job *job = TAILQ_FIRST(&jobs->line); job; job = TAILQ_NEXT(job, entry))
        if (job->change.kind == CHANGE_DECLARE && strcmp(job->change.name, name) == 0)
            return true;
    return false;
}

bool jobs_are_idle(const struct jobs *jobs)
{
    return TAILQ_EMPTY(&jobs->line);
}

void jobs_tidy(struct jobs *jobs)
{
    /* Every job ends by tidying. */
    const struct job *first = TAILQ_FIRST(&jobs->line);
    if (!first || (first->step >= LAST_STEP && !TAILQ_NEXT(first, entry)))
        (void)jobs_submit(jobs, &(struct change){.kind = CHANGE_TIDY}, (struct job_events){0}, NULL,
                          &(struct error){0});
}

int jobs_submit(struct jobs *jobs, struct change *change, struct job_events events,
                struct job **out, struct error *err)
{
    size_t waiting = 0;
    for (const struct job *job = TAILQ_FIRST(&jobs->line); job; job = TAILQ_NEXT(job, entry))
        waiting += job->owned;
    if (out && waiting >= MAX_WAITING_JOBS)
        return error_set(err, EBUSY, "%d changes are waiting already; try again later",
                         MAX_WAITING_JOBS);
    struct job *job = NEW(struct job);
    job->jobs = jobs;
    job->change = *change;
    *change = (struct change){0};
    job->events = events;
    job->owned = out;
    job->disk_watch =
        event_new(jobs->environments->terms.loop, -1, EV_PERSIST, job_check_disk, job);
    TAILQ_INSERT_TAIL(&jobs->line, job, entry);
    event_active(jobs->turn, 0, 0);
    if (out)
        *out = job;
    return 0;
}

const struct job_outcome *job_outcome_of(const struct job *job)
{
    return &job->outcome;
}

void job_drop(struct job **job)
{
    struct job *dropped = *job;
    *job = NULL;
    if (!dropped)
        return;
    dropped->owned = false;
    dropped->events = (struct job_events){0};
    atomic_store(&dropped->cancelled, true);
    if (dropped->finished) {
        free_job(dropped);
    } else if (dropped != TAILQ_FIRST(&dropped->jobs->line)) {
        TAILQ_REMOVE(&dropped->jobs->line, dropped, entry);
        free_job(dropped);
    } else if (dropped->run && dropped->step < LAST_STEP) {
        job_interrupt(dropped, &(struct error){.code = ECANCELED, .text = "it was cancelled"});
    }
}
