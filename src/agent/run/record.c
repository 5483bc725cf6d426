/* A run that is under way as JSON, and that on its way to the disk. */
#include <inttypes.h>
#include <stdlib.h>

#include "agent/run/parts.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/utf8.h"
#include "base/work.h"

#define SHOWN_COMMAND_SIZE 200
#define RETRY_MS 1000

static void write_exit_code(struct buffer *out, bool has_one, int code)
{
    json_write_key(out, "exit_code");
    buffer_printf(out, has_one ? "%d" : "null", code);
}

static void write_error(struct buffer *out, const struct runner *runner)
{
    json_write_key(out, "error");
    if (runner->outcome.status == AGENT_OK) {
        buffer_add_text(out, "null");
        return;
    }
    buffer_add_text(out, "{");
    json_write_text_member(out, "type", runner->outcome.type);
    json_write_text_member(out, "message", runner->outcome.why.text);
    json_write_text_member(out, "step", runner->failed_step);
    buffer_add_text(out, "}");
}

static void write_score(struct buffer *out, const struct runner *runner)
{
    json_write_key(out, "score");
    buffer_add_text(out, runner->has_score ? "{" : "null");
    if (!runner->has_score)
        return;
    json_write_text_member(out, "status", agent_status_names[runner->score.status]);
    write_exit_code(out, runner->score.has_exit_code, runner->score.exit_code);
    buffer_add_text(out, "}");
}

struct model_usage runner_model_usage(const struct runner *runner)
{
    return runner->service ? model_service_usage(runner->service) : runner->model_usage;
}

void runner_write_summary(const struct runner *runner, enum agent_state state, struct buffer *out)
{
    const struct agent_run *run = runner->run;
    bool has_ended = state == AGENT_ENDED;
    const struct step_note *last =
        runner->note_count ? &runner->notes[runner->note_count - 1] : NULL;
    struct model_usage usage = runner_model_usage(runner);
    buffer_add_text(out, "{");
    json_write_text_member(out, "id", run->id.text);
    json_write_text_member(out, "agent", runner->request.agent);
    json_write_text_member(out, "kind", runner->request.task ? "run" : "init");
    json_write_text_member(out, "batch", run->batch);
    json_write_text_member(out, "task_id", run->task_id);
    buffer_printf(out, ",\"sample\":%u", run->sample);
    json_write_text_member(out, "state", agent_state_names[state]);
    json_write_text_member(out, "status",
                           has_ended ? agent_status_names[runner->outcome.status] : NULL);
    write_exit_code(out, runner->agent.has_exit_code, runner->agent.exit_code);
    write_error(out, runner);
    json_write_text_member(out, "step", last && !last->has_ended ? last->name : NULL);
    json_write_text_member(out, "sandbox",
                           *runner->shown_sandbox.text ? runner->shown_sandbox.text : NULL);
    buffer_printf(out, ",\"installed_before\":%s,\"model_calls\":%" PRIu64,
                  *runner->shown_sandbox.text && !runner->must_install ? "true" : "false",
                  usage.calls);
    write_score(out, runner);
    json_write_time_member(out, "created_at", timespec_of_us(run->created_us), 3);
    if (has_ended)
        json_write_time_member(out, "ended_at", timespec_of_us(runner->ended_us), 3);
    else
        json_write_text_member(out, "ended_at", NULL);
    buffer_printf(out, ",\"usage\":{\"wall_ms\":%.3f,\"agent_ms\":%.3f,\"waiting_ms\":%.3f}}",
                  runner->state == AGENT_RUNNING ? clock_ms() - runner->began_ms : runner->wall_ms,
                  runner->agent_ms > 0 ? runner->agent_ms : 0, usage.waited_ms);
}

static void write_step(struct buffer *out, const struct runner *runner, size_t index)
{
    const struct step_note *note = &runner->notes[index];
    struct span command = span_trim(span_of(note->command));
    command.size = command.size < SHOWN_COMMAND_SIZE ? command.size : SHOWN_COMMAND_SIZE;
    AUTO(string_drop)
    char *shown = span_copy((struct span){command.data, utf8_complete_size(command)});
    buffer_printf(out, "{\"index\":%zu", index);
    json_write_text_member(out, "name", note->name);
    json_write_text_member(out, "command", note->command ? shown : NULL);
    json_write_text_member(out, "status",
                           note->has_ended ? agent_status_names[note->status] : NULL);
    write_exit_code(out, note->has_ended && note->has_exit_code, note->exit_code);
    buffer_printf(out, ",\"wall_ms\":%.3f,\"log_offset\":%" PRIu64 ",\"log_size\":%" PRIu64 "}",
                  note->has_ended ? note->wall_ms : clock_ms() - note->began_ms, note->log_offset,
                  note->has_ended ? note->log_size : runner->log_size - note->log_offset);
}

