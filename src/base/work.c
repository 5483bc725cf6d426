#include "base/work.h"

#include <event2/event.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

#define LARGE_FILE_SIZE ((off_t)(8 * MIB))

struct work {
    struct work_task task;
    pthread_t thread;
    int bell;
    struct event *rung;
    atomic_int holders; /* the thread and the owner */
    atomic_bool performed;
};

static void let_go(struct work *work)
{
    if (atomic_fetch_sub(&work->holders, 1) > 1)
        return;
    if (work->task.release)
        work->task.release(work->task.data);
    fd_drop(&work->bell);
    free(work);
}

static void *perform(void *context)
{
    struct work *work = context;
    work->task.perform(work->task.data);
    atomic_store(&work->performed, true);
    (void)eventfd_write(work->bell, 1);
    let_go(work);
    return NULL;
}

static void on_bell(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct work *work = context;
    if (atomic_load(&work->performed))
        work->task.done(work->task.data);
}

int thread_start(pthread_t *thread, void *(*run)(void *context), void *context)
{
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &usual);
    int failure = pthread_create(thread, NULL, run, context);
    (void)pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return -failure;
}

struct work *work_start(struct event_base *loop, struct work_task task)
{
    struct work *work = NEW(struct work);
    work->task = task;
    work->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    atomic_init(&work->holders, 2);
    if (work->bell < 0 || thread_start(&work->thread, perform, work) < 0) {
        atomic_store(&work->holders, 1);
        let_go(work);
        return NULL;
    }
    work->rung = event_new(loop, work->bell, EV_READ, on_bell, work);
    (void)event_add(work->rung, NULL);
    return work;
}

static void *close_file(void *file)
{
    (void)close((int)(intptr_t)file);
    return NULL;
}

int unlink_in_background(int folder, const char *name)
{
    /* Its blocks are freed by whoever lets go of it last. */
    AUTO(fd_drop) int file = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (unlinkat(folder, name, 0) < 0)
        return -1;
    struct stat status;
    pthread_t thread;
    if (fstat(file, &status) == 0 && status.st_size > LARGE_FILE_SIZE &&
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        thread_start(&thread, close_file, (void *)(intptr_t)file) == 0) {
        (void)fd_take(&file);
        (void)pthread_detach(thread);
    }
    return 0;
}

static void leave(struct work **work, bool wait)
{
    struct work *left = *work;
    *work = NULL;
    if (!left)
        return;
    event_free(left->rung);
    (void)(wait ? pthread_join(left->thread, NULL) : pthread_detach(left->thread));
    let_go(left);
}

void work_drop(struct work **work)
{
    leave(work, false);
}

void work_join(struct work **work)
{
    leave(work, true);
}
