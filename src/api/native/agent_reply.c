#include "api/native/agent_reply.h"

#include <inttypes.h>
#include <unistd.h>

#include "api/native/native_api.h"
#include "api/native/run_json.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/utf8.h"

#define SHOWN_OUTPUT (256 * KIB)
#define EVENT_SIZE (64 * KIB)

static uint64_t number_in(struct span object, const char *name)
{
    double number = 0;
    return span_to_number(json_get(object, name), &number) && number > 0 && number < 1e18
               ? (uint64_t)number
               : 0;
}

/* False if the run has no such part. */
static bool read_part(const struct agent_run *run, const char *part, uint64_t offset, size_t most,
                      struct buffer *out)
{
    AUTO(fd_drop) int file = agent_run_open_part(run, part);
    off_t end = file < 0 ? 0 : lseek(file, 0, SEEK_END);
    uint64_t left = end > 0 && (uint64_t)end > offset ? (uint64_t)end - offset : 0;
    size_t wanted = left < most ? left : most;
    ssize_t size = wanted > 0 ? pread(file, buffer_reserve(out, wanted), wanted, (off_t)offset) : 0;
    if (size > 0)
        buffer_commit(out, (size_t)size);
    return file >= 0;
}

/* The end of what the step of that name has printed; false if there is no such step. */
static bool read_output(const struct agent_run *run, struct span steps, const char *name,
                        struct buffer *out)
{
    for (struct span step; json_next_element(&steps, &step);) {
        if (!json_string_is(json_get(step, "name"), name))
            continue;
        uint64_t size = number_in(step, "log_size");
        size_t shown = size < SHOWN_OUTPUT ? size : SHOWN_OUTPUT;
        (void)read_part(run, AGENT_LOG_PART, number_in(step, "log_offset") + size - shown, shown,
                        out);
        return true;
    }
    return false;
}

static void write_optional(struct buffer *out, const char *name, bool is_there, struct buffer *text)
{
    json_write_key(out, name);
    if (is_there)
        json_write_string(out, buffer_span(text));
    else
        buffer_add_text(out, "null");
    buffer_truncate(text, 0);
}

int agent_run_to_json(const struct agent_run *run, struct buffer *out, struct error *err)
{
    static const char *const lists[] = {"steps", "files", "refused_hosts"};
    AUTO(buffer_drop) struct buffer record = {0};
    AUTO(buffer_drop) struct buffer text = {0};
    if (agent_run_read_record(run, &record, err) < 0) {
        err->code = EIO;
        return error_result(err);
    }
    struct span summary = json_get(buffer_span(&record), "summary");
    struct span steps = json_or_empty(json_get(buffer_span(&record), "steps"), JSON_IS_ARRAY);
    json_write_compact(out, summary);
    buffer_truncate(out, out->size - 1);
    for (size_t i = 0; i < COUNT(lists); i++) {
        json_write_key(out, lists[i]);
        json_write_compact(out,
                           json_or_empty(json_get(buffer_span(&record), lists[i]), JSON_IS_ARRAY));
    }
    write_optional(out, "task", read_part(run, AGENT_TASK_PART, 0, AGENT_MAX_TASK, &text), &text);
    (void)read_output(run, steps, "run", &text);
    write_optional(out, "output", true, &text);
    write_optional(out, "score_output", read_output(run, steps, "score", &text), &text);
    if (read_part(run, AGENT_PATCH_PART, 0, AGENT_MAX_PATCH, &text))
        write_bytes_member(out, "patch", "patch_base64", buffer_span(&text));
    else
        json_write_text_member(out, "patch", NULL);
    buffer_add_text(out, "}");
    return 0;
}

static void write_step_event(struct buffer *out, struct span step, bool as_begun)
{
    buffer_add_text(out, "event: step\ndata: {");
    for (struct span key, value; json_next_member(&step, &key, &value);) {
        if (as_begun && (json_string_is(key, "status") || json_string_is(key, "exit_code")))
            value = span_of("null");
        else if (as_begun && (json_string_is(key, "wall_ms") || json_string_is(key, "log_size")))
            value = span_of("0");
        json_write_separator(out);
        buffer_printf(out, "%.*s:", (int)key.size, key.data);
        json_write_compact(out, value);
    }
    buffer_add_text(out, "}\n\n");
}

