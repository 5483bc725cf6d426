/* Finds where the body of an HTTP/1 message ends, while passing it on. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "net/http_head.h"

/* Of a chunk's size line, and of all trailers together. */
#define HTTP_FRAMING_MAX_LINE (8 * KIB)

enum http_framing_kind {
    FRAMING_NONE,
    FRAMING_LENGTH,
    FRAMING_CHUNKED,
    FRAMING_UNTIL_CLOSE,
};

struct http_framing {
    enum http_framing_kind kind;
    enum { CHUNK_SIZE, CHUNK_DATA, CHUNK_END, CHUNK_TRAILERS, CHUNKS_DONE } stage;
    uint64_t left; /* of the body, or of the chunk */
    size_t trailer_size;
    bool unwraps; /* only the chunks' data is passed on */
};

/* Fails with EBADMSG unless the head says it in exactly one way. */
int http_framing_of(const struct http_head *head, struct http_framing *out, struct error *err);
/* Adds the header that announces it, if any. Only before http_framing_pass. */
void http_framing_write_header(const struct http_framing *framing, struct buffer *out);

/*
 * Moves what belongs to the body from *input to out, leaving an unfinished line and whatever
 * follows the body. Chunks are written afresh, without extensions or trailers.
 */
int http_framing_pass(struct http_framing *framing, struct span *input, struct buffer *out,
                      struct error *err);
bool http_framing_is_done(const struct http_framing *framing);
