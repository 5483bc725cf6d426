/* Adds to a file from a thread, in order, so that the loop does not wait for the disk. */
#pragma once

#include "base/buffer.h"

struct appender;
struct event_base;

/* Borrows the file. `progressed` comes from the loop after each batch, and may not drop it. */
struct appender *appender_new(struct event_base *loop, int file, void (*progressed)(void *context),
                              void *context);
/* Flushes first. *appender may be NULL. */
void appender_drop(struct appender **appender);

/* The bytes lie within the buffer, which is taken over. */
struct appendage {
    struct buffer owner;
    struct span bytes;
};

static inline struct appendage appendage_of(struct buffer *whole)
{
    struct span bytes = buffer_span(whole);
    return (struct appendage){buffer_take(whole), bytes};
}

/*
 * The file gets all of the parts or none. Small ones are written at once, unless others are
 * waiting. After a failure nothing more is written.
 */
void appender_add(struct appender *appender, const struct appendage *parts, size_t count);
/* Bytes that have yet to be written. */
size_t appender_backlog(const struct appender *appender);
/* Waits until there are none. No `progressed` comes for them. */
void appender_flush(struct appender *appender);
/* An errno, or zero. */
int appender_failure(const struct appender *appender);
