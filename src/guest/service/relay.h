/* Moves bytes between one child's streams and the server, as far as credit allows. */
#pragma once

#include <sys/types.h>

#include "guest/service/watcher.h"
#include "guest/service_protocol.h"

struct child;

struct relay_stream {
    struct watcher watcher;
    struct child *child;
    /* Into the child. */
    struct buffer pending;
    size_t earned; /* credit that the server has not been told of */
    bool ending;
    /* Out of it: bytes that must be sent before anything that follows them. */
    size_t owed;
};

struct relay {
    struct relay_stream streams[STREAM_COUNT];
    size_t credit;
    unsigned flushes;
};

void relay_open(struct child *child, const int streams[STREAM_COUNT]);
/* Output from whoever still holds the child's pipes is discarded from now on. */
void relay_close(struct child *child);

/* These two free the child once it has exited and its output has been sent. */
void relay_obey(struct child *child, const struct message *message);
void relay_advance(struct child *child);

/* Counts all the output that is waiting now. A background process could write for ever. */
void relay_owe_everything(struct child *child);
pid_t relay_foreground_group(const struct child *child);
