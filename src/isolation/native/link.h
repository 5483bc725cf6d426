/* The server's end of a builder's socket, or the keeper's. Sending never blocks: what does not fit
 * is queued. */
#pragma once

#include "base/packet.h"
#include "isolation/native/orders.h"

struct link;

struct link_events {
    /* NULL for the keeper, which says nothing. May not free the link. fd is -1, or a descriptor
     * that it may take. */
    void (*notice)(void *context, const struct notice *notice, int *fd);
    /* May free the link. */
    void (*closed)(void *context);
    void *context;
};

/* Takes over the socket. */
struct link *link_new(struct event_base *loop, int socket, struct link_events events);
void link_drop(struct link **link);

/*
 * Takes over the descriptors. The queue is bounded by the slots: each has at most a build, a
 * measurement, a destruction and its owner's share of socket and fork orders outstanding.
 */
void link_send(struct link *link, const struct order *order, struct span tail,
               struct packet_fds fds);
