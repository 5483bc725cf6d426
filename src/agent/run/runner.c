/* Takes a run through its steps. */
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/run/parts.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/work.h"
#include "engine/jobs.h"

#define RETRY_MS 50
/* Longer than a shell takes to give up on a command. */
#define STOP_PATIENCE_MS 10e3
/* After a cancellation, for the patch and the results. The guest can make those take for ever. */
#define COLLECTING_PATIENCE_MS 10e3
/* A step that is over sooner is not worth a record of its own. */
#define SAVE_DELAY_MS 250

const char *const agent_status_names[AGENT_STATUS_COUNT] = {
    "ok", "error", "timeout", "memory_limit", "output_limit", "cancelled"};

const struct step *runner_step(const struct runner *runner)
{
    return &runner->steps[runner->step];
}

struct key *runner_sandbox_owner(const struct runner *runner)
{
    return runner->is_installing ? runner->installer : runner->run->owner;
}

void runner_add_step(struct runner *runner, struct step step)
{
    APPEND(runner->steps, runner->step_count) = step;
}

void runner_log(struct runner *runner, struct span bytes)
{
    struct error err;
    if (fd_write_all(runner->log, bytes.data, bytes.size) < 0) {
        (void)error_errno(&err, "cannot write the log");
        step_stop(runner, AGENT_ERROR, "disk_full", err.text);
        return;
    }
    runner->log_size += bytes.size;
    event_active(runner->news, 0, 0);
}

void runner_log_line(struct runner *runner, const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    AUTO(string_drop) char *whole = string_format("hutch: %s\n", line);
    runner_log(runner, span_of(whole));
}

static struct step_note *open_note(const struct runner *runner)
{
    struct step_note *last = runner->note_count > 0 ? &runner->notes[runner->note_count - 1] : NULL;
    return last && !last->has_ended ? last : NULL;
}

static void note_change(struct runner *runner)
{
    runner->run->revision++;
    event_active(runner->news, 0, 0);
    if (!evtimer_pending(runner->save_timer, NULL))
        timer_arm(runner->save_timer, SAVE_DELAY_MS);
}

static void close_note(struct runner *runner, enum agent_status status)
{
    struct step_note *note = open_note(runner);
    if (!note)
        return;
    note->has_ended = true;
    note->status = status;
    note->wall_ms = clock_ms() - note->began_ms;
    note->log_size = runner->log_size - note->log_offset;
    note_change(runner);
}

/* Only steps that turn out to have something to do are shown. */
static void show_step(struct runner *runner)
{
    const struct step *step = runner_step(runner);
    const struct step_note *note = open_note(runner);
    if (note && (runner->step_has_begun || step->continues) && strcmp(note->name, step->name) == 0)
        return;
    close_note(runner, AGENT_OK);
    APPEND(runner->notes, runner->note_count) = (struct step_note){.name = step->name,
                                                                   .command = step->command,
                                                                   .began_ms = clock_ms(),
                                                                   .log_offset = runner->log_size};
    note_change(runner);
}

static void stop_waiting(struct runner *runner)
{
    box_task_drop(&runner->box_task);
    session_call_drop(&runner->call);
    job_drop(&runner->job);
    work_drop(&runner->work);
    transfer_drop(runner);
    string_drop(&runner->awaited_claim);
}

static void set_failure(struct runner *runner, const struct error *failure)
{
    struct outcome *outcome = &runner->step_outcome;
    if (outcome->status != AGENT_OK)
        return;
    outcome->status = AGENT_ERROR;
    outcome->type = failure->code == ESHUTDOWN ? "sandbox_lost" : "step_failed";
    outcome->why = *failure;
}

void step_conclude(struct runner *runner, const struct error *failure)
{
    if (failure)
        set_failure(runner, failure);
    stop_waiting(runner);
    (void)event_del(runner->deadline);
    runner->is_waiting = false;
    runner->has_waited = true;
    event_active(runner->turn, 0, 0);
}

void step_repeat(struct runner *runner)
{
    stop_waiting(runner);
    runner->is_waiting = false;
    event_active(runner->turn, 0, 0);
}

void step_stop(struct runner *runner, enum agent_status status, const char *type, const char *why)
{
    if (!runner->step_has_begun || runner->has_waited || runner->step_outcome.status != AGENT_OK)
        return;
    runner->step_outcome = (struct outcome){.status = status, .type = type};
    (void)error_set(&runner->step_outcome.why, ECANCELED, "%s", why);
    if (sandbox_interrupt(runner))
        timer_arm(runner->deadline, STOP_PATIENCE_MS);
    else
        step_conclude(runner, NULL);
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct runner *runner = context;
    const struct step *step = runner_step(runner);
    if (runner->step_outcome.status != AGENT_OK) {
        step_conclude(runner, NULL);
        return;
    }
    AUTO(string_drop)
    char *why = string_format("it took more than %g s, and was stopped; raise %s", step->timeout_s,
                              step->time == AGENT_ITSELF ? "timeout_s"
                              : step->time == SCORING    ? "score_timeout_s"
                                                         : "the recipe's timeouts");
    step_stop(runner, AGENT_TIMEOUT, "timeout", why);
}

