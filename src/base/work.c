#include "base/work.h"

#include <event2/event.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/fd.h"
#include "base/memory.h"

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
