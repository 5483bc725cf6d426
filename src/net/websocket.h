/* WebSocket framing (RFC 6455), for either end. It does no I/O, and knows no extensions. */
#pragma once

#include "base/buffer.h"

#define WEBSOCKET_MAX_MESSAGE (4 * MIB)

enum websocket_opcode {
    WEBSOCKET_CONTINUATION = 0,
    WEBSOCKET_TEXT = 1,
    WEBSOCKET_BINARY = 2,
    WEBSOCKET_CLOSE = 8,
    WEBSOCKET_PING = 9,
    WEBSOCKET_PONG = 10,
};

enum websocket_status {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_PROTOCOL_ERROR = 1002,
    WEBSOCKET_BAD_TEXT = 1007,
    WEBSOCKET_TOO_BIG = 1009,
};

/* Only a client's frames are masked. */
void websocket_add_frame(struct buffer *out, enum websocket_opcode opcode, struct span payload,
                         bool masked);
void websocket_add_close(struct buffer *out, enum websocket_status status, bool masked);

/* Zeroed, but for `masked`. The owner adds what arrives to `inbox`. */
struct websocket_reader {
    bool masked;
    struct buffer inbox;
    size_t taken;
    struct buffer fragments;
    enum websocket_opcode fragmented; /* the kind of message that they begin; zero if none */
};

struct websocket_message {
    enum websocket_opcode opcode;
    struct span payload; /* until the reader is next used */
};

/* Returns 1, 0 if more bytes are needed, or minus the status with which to close. */
int websocket_next(struct websocket_reader *reader, struct websocket_message *out);
void websocket_reader_drop(struct websocket_reader *reader);

/* Adds the Sec-WebSocket-Accept that answers this Sec-WebSocket-Key. */
void websocket_add_accept(struct buffer *out, struct span key);
