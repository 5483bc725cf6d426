/* The service's event loop: descriptors, and what to do when they are ready. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

/* Zeroed is idle. It lives in its owner, who may change `events` at any time. */
struct watcher {
    TAILQ_ENTRY(watcher) entry;
    struct watchers *set;
    int fd;
    short events; /* as for poll; zero ignores even a hang-up */
    short ready;
    void (*on_ready)(void *context, short ready);
    void *context;
};

struct watchers {
    TAILQ_HEAD(, watcher) all;
    struct watcher *next; /* to be called back in this turn */
    unsigned count;
};

/* Takes over the descriptor. */
void watcher_start(struct watcher *watcher, struct watchers *set, int fd, short events,
                   void (*on_ready)(void *context, short ready), void *context);
/* Gives the descriptor back; -1 if the watcher is idle. */
int watcher_release(struct watcher *watcher);
/* Closes the descriptor. Allowed on an idle watcher, and within any callback. */
void watcher_stop(struct watcher *watcher);

static inline bool watcher_is_active(const struct watcher *watcher)
{
    return watcher->set != NULL;
}

/* Waits for at least one to be ready, and calls back each that is. */
void watchers_turn(struct watchers *set);
