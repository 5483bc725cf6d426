#include "guest/service/watcher.h"

#include <poll.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/memory.h"

void watcher_start(struct watcher *watcher, struct watchers *set, int fd, short events,
                   void (*on_ready)(void *context, short ready), void *context)
{
    *watcher = (struct watcher){
        .set = set, .fd = fd, .events = events, .on_ready = on_ready, .context = context};
    TAILQ_INSERT_TAIL(&set->all, watcher, entry);
    set->count++;
}

int watcher_release(struct watcher *watcher)
{
    struct watchers *set = watcher->set;
    if (!set)
        return -1;
    if (set->next == watcher)
        set->next = TAILQ_NEXT(watcher, entry);
    TAILQ_REMOVE(&set->all, watcher, entry);
    set->count--;
    int fd = watcher->fd;
    *watcher = (struct watcher){0};
    return fd;
}

void watcher_stop(struct watcher *watcher)
{
    int fd = watcher_release(watcher);
    fd_drop(&fd);
}

void watchers_turn(struct watchers *set)
{
    struct pollfd *polled = memory_zeroed(set->count * sizeof *polled);
    struct watcher *watcher = NULL;
    size_t count = 0;
    TAILQ_FOREACH(watcher, &set->all, entry)
    polled[count++] = (struct pollfd){watcher->events ? watcher->fd : -1, watcher->events, 0};
    if (poll(polled, count, -1) < 0 && errno != EINTR && errno != ENOMEM)
        _Exit(EXIT_FAILURE);
    count = 0;
    TAILQ_FOREACH(watcher, &set->all, entry)
    watcher->ready = polled[count++].revents;
    free(polled);

    for (watcher = TAILQ_FIRST(&set->all); watcher; watcher = set->next) {
        set->next = TAILQ_NEXT(watcher, entry);
        if (watcher->ready && watcher->events)
            watcher->on_ready(watcher->context, watcher->ready);
    }
}
