/*
 * Pumps bytes both ways between two stream sockets. It reads from one only while the other takes
 * what was read, so it holds at most RELAY_CHUNK each way beyond the first bytes. An end of stream
 * is passed on as a half-close, and a failure as a reset. It has no timeout of its own.
 */
#pragma once

#include "base/macros.h"
#include "base/span.h"

#define RELAY_CHUNK (128 * KIB)

struct event_base;
struct relay;

struct relay_end {
    int socket;             /* non-blocking and connected, or connecting; the relay owns it */
    struct span send_first; /* copied, and written to this socket before anything else */
};

/* From the loop, never from relay_start, once both ways have ended. It should drop the relay. */
typedef void relay_ended(void *context);

struct relay *relay_start(struct event_base *loop, struct relay_end one, struct relay_end other,
                          relay_ended *ended, void *context);
/* Closes both sockets, with a reset unless both ways ended cleanly. *relay may be NULL. */
void relay_drop(struct relay **relay);

/* Closes a socket so that its peer sees a reset rather than an end of stream. */
void socket_reset(int *socket);
