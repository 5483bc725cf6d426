/*
 * Closing a socket with unread data resets it, and a client that is still sending its body then
 * never reads why it was refused. So a refused connection is drained for a while instead.
 */
#pragma once

struct event_base;
struct linger_ring;

struct linger_ring *linger_new(struct event_base *loop);
void linger_free(struct linger_ring *linger);

/* Takes over the socket, which may be -1. */
void linger_add(struct linger_ring *linger, int socket);
