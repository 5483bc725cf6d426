/* Runs a context's cells in order, stops them, and replaces an interpreter that has ended. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/timer.h"
#include "engine/context_private.h"
#include "engine/context_wire.h"

/* A cell is interrupted this often and this many times, and then its interpreter is killed. */
#define INTERRUPT_INTERVAL_MS 500
#define MAX_INTERRUPTS 5
/* The next cell waits this long after a signal, which might otherwise land in it. */
#define SIGNAL_SETTLING_MS 25
#define BRANCH_TIMEOUT_MS 30e3

#define STATE_IS_LOST "its variables are lost, and the next cell starts afresh"

static struct cell *running_cell(const struct context *context)
{
    struct cell *first = TAILQ_FIRST(&context->cells);
    return first && first->began_ms > 0 ? first : NULL;
}

void context_advance_soon(struct context *context)
{
    event_active(context->advance, 0, 0);
}

void context_finish_cell(struct context *context)
{
    struct cell *cell = TAILQ_FIRST(&context->cells);
    TAILQ_REMOVE(&context->cells, cell, entry);
    cell_announce(cell);
    inquest_drop(&context->inquest);
    (void)evtimer_del(context->timer);
    if (!TAILQ_EMPTY(&context->cells))
        context_advance_soon(context);
}

static void lose_runtime(struct context *context)
{
    struct cell *cell = running_cell(context);
    if (cell) {
        cell->result.state_lost = true;
        cell->result.run.exit_code = cell->result.run.exit_code ?: 128 + SIGKILL;
    }
    runtime_drop(&context->twin);
    runtime_drop(&context->runtime);
    context->has_lost_state |= context->has_state;
    context->has_state = false;
    context->signals_sent = 0;
}

void context_abort(struct context *context, const char *type, const char *why)
{
    lose_runtime(context);
    for (struct cell *cell; (cell = TAILQ_FIRST(&context->cells));) {
        run_result_fail(&cell->result.run, RUN_ERROR, type, "the cell did not %s: %s",
                        cell->began_ms > 0 ? "finish" : "begin", why);
        context_finish_cell(context);
    }
}

static void send_interrupt(struct context *context)
{
    struct process *process = runtime_process(context->runtime);
    /* In this order, or the cell could go on as if its child had simply ended. */
    process_signal(process, SIGINT, REACH_PROCESS);
    process_signal(process, context->signals_sent == 0 ? SIGINT : SIGKILL, REACH_OFFSPRING);
    context->signals_sent++;
    context->signalled_ms = clock_ms();
    timer_arm(context->timer, INTERRUPT_INTERVAL_MS);
}

static void stop_cell(struct context *context, enum cell_stop stop)
{
    struct cell *cell = running_cell(context);
    if (stop == STOP_NONE || cell->stop != STOP_NONE || cell->kind != CELL_CODE ||
        !context->runtime)
        return;
    cell->stop = stop;
    send_interrupt(context);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *owner)
{
    struct context *context = owner;
    struct cell *cell = running_cell(context);
    if (!cell) {
        context_advance_soon(context);
    } else if (*context->set->home.is_paused) {
        timer_arm(context->timer,
                  INTERRUPT_INTERVAL_MS); /* it could not obey, and would be killed */
    } else if (cell->kind == CELL_BRANCH) {
        run_result_fail(&cell->result.run, RUN_ERROR, "branch_failed",
                        "the context did not answer and was killed: " STATE_IS_LOST);
        lose_runtime(context);
        context_finish_cell(context);
    } else if (cell->stop == STOP_NONE) {
        stop_cell(context, STOP_TIMEOUT);
    } else if (context->signals_sent < MAX_INTERRUPTS) {
        send_interrupt(context);
    } else {
        cell_fail_as_stopped(cell, "it would not stop, so the context was killed: " STATE_IS_LOST);
        lose_runtime(context);
        context_finish_cell(context);
    }
}

static void begin_code(struct context *context, struct cell *cell)
{
    struct process *process = runtime_process(context->runtime);
    AUTO(buffer_drop) struct buffer request = {0};
    cell->result.execution_count = ++context->execution_count;
    cell->result.restarted = context->has_lost_state;
    context->has_lost_state = false;
    context->has_state = true;
    wire_write_cell(&request, &(struct wire_cell){.code = buffer_span(&cell->code),
                                                  .variables = buffer_span(&cell->variables),
                                                  .count = context->execution_count,
                                                  .room = cell->output_limit,
                                                  .follows_signal = context->signals_sent > 0});
    context->signals_sent = 0;
    buffer_drop(&cell->code);
    inquest_prepare(&context->inquest, context->set->home.service);
    process_mark(process);
    process_write(process, STREAM_CHANNEL, buffer_span(&request));
    if (cell->timeout_s > 0)
        timer_arm(context->timer, cell->timeout_s * 1e3);
    cell_show_progress(cell);
}