static void wind_clock(struct runner *runner)
{
    runner->counted_ms = clock_ms();
    if (runner->awaits_controller)
        (void)event_del(runner->deadline);
    else
        timer_arm(runner->deadline, runner->left_ms);
}

void runner_await_controller(struct runner *runner, bool awaits)
{
    bool was_counting = !runner->awaits_controller;
    runner->awaits_controller = awaits;
    if (!runner->step_has_begun || runner->has_waited || runner->step_outcome.status != AGENT_OK ||
        runner_step(runner)->timeout_s <= 0)
        return;
    runner->left_ms -= was_counting ? clock_ms() - runner->counted_ms : 0;
    wind_clock(runner);
}

static void fail_run(struct runner *runner, const struct outcome *outcome, const char *step)
{
    if (runner->outcome.status != AGENT_OK && outcome->status != AGENT_CANCELLED)
        return;
    runner->outcome = *outcome;
    runner->failed_step = step;
    if (outcome->status == AGENT_ERROR &&
        store_explain_failure(engine_store(runner->agents->engine), &runner->outcome.why))
        runner->outcome.type = "disk_full";
    if (step)
        (void)error_context(&runner->outcome.why, "%s",
                            strcmp(step, "run") == 0 ? "the agent" : step);
}

/* False if the command was cut short by something that it had no part in. */
static bool is_verdict(const struct outcome *outcome)
{
    return !span_list_has(span_of("cancelled sandbox_lost disk_full"), ' ', span_of(outcome->type));
}

static void leave_step(struct runner *runner)
{
    const struct step *step = runner_step(runner);
    const struct outcome *outcome = &runner->step_outcome;
    struct step_note *note = runner->step_has_begun ? open_note(runner) : NULL;
    stop_waiting(runner);
    (void)event_del(runner->deadline);
    if (note && outcome->has_exit_code) {
        note->has_exit_code = true;
        note->exit_code = outcome->exit_code;
    }
    if (note && step->time == AGENT_ITSELF) {
        runner->agent_has_run = true;
        runner->agent = *outcome;
        model_announce_end(runner, outcome);
        runner->agent_ms = clock_ms() - note->began_ms - runner->model_usage.waited_ms;
    }
    if (step->time == SCORING) {
        runner->has_score = true;
        runner->score = *outcome;
    }
    if (outcome->status != AGENT_OK) {
        close_note(runner, outcome->status);
        claim_release(runner, outcome->status == AGENT_CANCELLED ? NULL : &outcome->why);
        /* Failing tests are a score, and no fault of the run's. */
        if (step->time != SCORING || !is_verdict(outcome))
            fail_run(runner, outcome, step->name);
    }
    runner->step++;
    runner->step_has_begun = runner->has_waited = false;
    runner->step_outcome = (struct outcome){0};
}

static bool is_due(const struct runner *runner, const struct step *step)
{
    const struct step_note *last =
        runner->note_count ? &runner->notes[runner->note_count - 1] : NULL;
    if (step->continues && last && last->status != AGENT_OK && strcmp(last->name, step->name) == 0)
        return false;
    if (step->time >= COLLECTING)
        return runner->agent_has_run &&
               (step->time == COLLECTING ? !runner->is_abandoned : !runner->is_cancelled);
    return runner->outcome.status == AGENT_OK && !runner->is_cancelled &&
           (step->time != INSTALLING || runner->must_install);
}

/* Returns false if the runner now waits. */
static bool go_on(struct runner *runner)
{
    const struct step *step = runner_step(runner);
    struct error err;
    int result = STEP_DONE;
    if (runner->step_outcome.status == AGENT_OK && !runner->has_waited)
        result = step->begin(runner, &err);
    else if (runner->step_outcome.status == AGENT_OK && step->end)
        result = step->end(runner, &err);
    if (result != STEP_DONE) {
        bool is_new_wait = !runner->step_has_begun || runner->has_waited;
        show_step(runner);
        if (!runner->step_has_begun)
            runner->ends_ms = clock_ms() + step->timeout_s * 1e3;
        runner->left_ms = is_new_wait ? runner->ends_ms - clock_ms() : runner->left_ms;
        if (is_new_wait && step->timeout_s > 0)
            wind_clock(runner);
        runner->step_has_begun = true;
        runner->has_waited = false;
    }
    if (result < 0)
        set_failure(runner, &err);
    if (result <= STEP_DONE) {
        leave_step(runner);
        return true;
    }
    runner->is_waiting = result == STEP_WAITING;
    if (result == STEP_LATER)
        timer_arm(runner->turn, RETRY_MS);
    return false;
}

