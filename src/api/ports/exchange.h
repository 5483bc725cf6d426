/*
 * One admitted request on its way to a guest, and the response on its way back. It reads from one
 * side only while the other has taken what was read.
 */
#pragma once

#include "api/api.h"
#include "api/ports/heads.h"

#define PORT_IDLE_TIMEOUT_S 300

struct port_exchange;

/* Each comes from the loop, ends the exchange, and should drop it. */
struct port_exchange_events {
    /* The client has been sent the whole response. */
    void (*completed)(void *context);
    /* The client has been sent no part of a final response. */
    void (*refused)(void *context, struct refusal refusal);
    /* Too late for a refusal, or nobody to tell. */
    void (*broken)(void *context);
    /* The guest has accepted a WebSocket. Each side must still be sent its bytes. */
    void (*upgraded)(void *context, struct span for_client, struct span for_guest);
    void *context;
};

/* Copies what it needs. `rest` is what the client has sent after the head. */
struct port_exchange *port_exchange_new(const struct http_head *request, struct http_framing body,
                                        struct port_secrets secrets, struct span rest);
/* Borrows the sockets. */
void port_exchange_start(struct port_exchange *exchange, struct event_base *loop, int client,
                         int guest, struct port_exchange_events events);
/* *exchange may be NULL. */
void port_exchange_drop(struct port_exchange **exchange);