/* One that has run nothing yet is replaced if another template suits the cell better. */
static void provide_runtime(struct context *context, struct cell *cell)
{
    if (context->runtime && (context->has_state || cell->has_chosen || cell->kind != CELL_CODE))
        return;
    const struct context_home *home = &context->set->home;
    struct context_spec spec = context_spec_of(context);
    struct catalog_entry *template = runtime_template_for(home, &spec, buffer_span(&cell->code));
    if (context->runtime && template == context->chosen_template)
        return;
    runtime_drop(&context->runtime);
    cell->runtimes_started++;
    context->chosen_template = template;
    context->runtime = runtime_start(home, &spec, template, context_runtime_events(context));
}

static void on_advance(UNUSED evutil_socket_t fd, UNUSED short what, void *owner)
{
    struct context *context = owner;
    struct cell *cell = TAILQ_FIRST(&context->cells);
    if (cell && cell->began_ms > 0 && cell->kind == CELL_BRANCH) {
        branch_advance(context);
        return;
    }
    if (!cell || cell->began_ms > 0)
        return;
    provide_runtime(context, cell);
    cell->has_chosen = true;
    double unsettled_ms = context->signalled_ms + SIGNAL_SETTLING_MS - clock_ms();
    if (unsettled_ms > 0)
        timer_arm(context->timer, unsettled_ms);
    if (unsettled_ms > 0 || !runtime_process(context->runtime))
        return;
    (void)evtimer_del(context->timer);
    cell->began_ms = clock_ms();
    cell->result.run.usage.template = runtime_template_name(context->runtime);
    if (cell->kind == CELL_CODE) {
        begin_code(context, cell);
    } else if (cell->kind == CELL_BRANCH) {
        timer_arm(context->timer, BRANCH_TIMEOUT_MS);
        branch_begin(context);
    } else {
        context_finish_cell(context);
    }
}

static void on_opened(void *context)
{
    context_advance_soon(context);
}

/* What is written between cells belongs to none. What a failed start writes explains it. */
static void on_output(void *owner, enum stream stream, struct span bytes)
{
    struct context *context = owner;
    struct cell *first = TAILQ_FIRST(&context->cells);
    if (running_cell(context))
        stop_cell(context, cell_add_output(first, stream, bytes));
    else if (first && first->kind == CELL_CODE && !runtime_process(context->runtime))
        (void)cell_add_output(first, stream, bytes);
}

static void on_frame(void *owner, const struct frame *frame)
{
    struct context *context = owner;
    struct cell *cell = running_cell(context);
    if (!cell || cell->is_answered)
        return;
    /* It cannot answer a cell that it has not read, and the next would pile up behind that. */
    if (process_backlog(runtime_process(context->runtime), STREAM_CHANNEL) > 0)
        return;
    stop_cell(context, cell_add_frame(cell, frame));
    if (!cell->is_answered)
        return;
    if (cell->kind == CELL_BRANCH) {
        context_advance_soon(context);
        return;
    }
    if (cell->stop != STOP_NONE)
        process_signal(runtime_process(context->runtime), SIGKILL, REACH_OFFSPRING);
    cell_conclude(cell);
    context_finish_cell(context);
}

static void explain_end(struct cell *cell, const struct process_end *end, struct buffer *out)
{
    int signal = end->exit.signal;
    if (!end->failure.code)
        cell->result.run.exit_code = end->exit.code & 0xFF;
    if (end->failure.code)
        buffer_add_text(out, end->failure.text);
    else if (signal > 0 && signal < SIGRTMIN)
        buffer_printf(out, "it was ended by signal %d (%s)", signal, strsignal(signal));
    else
        buffer_printf(out, "it exited with code %d", end->exit.code);
}

static void fail_for_end(struct cell *cell, const struct process_end *end)
{
    struct run_result *run = &cell->result.run;
    AUTO(buffer_drop) struct buffer why = {0};
    explain_end(cell, end, &why);
    if (end->failure.code == ESHUTDOWN)
        run_result_fail(run, RUN_ERROR, "sandbox_lost", "%s", why.data);
    else if (cell->began_ms == 0)
        run_result_fail(run, RUN_ERROR, end->failure.code == EINVAL ? "bad_folder" : "start_failed",
                        "the context's interpreter did not start: %s", why.data);
    else if (cell->stop != STOP_NONE)
        cell_fail_as_stopped(cell, "the context died of that: " STATE_IS_LOST);
    else
        run_result_fail(run, RUN_ERROR, "context_crashed",
                        "the context crashed: %s; " STATE_IS_LOST, why.data);
}

