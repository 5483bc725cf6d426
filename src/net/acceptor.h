/* Takes connections off a listening socket, and outlasts a shortage of descriptors. */
#pragma once

#include <stddef.h>
#include <sys/socket.h>

/* About how many descriptors `starved` should free. */
#define EVICTIONS_WHEN_STARVED 32

struct acceptor;
struct event_base;

struct acceptor_events {
    /* Takes over the socket, which is non-blocking. */
    void (*arrived)(void *context, int socket, const struct sockaddr *peer, socklen_t peer_size);
    /* No descriptor is to be had. It should free some if it can; either way there is a new try. */
    void (*starved)(void *context);
    void *context;
};

/* Takes over the listener. The events may not drop the acceptor. */
struct acceptor *acceptor_new(struct event_base *loop, int listener, struct acceptor_events events);
/*
 * Takes the connections that are waiting, and then drops it. Closing at once would reset them, and
 * their clients could not know whether a request had been acted on.
 */
void acceptor_finish(struct acceptor **acceptor);
/* Closes the listener. *acceptor may be NULL. */
void acceptor_drop(struct acceptor **acceptor);

/* So many connections, unless that is over 1/`part` of the process's limit on descriptors. */
size_t descriptor_share(size_t wanted, unsigned part);
