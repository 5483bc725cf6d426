#include "engine/context_cell.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/context_wire.h"

#define MAX_ERROR_REPORT MIB
#define EXIT_INTERRUPTED 130

static void on_notice(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct cell *cell = context;
    cell->events.done(cell->events.context);
}

struct cell *cell_new(struct event_base *loop, const struct cell_request *request,
                      struct cell_events events)
{
    struct cell *cell = NEW(struct cell);
    *cell = (struct cell){.kind = request->kind,
                          .timeout_s = request->timeout_s,
                          .output_limit = request->output_limit,
                          .events = events,
                          .notice = event_new(loop, -1, 0, on_notice, cell),
                          .submitted_ms = clock_ms()};
    buffer_add_span(&cell->code, request->code);
    buffer_add_span(&cell->variables, request->variables);
    buffer_add_span(&cell->twin, request->twin);
    return cell;
}

void cell_free(struct cell *cell)
{
    event_free(cell->notice);
    buffer_drop(&cell->code);
    buffer_drop(&cell->variables);
    buffer_drop(&cell->twin);
    buffer_drop(&cell->display);
    buffer_drop(&cell->error_report);
    run_result_drop(&cell->result.run);
    for (size_t i = 0; i < cell->result.display_count; i++)
        buffer_drop(&cell->result.displays[i].bundle);
    free(cell->result.displays);
    free(cell);
}

void cell_show_progress(const struct cell *cell)
{
    if (cell->events.progress)
        cell->events.progress(cell->events.context);
}

static enum cell_stop add_counted(struct cell *cell, struct buffer *to, struct span bytes)
{
    size_t room = cell->output_limit - cell->output_size;
    struct span kept = {bytes.data, bytes.size < room ? bytes.size : room};
    buffer_add_span(to, kept);
    cell->output_size += kept.size;
    return kept.size < bytes.size ? STOP_OUTPUT_LIMIT : STOP_NONE;
}

enum cell_stop cell_add_output(struct cell *cell, enum stream stream, struct span bytes)
{
    struct run_result *run = &cell->result.run;
    enum cell_stop stop = add_counted(cell, stream == STREAM_STDOUT ? &run->out : &run->err, bytes);
    cell_show_progress(cell);
    return stop;
}

static enum cell_stop end_display(struct cell *cell, bool is_result)
{
    struct cell_result *result = &cell->result;
    AUTO(buffer_drop) struct buffer sent = buffer_take(&cell->display);
    struct span bundle;
    if (cell->displays_size > MAX_DISPLAYS_SIZE || result->display_count >= MAX_DISPLAYS)
        return STOP_DISPLAY_LIMIT;
    /* A thread may have begun it before this cell did. */
    if (!json_check(buffer_span(&sent), &bundle, &(struct json_fault){0}) ||
        json_type_of(bundle) != JSON_IS_OBJECT)
        return STOP_NONE;
    struct display display = {.is_result = is_result,
                              .out_before = result->run.out.size,
                              .err_before = result->run.err.size};
    json_write_compact(&display.bundle, bundle);
    APPEND(result->displays, result->display_count) = display;
    cell_show_progress(cell);
    return STOP_NONE;
}

static double read_amount(struct span object, const char *name, double most)
{
    double number = 0;
    return span_to_number(json_get(object, name), &number) && number >= 0 && number <= most ? number
                                                                                            : 0;
}

static struct span checked(struct span text)
{
    struct span value;
    return json_check(text, &value, &(struct json_fault){0}) ? value : span_of("{}");
}

static void take_answer(struct cell *cell, struct span answer)
{
    struct run_result *run = &cell->result.run;
    run->exit_code = (int)read_amount(answer, "exit_code", 255);
    run->usage.cpu_ms = read_amount(answer, "cpu_us", 1e15) / 1e3;
    run->usage.peak_memory_kb = (uint64_t)read_amount(answer, "peak_memory_kb", 1e15);
    cell->result.value_is_text = span_is(json_get(answer, "is_text"), "true");
    cell->is_answered = true;
}

