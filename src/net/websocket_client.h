/* The client's end of a WebSocket, for the CLI. Only the handshake blocks. */
#pragma once

#include "net/http_client.h"
#include "net/websocket.h"

/* Zeroed is closed. */
struct websocket_client {
    struct http_connection *connection;
    struct websocket_reader reader;
    struct buffer outbox;
};

/*
 * Of the call, the URL, socket and keys count. Returns the status, as http_call does; unless that
 * is 101, the reply's body is added to *refusal.
 */
long websocket_client_open(struct websocket_client *client, const struct http_call *call,
                           struct buffer *refusal, struct error *err);
void websocket_client_drop(struct websocket_client *client);

/* Adds to the outbox, which the caller bounds. */
void websocket_client_send(struct websocket_client *client, enum websocket_opcode opcode,
                           struct span payload);
void websocket_client_flush(struct websocket_client *client);
/* Returns 1 with a text or binary message, or 0 if none has come. The end is a failure. */
int websocket_client_next(struct websocket_client *client, struct websocket_message *out,
                          struct error *err);
