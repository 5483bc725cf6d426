/* What the load client calls. Either kind takes a function's arguments and yields its value. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

#define REPLY_LIMIT MIB
#define REPLY_TIMEOUT_S 120

/* A server on loopback that answers POST /v1/run. */
struct http_target {
    uint16_t port;
    const char *key;
    const char *language;
    const char *code;
};

/*
 * *connection starts as -1 and is kept open between calls; the caller closes it. On success
 * *result is a checked JSON value that points into *reply, which must start empty.
 */
MUST_USE int http_call(const struct http_target *target, int *connection, const char *arguments,
                       struct buffer *reply, struct span *result, struct error *err);

/* Runs the NULL-terminated command with arguments as one more word. It must print the value. */
MUST_USE int exec_call(char *const *command, const char *arguments, struct buffer *reply,
                       struct span *result, struct error *err);
