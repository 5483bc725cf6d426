/* What callers ask of a sandbox, and their waiting for it. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/box/parts.h"

struct box_task *task_new(struct boxes *boxes, struct box *box, enum box_state expected,
                          struct box_task_events events)
{
    struct box_task *task = NEW(struct box_task);
    *task = (struct box_task){.boxes = boxes, .box = box, .expected = expected, .events = events};
    if (box) {
        LIST_INSERT_HEAD(&box->tasks, task, entry);
        box_wake(box);
    }
    return task;
}

const char *box_task_creation(const struct box_task *task)
{
    return task && task->created.text[0] ? task->created.text : NULL;
}

static void leave_box(struct box_task *task)
{
    if (task->box)
        LIST_REMOVE(task, entry);
    task->box = NULL;
}

/* A sandbox whose id nobody was given would only use up room. */
static void settle_creation(struct box_task *task, bool acknowledged)
{
    struct box *box = NULL;
    if (!task->created.text[0] ||
        boxes_find(task->boxes, task->creator, span_of(task->created.text), &box,
                   &(struct error){0}) < 0)
        return;
    box->is_new = false;
    box->used_ms = clock_ms();
    if (!acknowledged)
        box_delete(box, "its creation was given up");
}

static void on_stored(void *context, const struct error *failure)
{
    struct box_task *task = context;
    failure = task->failure.code ? &task->failure : failure;
    settle_creation(task, !failure);
    task->events.done(task->events.context, failure, buffer_span(&task->json));
    buffer_drop(&task->json);
    free(task);
}

void task_finish(struct box_task *task)
{
    leave_box(task);
    task->storing = ledger_await(task->boxes->ledger, on_stored, task);
}

void box_task_drop(struct box_task **task)
{
    struct box_task *dropped = *task;
    *task = NULL;
    if (!dropped)
        return;
    if (dropped->awaited_by)
        *dropped->awaited_by = NULL;
    leave_box(dropped);
    ledger_cancel(&dropped->storing);
    settle_creation(dropped, false);
    buffer_drop(&dropped->json);
    free(dropped);
}

void box_finish_tasks(struct box *box, const struct error *failure)
{
    enum box_state state = box_state_of(box);
    for (struct box_task *next, *task = LIST_FIRST(&box->tasks); task; task = next) {
        next = LIST_NEXT(task, entry);
        if (failure)
            task->failure = *failure;
        else if (task->expected == BOX_STATE_COUNT || task->expected == state)
            box_describe(&task->json, box);
        else if (box->first_files_failed)
            (void)error_set(&task->failure, EINVAL,
                            "files: they cannot be written; keep them within limits.disk_mb, and "
                            "give none the path of a folder");
        else if (box->stopped_unasked)
            (void)error_set(&task->failure, EHOSTUNREACH, "%s", box->terms.interruption);
        else
            (void)error_set(&task->failure, EHOSTDOWN, "another request has left the sandbox %s",
                            box_state_names[state]);
        task_finish(task);
    }
}

static void inspect(struct box *box)
{
    if (box->phase != PHASE_UP)
        return;
    /* One inspection after another must not put off the answer to the first for ever. */
    double since_ms = box->measuring || box->walking ? box->awaited_ms : clock_ms();
    box_measure(box);
    box->awaited_ms = since_ms;
    box->walking = true;
    box_arm_watch(box);
    disk_meter_walk_soon(&box->meter);
}

static struct box_task *delete_now(struct box *box, struct box_task_events events)
{
    struct box_task *task = task_new(box->boxes, NULL, BOX_STATE_COUNT, events);
    buffer_printf(&task->json, "{\"deleted\":\"%s\"}", box_id(box));
    box_delete(box, "the sandbox was deleted");
    task_finish(task);
    return task;
}

struct box_task *box_act(struct box *box, enum box_action action, struct box_task_events events)
{
    struct box_terms *terms = &box->terms;
    if (action == BOX_DELETE)
        return delete_now(box, events);
    if (action == BOX_INSPECT) {
        inspect(box);
        return task_new(box->boxes, box, BOX_STATE_COUNT, events);
    }
    /* There is nothing to pause in one that is stopped. */
    if (action == BOX_PAUSE && terms->wanted == BOX_STOPPED)
        return task_new(box->boxes, box, BOX_STOPPED, events);
    if (action == BOX_STOP && terms->wanted != BOX_STOPPED)
        terms->stopped_us = wall_clock_us();
    terms->wanted = action == BOX_PAUSE  ? BOX_PAUSED
                    : action == BOX_STOP ? BOX_STOPPED
                                         : BOX_RUNNING;
    box->must_end |= action == BOX_RESTART && box->phase != PHASE_DOWN;
    box->stopped_unasked = box->failed_to_start = false;
    box->recent_losses = 0;
    box->used_ms = clock_ms();
    if (terms->wanted == BOX_RUNNING && terms->expires_us == 0)
        box_renew(box);
    box_arm_watch(box);
    box_store(box);
    return task_new(box->boxes, box, terms->wanted, events);
}

struct box_task *box_extend(struct box *box, struct lifetime lifetime,
                            struct box_task_events events)
{
    box->terms.lifetime = lifetime;
    box->used_ms = clock_ms();
    box_renew(box);
    box_store(box);
    return task_new(box->boxes, box, BOX_STATE_COUNT, events);
}

void box_stop_clock(struct box *box)
{
    box->terms.expires_us = 0;
    box_arm_watch(box);
    box_store(box);
}

struct box_task *box_set_network(struct box *box, struct network_policy **narrowed,
                                 struct box_task_events events)
{
    box_terms_drop_network(&box->terms);
    box->terms.narrowed = *narrowed;
    *narrowed = NULL;
    box->network_is_stale = true;
    box_store(box);
    return task_new(box->boxes, box, BOX_STATE_COUNT, events);
}
