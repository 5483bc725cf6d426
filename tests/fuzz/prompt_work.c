/* Stands in for base/work.c. With no threads, an input has the same effect each time. */
/* NOLINTBEGIN: the linker calls these in place of work.c's. */
#define work_start __wrap_work_start
#define work_drop __wrap_work_drop
#define work_join __wrap_work_join
/* NOLINTEND */

#include "base/work.h"
#include "fuzz.h"

#include <event2/event.h>
#include <stdlib.h>

struct work {
    struct work_task task;
    struct event *due;
};

static void on_due(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct work *work = context;
    work->task.done(work->task.data);
}

struct work *work_start(struct event_base *loop, struct work_task task)
{
    struct work *work = NEW(struct work);
    *work = (struct work){task, event_new(loop, -1, 0, on_due, work)};
    task.perform(task.data);
    event_active(work->due, 0, 0);
    return work;
}

void work_drop(struct work **work)
{
    struct work *dropped = *work;
    *work = NULL;
    if (!dropped)
        return;
    event_free(dropped->due);
    if (dropped->task.release)
        dropped->task.release(dropped->task.data);
    free(dropped);
}

void work_join(struct work **work)
{
    work_drop(work);
}
