/* A branch is a cell that ends when the context has forked and its twin has opened. */
#include <stdio.h>

#include "base/memory.h"
#include "engine/context_private.h"

static void fail(struct context *context, const char *why)
{
    struct cell *cell = TAILQ_FIRST(&context->cells);
    runtime_drop(&context->twin);
    if (cell->result.run.status == RUN_OK)
        run_result_fail(&cell->result.run, RUN_ERROR, "branch_failed", "no twin was made: %s", why);
}

static void name_twin(struct context *parent, struct cell *cell)
{
    struct context_spec spec = context_spec_of(parent);
    struct context *twin = NULL;
    struct error err;
    spec.name = buffer_span(&cell->twin);
    if (context_add(parent->set, &spec, &twin, &err) < 0) {
        fail(parent, err.text);
        return;
    }
    twin->branched_from = string_format("%s", parent->name);
    twin->execution_count = parent->execution_count;
    twin->has_state = parent->has_state;
    twin->chosen_template = parent->chosen_template;
    twin->runtime = parent->twin;
    parent->twin = NULL;
    runtime_listen(twin->runtime, context_runtime_events(twin));
    (void)snprintf(cell->result.context, sizeof cell->result.context, "%s", twin->name);
}

void branch_advance(struct context *context)
{
    struct cell *cell = TAILQ_FIRST(&context->cells);
    struct run_result *run = &cell->result.run;
    if (!cell->is_answered ||
        (run->exit_code == 0 && context->twin && !runtime_process(context->twin)))
        return;
    if (run->exit_code != 0 && run->status == RUN_OK) {
        cell_conclude(cell);
        AUTO(buffer_drop) struct buffer why = buffer_take(&run->error_message);
        bool is_unsafe = span_is(buffer_span(&run->error_type), "threads");
        run_result_fail(run, RUN_ERROR, is_unsafe ? "unsafe_to_branch" : "branch_failed",
                        "no twin was made: %.400s", buffer_text(&why));
    }
    /* Nobody would learn the name of a twin whose cell has been dropped. */
    if (run->status == RUN_OK && cell->events.done)
        name_twin(context, cell);
    runtime_drop(&context->twin);
    context_finish_cell(context);
}

static void on_twin_opened(void *parent)
{
    context_advance_soon(parent);
}

static void on_twin_ended(void *parent, const struct process_end *end)
{
    fail(parent, end->failure.code ? end->failure.text : "it died at once");
    branch_advance(parent);
}

void branch_begin(struct context *context)
{
    struct cell *cell = TAILQ_FIRST(&context->cells);
    struct runtime_events events = {
        .opened = on_twin_opened, .ended = on_twin_ended, .context = context};
    struct error err;
    if (context->has_lost_state)
        fail(context, "the context has crashed, and its variables are lost");
    else if (runtime_branch(context->runtime, events, &context->twin, &err) < 0)
        fail(context, err.text);
    if (!context->twin) {
        cell->is_answered = true;
        branch_advance(context);
    }
}
