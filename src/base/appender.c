#include "base/appender.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/work.h"

/* Writing so much takes about as long as starting a thread. */
#define SMALL_SIZE (128 * KIB)

struct batch {
    int file;
    struct appendage *parts;
    size_t count;
    size_t size;
    int failure;
};

struct appender {
    struct event_base *loop;
    void (*progressed)(void *context);
    void *context;
    struct batch waiting;
    struct batch writing; /* the thread's, while there is work */
    struct work *work;
    int failure;
};

static void write_batch(struct batch *batch)
{
    off_t start = lseek(batch->file, 0, SEEK_END);
    for (size_t i = 0; i < batch->count; i++) {
        struct span bytes = batch->parts[i].bytes;
        if (!batch->failure && fd_write_all(batch->file, bytes.data, bytes.size) < 0) {
            batch->failure = errno;
            UNUSED int mended = ftruncate(batch->file, start);
        }
        buffer_drop(&batch->parts[i].owner);
    }
}

static void take_waiting(struct appender *appender)
{
    appender->writing = appender->waiting;
    appender->writing.failure = appender->failure;
    appender->waiting = (struct batch){.file = appender->waiting.file};
}

static void settle(struct appender *appender)
{
    appender->failure = appender->failure ?: appender->writing.failure;
    free(appender->writing.parts);
    appender->writing = (struct batch){0};
}

static void perform(void *appender)
{
    write_batch(&((struct appender *)appender)->writing);
}

static void on_written(void *context);

static void start(struct appender *appender)
{
    if (appender->work || appender->waiting.count == 0)
        return;
    take_waiting(appender);
    if (appender->writing.size > SMALL_SIZE)
        appender->work = work_start(
            appender->loop,
            (struct work_task){.perform = perform, .done = on_written, .data = appender});
    if (appender->work)
        return;
    write_batch(&appender->writing);
    settle(appender);
}

static void on_written(void *context)
{
    struct appender *appender = context;
    work_join(&appender->work);
    settle(appender);
    start(appender);
    appender->progressed(appender->context);
}

struct appender *appender_new(struct event_base *loop, int file, void (*progressed)(void *context),
                              void *context)
{
    struct appender *appender = NEW(struct appender);
    *appender = (struct appender){
        .loop = loop, .progressed = progressed, .context = context, .waiting.file = file};
    return appender;
}

void appender_drop(struct appender **appender)
{
    if (*appender)
        appender_flush(*appender);
    free(*appender);
    *appender = NULL;
}

void appender_add(struct appender *appender, const struct appendage *parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        APPEND(appender->waiting.parts, appender->waiting.count) = parts[i];
        appender->waiting.size += parts[i].bytes.size;
    }
    start(appender);
}

size_t appender_backlog(const struct appender *appender)
{
    return appender->waiting.size + appender->writing.size;
}

void appender_flush(struct appender *appender)
{
    if (!appender->work)
        return;
    work_join(&appender->work);
    settle(appender);
    take_waiting(appender);
    write_batch(&appender->writing);
    settle(appender);
}

int appender_failure(const struct appender *appender)
{
    return appender->failure;
}