/* Returns whether the step has ended, and all that it printed has been sent. */
static bool write_log_event(const struct agent_run *run, struct agent_cursor *cursor,
                            struct span step, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer text = {0};
    bool has_ended = json_type_of(json_get(step, "status")) != JSON_IS_NULL;
    uint64_t start = number_in(step, "log_offset");
    uint64_t end = has_ended ? start + number_in(step, "log_size") : UINT64_MAX;
    cursor->offset = cursor->offset > start ? cursor->offset : start;
    uint64_t left = end > cursor->offset ? end - cursor->offset : 0;
    (void)read_part(run, AGENT_LOG_PART, cursor->offset, left < EVENT_SIZE ? left : EVENT_SIZE,
                    &text);
    bool is_last = has_ended && text.size < EVENT_SIZE;
    if (!is_last)
        buffer_truncate(&text, utf8_complete_size(buffer_span(&text)));
    cursor->offset += text.size;
    if (text.size > 0) {
        buffer_add_text(out, "event: log\ndata: {\"text\":");
        json_write_string(out, buffer_span(&text));
        buffer_printf(out, ",\"step\":%zu,\"offset\":%" PRIu64 "}\n\n", cursor->step,
                      cursor->offset);
    }
    return is_last;
}

/* Returns whether it has passed every step that there is. */
static bool write_steps(const struct agent_run *run, struct agent_cursor *cursor,
                        struct buffer *out)
{
    struct span steps =
        json_or_empty(json_get(buffer_span(&cursor->record), "steps"), JSON_IS_ARRAY);
    size_t index = 0;
    for (struct span step; json_next_element(&steps, &step);) {
        if (index++ < cursor->step)
            continue;
        if (!cursor->step_has_begun)
            write_step_event(out, step, true);
        cursor->step_has_begun = true;
        if (!write_log_event(run, cursor, step, out))
            return false;
        write_step_event(out, step, false);
        cursor->step++;
        cursor->step_has_begun = false;
    }
    return true;
}

static bool write_failure(struct buffer *out, const char *code, const char *message)
{
    buffer_add_text(out, "event: error\ndata: ");
    native_write_refusal(out, code, message);
    buffer_add_text(out, "\n\n");
    return false;
}

bool agent_run_write_events(const struct agent_run *run, struct agent_cursor *cursor,
                            struct buffer *out)
{
    if (!run)
        return write_failure(out, "not_found", "the run has been deleted");
    struct agent_facts facts = agent_run_facts(run);
    struct error err;
    if (cursor->record.size == 0 || cursor->revision != facts.revision) {
        buffer_truncate(&cursor->record, 0);
        cursor->revision = facts.revision;
        if (agent_run_read_record(run, &cursor->record, &err) < 0)
            return write_failure(out, "failed", err.text);
    }
    if (!cursor->has_started) {
        buffer_add_text(out, "event: started\ndata: ");
        json_write_compact(out, json_get(buffer_span(&cursor->record), "summary"));
        buffer_add_text(out, "\n\n");
    }
    cursor->has_started = true;
    bool is_through = write_steps(run, cursor, out);
    if (facts.model_calls > cursor->model_calls)
        buffer_printf(out, "event: model\ndata: {\"model_calls\":%" PRIu64 "}\n\n",
                      facts.model_calls);
    cursor->model_calls = facts.model_calls;
    if (!is_through || facts.state != AGENT_ENDED)
        return true;
    AUTO(buffer_drop) struct buffer result = {0};
    if (agent_run_to_json(run, &result, &err) < 0)
        return write_failure(out, "failed", err.text);
    buffer_add_text(out, "event: result\ndata: ");
    buffer_add_span(out, buffer_span(&result));
    buffer_add_text(out, "\n\n");
    return false;
}