static void finish(struct runner *runner)
{
    static const struct outcome cancelled = {
        .status = AGENT_CANCELLED, .type = "cancelled", .why.text = "the run was cancelled"};
    if (runner->is_cancelled && runner->outcome.status != AGENT_CANCELLED)
        fail_run(runner, &cancelled, NULL);
    close_note(runner, AGENT_OK);
    claim_release(runner, NULL);
    struct outcome unstarted = runner->outcome;
    unstarted.has_exit_code = false;
    model_announce_end(runner, &unstarted);
    model_release(runner);
    /* Nobody has a use for the sandbox of an init that failed. */
    runner->sandbox_is_temporary |= !runner->request.task && runner->outcome.status != AGENT_OK;
    sandbox_release(runner);
    archive_tidy(runner->agents->shelf, runner->run->id.text);
    runner->wall_ms = runner->state == AGENT_RUNNING ? clock_ms() - runner->began_ms : 0;
    runner->ended_us = wall_clock_us();
    agents_release_turn(runner);
    runner->state = AGENT_ENDED;
    runner_save(runner);
}

static void take_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct runner *runner = context;
    if (runner->is_waiting || runner->state == AGENT_ENDED)
        return;
    while (runner->step < runner->step_count) {
        if (!runner->step_has_begun && !is_due(runner, runner_step(runner)))
            runner->step++;
        else if (!go_on(runner))
            return;
    }
    finish(runner);
}

static void on_news(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct runner *runner = context;
    run_tell_watches(runner->run);
}

static void on_save_due(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    runner_save(context);
}

static void on_patience_spent(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct runner *runner = context;
    runner->is_abandoned = true;
    if (runner->step_has_begun && runner_step(runner)->time == COLLECTING)
        step_stop(runner, AGENT_CANCELLED, "cancelled", "it was cancelled, and this took too long");
}

struct runner *runner_new(struct agent_run *run, struct agent_request *request)
{
    struct event_base *loop = run->agents->loop;
    struct runner *runner = NEW(struct runner);
    *runner = (struct runner){
        .run = run, .agents = run->agents, .request = *request, .log = -1, .transfer.file = -1};
    *request = (struct agent_request){0};
    runner->turn = evtimer_new(loop, take_turn, runner);
    runner->news = event_new(loop, -1, 0, on_news, runner);
    runner->deadline = evtimer_new(loop, on_deadline, runner);
    runner->save_timer = evtimer_new(loop, on_save_due, runner);
    runner->patience = evtimer_new(loop, on_patience_spent, runner);
    return runner;
}

void runner_start(struct runner *runner)
{
    struct outcome fault = {.status = AGENT_ERROR, .type = "disk_full"};
    runner->state = AGENT_RUNNING;
    runner->began_ms = clock_ms();
    runner->log = archive_open_part(runner->agents->shelf, runner->run->id.text, AGENT_LOG_PART,
                                    O_WRONLY | O_CREAT | O_APPEND);
    if (runner->log < 0) {
        (void)error_errno(&fault.why, "cannot make the log");
        fail_run(runner, &fault, NULL);
    }
    plan_image(runner);
    plan_installation(runner);
    plan_task(runner);
    event_active(runner->turn, 0, 0);
}

void runner_cancel(struct runner *runner)
{
    if (runner->state == AGENT_ENDED)
        return;
    if (!runner->is_cancelled)
        timer_arm(runner->patience, COLLECTING_PATIENCE_MS);
    runner->is_cancelled = true;
    if (!runner->step_has_begun)
        event_active(runner->turn, 0, 0);
    else if (runner_step(runner)->time != COLLECTING && !runner_step(runner)->is_firm)
        step_stop(runner, AGENT_CANCELLED, "cancelled", "it was cancelled");
}

void runner_free(struct runner *runner)
{
    stop_waiting(runner);
    model_service_drop(&runner->service);
    sandbox_release(runner);
    struct event *events[] = {runner->turn, runner->news, runner->deadline, runner->save_timer,
                              runner->patience};
    for (size_t i = 0; i < COUNT(events); i++)
        event_free(events[i]);
    while (runner->file_count > 0)
        free(runner->files[--runner->file_count].path);
    void *blocks[] = {runner->steps,        runner->notes,   runner->files,
                      runner->installation, runner->project, runner->claim};
    for (size_t i = 0; i < COUNT(blocks); i++)
        free(blocks[i]);
    buffer_drop(&runner->source_digest);
    buffer_drop(&runner->unfetched);
    refused_hosts_drop(&runner->refused_hosts);
    agent_request_drop(&runner->request);
    fd_drop(&runner->log);
    free(runner);
}