/* Until then, the cell counts as running although it has no runtime. */
static void on_verdict(void *owner, bool out_of_memory)
{
    struct context *context = owner;
    if (out_of_memory)
        run_result_fail(
            &running_cell(context)->result.run, RUN_MEMORY_LIMIT, "memory_limit",
            "the sandbox reached limits.memory_mb, and the context was killed: " STATE_IS_LOST);
    context_finish_cell(context);
}

static void on_ended(void *owner, const struct process_end *end)
{
    struct context *context = owner;
    struct cell *cell = TAILQ_FIRST(&context->cells);
    /* A cell that has not begun fails only if the interpreter was started for it. */
    bool is_hit = cell && (cell->began_ms > 0 || cell->runtimes_started > 0);
    lose_runtime(context);
    if (!is_hit) {
        context_advance_soon(context);
        return;
    }
    bool is_stillborn = cell->kind == CELL_START;
    fail_for_end(cell, end);
    if (cell->kind == CELL_CODE && cell->began_ms > 0 && end->exit.signal == SIGKILL &&
        !end->failure.code) {
        (void)evtimer_del(context->timer);
        inquest_open(&context->inquest, context->set->home.service, on_verdict, context);
        return;
    }
    context_finish_cell(context);
    if (is_stillborn)
        context_delete(context);
}

struct runtime_events context_runtime_events(struct context *context)
{
    return (struct runtime_events){.opened = on_opened,
                                   .output = on_output,
                                   .frame = on_frame,
                                   .ended = on_ended,
                                   .context = context};
}

void context_init(struct context *context)
{
    struct event_base *loop = service_loop(context->set->home.service);
    TAILQ_INIT(&context->cells);
    context->timer = evtimer_new(loop, on_timer, context);
    context->advance = event_new(loop, -1, 0, on_advance, context);
}

static int check_request(const struct context *context, const struct cell_request *request,
                         struct error *err)
{
    size_t count = 0;
    size_t size = request->code.size;
    const struct cell *cell = NULL;
    TAILQ_FOREACH(cell, &context->cells, entry)
    {
        count += cell->began_ms == 0;
        size += cell->code.size;
    }
    if (request->code.size > MAX_CELL_SIZE)
        return error_set(err, E2BIG, "code is over %zu MiB; put the data in a file",
                         MAX_CELL_SIZE / MIB);
    if (count >= MAX_WAITING_CELLS || size > MAX_WAITING_SIZE)
        return error_set(err, EBUSY,
                         "%zu cells are waiting in the context %s; let them run, or interrupt it",
                         count, context->name);
    if (request->kind != CELL_BRANCH)
        return 0;
    if (context->language != LANGUAGE_PYTHON)
        return error_set(err, EINVAL, "only a Python context can be branched");
    return contexts_check_name(context->set, request->twin, err);
}

int context_submit(struct context *context, const struct cell_request *request,
                   struct cell_events events, struct cell **out, struct error *err)
{
    if (check_request(context, request, err) < 0)
        return error_result(err);
    const struct context_home *home = &context->set->home;
    struct cell *cell = cell_new(service_loop(home->service), request, events);
    cell->context = context;
    (void)snprintf(cell->result.context, sizeof cell->result.context, "%s", context->name);
    TAILQ_INSERT_TAIL(&context->cells, cell, entry);
    context_advance_soon(context);
    *out = cell;
    return 0;
}

bool context_interrupt(struct context *context)
{
    struct cell *cell = TAILQ_FIRST(&context->cells);
    if (!cell || cell->kind != CELL_CODE)
        return false;
    if (cell->began_ms > 0) {
        stop_cell(context, STOP_INTERRUPT);
    } else {
        cell_fail_as_stopped(cell, "it had not begun");
        context_finish_cell(context);
    }
    return true;
}

void cell_drop(struct cell **cell)
{
    struct cell *dropped = *cell;
    *cell = NULL;
    if (!dropped)
        return;
    struct context *context = dropped->context;
    dropped->events = (struct cell_events){0};
    if (context && dropped->began_ms > 0) {
        stop_cell(context, STOP_INTERRUPT);
        return;
    }
    if (context) {
        TAILQ_REMOVE(&context->cells, dropped, entry);
        context_advance_soon(context);
    }
    cell_free(dropped);
}
