/* Blocking work, on a thread of its own. For the server's side only. */
#pragma once

#include <pthread.h>

struct event_base;
struct work;

struct work_task {
    void (*perform)(void *data); /* on the thread; may touch nothing but data */
    void (*done)(void *data);    /* on the loop, afterwards; it may drop the work */
    void (*release)(void *data); /* on either, once both are finished with data; may be NULL */
    void *data;
};

/* The caller bounds how many it has at once. NULL, after `release`, if no thread can be had. */
struct work *work_start(struct event_base *loop, struct work_task task);

/* `done` is not called after this, though `perform` runs to its end. *work may be NULL. */
void work_drop(struct work **work);
/* The same, but first waits for `perform`. */
void work_join(struct work **work);

/* One that takes no signals, which belong to the event loop. Returns a negative errno. */
int thread_start(pthread_t *thread, void *(*run)(void *context), void *context);

/* As unlinkat, but a thread waits for a large file's blocks to be freed. */
int unlink_in_background(int folder, const char *name);