void runner_write_record(const struct runner *runner, enum agent_state state, struct buffer *out)
{
    buffer_printf(out, "{\"format\":%d,\"owner\":\"%s\",\"created_us\":%" PRIu64 ",\"summary\":",
                  ARCHIVE_FORMAT, runner->run->owner->name, runner->run->created_us);
    runner_write_summary(runner, state, out);
    buffer_add_text(out, ",\"steps\":[");
    for (size_t i = 0; i < runner->note_count; i++) {
        json_write_separator(out);
        write_step(out, runner, i);
    }
    buffer_add_text(out, "],\"files\":[");
    for (size_t i = 0; i < runner->file_count; i++) {
        json_write_separator(out);
        buffer_add_text(out, "{");
        json_write_text_member(out, "path", runner->files[i].path);
        buffer_printf(out, ",\"size\":%" PRIu64 "}", runner->files[i].size);
    }
    buffer_add_text(out, "],\"refused_hosts\":");
    refused_hosts_write_json(out, &runner->refused_hosts);
    buffer_add_text(out, "}");
}

struct saving {
    struct runner *runner; /* for the loop alone */
    struct work *work;
    int shelf;
    struct id id;
    struct buffer record;
    bool is_last;
    struct error failure;
};

static void store(void *data)
{
    struct saving *saving = data;
    if (archive_store(saving->shelf, saving->id.text, buffer_span(&saving->record), saving->is_last,
                      &saving->failure) == 0)
        saving->failure.code = 0;
}

static struct saving *saving_new(struct runner *runner)
{
    struct saving *saving = runner->saving = NEW(struct saving);
    *saving = (struct saving){.runner = runner,
                              .shelf = runner->agents->shelf,
                              .id = runner->run->id,
                              .is_last = runner->state == AGENT_ENDED};
    runner_write_record(runner, runner->state, &saving->record);
    runner->is_stale = false;
    return saving;
}

static void free_saving(struct runner *runner)
{
    buffer_drop(&runner->saving->record);
    free(runner->saving);
    runner->saving = NULL;
}

/* Nobody may take a run for accepted, or for a success, that a restart would not find so. */
static void note_unstored(struct runner *runner, const struct saving *saving)
{
    struct agent_run *run = runner->run;
    struct error why = saving->failure;
    log_warning("cannot store the agent run %s: %s", saving->id.text, why.text);
    if (runner->is_stored && !saving->is_last)
        return;
    (void)store_explain_failure(engine_store(runner->agents->engine), &why);
    (void)error_context(&why, "cannot store the run");
    run->is_refused |= !runner->is_stored;
    if (runner->outcome.status == AGENT_OK)
        runner->outcome = (struct outcome){.status = AGENT_ERROR, .type = "disk_full", .why = why};
    if (saving->is_last)
        runner_write_record(runner, AGENT_ENDED, &run->unstored_record);
}

/* Waits for it. Returns whether it was the last. */
static bool end_saving(struct runner *runner)
{
    struct saving *saving = runner->saving;
    bool was_last = saving->is_last;
    work_join(&saving->work);
    if (saving->failure.code)
        note_unstored(runner, saving);
    else
        runner->is_stored = true;
    free_saving(runner);
    return was_last;
}

static void on_stored(void *data)
{
    struct runner *runner = ((struct saving *)data)->runner;
    if (end_saving(runner)) {
        agents_retire(runner);
        return;
    }
    if (runner->run->is_refused)
        runner_cancel(runner);
    event_active(runner->news, 0, 0);
    if (runner->is_stale)
        runner_save(runner);
}

void runner_save(struct runner *runner)
{
    runner->is_stale = true;
    if (runner->saving)
        return;
    struct saving *saving = saving_new(runner);
    saving->work =
        work_start(runner->agents->loop,
                   (struct work_task){.perform = store, .done = on_stored, .data = saving});
    if (saving->work)
        return;
    free_saving(runner);
    timer_arm(runner->save_timer, RETRY_MS);
}

void runner_save_now(struct runner *runner)
{
    if ((runner->saving && end_saving(runner)) ||
        (runner->state == AGENT_QUEUED && runner->is_stored))
        return;
    store(saving_new(runner));
    (void)end_saving(runner);
}
