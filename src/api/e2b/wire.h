/* The small encodings of E2B's protocols. Nothing here knows of requests or sandboxes. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

#define CONNECT_MAX_MESSAGE (16 * MIB)

enum connect_flag { CONNECT_MESSAGE = 0, CONNECT_COMPRESSED = 1, CONNECT_END = 2 };

/*
 * Takes one of a client's frames off *rest and returns 1, or returns 0 if more must come. Fails
 * with ENOTSUP if it is compressed, E2BIG, or EBADMSG.
 */
int connect_frame_next(struct span *rest, struct span *message, struct error *err);
void connect_frame_add(struct buffer *out, enum connect_flag flag, struct span message);

/* Adds the user's name from an Authorization header. False if the header is malformed. */
MUST_USE bool e2b_read_basic_user(struct span header, struct buffer *out);

/* Adds KEY=value, NUL-terminated, for each pair of a list's `metadata` argument. */
MUST_USE bool e2b_read_metadata_filter(struct span argument, struct buffer *out);

/* RFC 3339, as microseconds since 1970; zero for an earlier time. */
MUST_USE bool e2b_read_time(struct span text, uint64_t *us);

struct signed_terms {
    struct span path;
    const char *operation; /* "read" or "write" */
    struct span user;
    struct span expiry; /* empty for none */
};

void e2b_write_signature(struct buffer *out, const struct signed_terms *terms, const char *token);

/* Adds JSON and a newline, escaping the characters that Python's client also takes for newlines. */
void e2b_write_line(struct buffer *out, struct span json);
