/*
 * The server's end of a WebSocket. It lasts as long as its held request: whichever side closes it,
 * the request is finished, and the owner then drops this.
 */
#pragma once

#include "net/http_server.h"
#include "net/websocket.h"

/* How often a ping goes out, and how long a client may take nothing before it is dropped. */
#define WEBSOCKET_PING_S 15
#define WEBSOCKET_PATIENCE_S 120

struct websocket;

/* From the loop. Neither may drop the socket. */
struct websocket_events {
    void (*message)(void *context, enum websocket_opcode opcode, struct span payload);
    void (*sent)(void *context); /* the backlog has fallen to zero */
    void *context;
};

/*
 * A browser cannot set a handshake's headers, so it offers the subprotocols "hutch" and
 * "hutch.key.KEY", with the key in unpadded base64url. False if the request has no such key.
 */
bool websocket_read_key(const struct http_request *request, struct buffer *key);
/* Fails with EINVAL, having replied nothing, if the request is not a handshake. */
int websocket_accept(struct event_base *loop, struct http_request *request,
                     struct websocket_events events, struct websocket **out, struct error *err);
/* *socket may be NULL. */
void websocket_drop(struct websocket **socket);

/* The caller bounds the backlog. */
void websocket_send(struct websocket *socket, enum websocket_opcode opcode, struct span payload);
size_t websocket_backlog(const struct websocket *socket);
/* No message is told while it is paused. */
void websocket_pause(struct websocket *socket, bool paused);
/* After the backlog. No message follows. */
void websocket_close(struct websocket *socket);