enum cell_stop cell_add_frame(struct cell *cell, const struct frame *frame)
{
    switch (frame->type) {
    case FRAME_RESULT:
        return add_counted(cell, &cell->result.run.value, frame->payload);
    case FRAME_ERROR:
        if (cell->error_report.size < MAX_ERROR_REPORT)
            buffer_add_span(&cell->error_report, frame->payload);
        return STOP_NONE;
    case CONTEXT_DISPLAY:
        cell->displays_size += frame->payload.size;
        if (cell->displays_size > MAX_DISPLAYS_SIZE)
            return STOP_DISPLAY_LIMIT;
        buffer_add_span(&cell->display, frame->payload);
        return STOP_NONE;
    case CONTEXT_DISPLAY_END:
        return end_display(cell, span_is(frame->payload, "result"));
    case CONTEXT_DONE:
        take_answer(cell, checked(frame->payload));
        return STOP_NONE;
    default:
        return STOP_NONE;
    }
}

static void read_text(struct span report, const char *name, struct buffer *out)
{
    struct span value = json_get(report, name);
    if (json_type_of(value) == JSON_IS_STRING)
        (void)json_read_string(value, out);
}

void cell_fail_as_stopped(struct cell *cell, const char *outcome)
{
    struct run_result *run = &cell->result.run;
    if (cell->stop == STOP_TIMEOUT)
        run_result_fail(run, RUN_TIMEOUT, "timeout",
                        "the cell reached timeout_s, which is %.10g; %s", cell->timeout_s, outcome);
    else if (cell->stop == STOP_OUTPUT_LIMIT)
        run_result_fail(run, RUN_OUTPUT_LIMIT, "output_limit",
                        "the cell reached output_kb, which is %zu; %s", cell->output_limit / KIB,
                        outcome);
    else if (cell->stop == STOP_DISPLAY_LIMIT)
        run_result_fail(run, RUN_OUTPUT_LIMIT, "output_limit",
                        "the cell's displays exceeded %d, or %zu MiB; %s", MAX_DISPLAYS,
                        MAX_DISPLAYS_SIZE / MIB, outcome);
    else
        run_result_fail(run, RUN_ERROR, "interrupted", "the cell was interrupted; %s", outcome);
}

void cell_conclude(struct cell *cell)
{
    struct run_result *run = &cell->result.run;
    struct span report = checked(buffer_span(&cell->error_report));
    struct span value;
    if (cell->stop != STOP_NONE) {
        cell_fail_as_stopped(cell, "the context's variables are kept");
        run->exit_code = EXIT_INTERRUPTED;
    } else if (run->exit_code != 0) {
        run->status = RUN_ERROR;
        read_text(report, "type", &run->error_type);
        read_text(report, "message", &run->error_message);
    } else if (run->value.size > 0 &&
               !json_check(buffer_span(&run->value), &value, &(struct json_fault){0})) {
        run_result_fail(run, RUN_ERROR, "invalid_result", "the result is not JSON");
    }
    if (run->status != RUN_OK)
        read_text(report, "traceback", &run->traceback);
}

void cell_announce(struct cell *cell)
{
    struct run_result *run = &cell->result.run;
    double now = clock_ms();
    cell->context = NULL;
    run->usage.wall_ms = now - (cell->began_ms ?: now);
    run->usage.queue_ms = (cell->began_ms ?: now) - cell->submitted_ms;
    if (run->status != RUN_OK) {
        buffer_drop(&run->value);
        run->exit_code = run->exit_code ?: 1;
    }
    if (cell->events.done)
        event_active(cell->notice, 0, 0);
    else
        cell_free(cell);
}

const struct cell_result *cell_result_of(const struct cell *cell)
{
    return &cell->result;
}

size_t cell_result_size(const struct cell_result *result)
{
    size_t size = run_result_size(&result->run);
    for (size_t i = 0; i < result->display_count; i++)
        size += result->displays[i].bundle.size;
    return size;
}
