/* The sandboxes that are in use, by id, and the way in to their ports. */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

#include "engine/guest.h"
#include "engine/id.h"

struct gateway;
struct key;
struct port_dial;
struct port_token;

/* Part of whatever owns the guest. Zeroed is unlisted. */
struct listing {
    LIST_ENTRY(listing) entry;
    struct id id;    /* kept after the listing is removed */
    struct key *key; /* whose it is; NULL for the engine's own */
    struct guest *guest;
    struct gateway *const *gateway;
    LIST_HEAD(, port_dial) dials;
    double dialled_ms;         /* when the last of them ended */
    const char *token_for_all; /* opens each of its ports; the owner's, and may be NULL */
    uint16_t served_port;      /* where the server itself listens, for the guest alone; or zero */
    struct port_token *tokens;
    size_t token_count;
};

struct directory {
    struct id node_prefix;
    LIST_HEAD(, listing) listings;
};

/* Gives the listing its id. `gateway` is where the owner keeps the sandbox's, which may be NULL. */
void directory_add(struct directory *directory, struct key *key, struct listing *listing,
                   struct guest *guest, struct gateway *const *gateway);
/* NULL if there is none. Do not keep the result beyond this turn of the loop. */
struct listing *directory_find(const struct directory *directory, const struct key *key,
                               struct span id);
/* The same for a caller that is then asked for one of the listing's own secrets. */
struct listing *directory_find_of_any_key(const struct directory *directory, struct span id);
/* Call it before the guest is dropped. Does nothing if the listing is unlisted. */
void listing_remove(struct listing *listing);

/* The secret that opens this one port until the listing is removed; NULL if none was issued. */
const char *listing_token(const struct listing *listing, uint16_t port);
/* Makes the port's token unless it has one. */
const char *listing_issue_token(struct listing *listing, uint16_t port);

/* Both come from the loop, at most once, and may drop the dial. */
struct port_dial_events {
    /* ECONNREFUSED if nothing listens, and EADDRINUSE if the port leads back to the host. */
    socket_opened *connected;
    void (*unlisted)(void *context); /* before `connected`, which then never comes, or after */
    void *context;
};

/* Connects to a port on the sandbox's 127.0.0.1. The caller bounds the wait. */
struct port_dial *listing_dial(struct listing *listing, struct event_base *loop, uint16_t port,
                               struct port_dial_events events);
/* *dial may be NULL. */
void port_dial_drop(struct port_dial **dial);
