/*
 * The start line and fields of an HTTP/1 message, for code that passes messages on. Whatever two
 * readers might understand differently is refused. All spans point into the parsed text.
 */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define HTTP_HEAD_MAX_SIZE (32 * KIB)
#define HTTP_HEAD_MAX_FIELDS 128

struct http_field {
    struct span name;
    struct span value; /* trimmed */
};

struct http_head {
    struct span method; /* of a request */
    struct span target; /* likewise; starts with a slash */
    unsigned status;    /* of a response */
    struct span reason; /* likewise */
    bool is_1_0;
    size_t field_count;
    struct http_field fields[HTTP_HEAD_MAX_FIELDS];
};

/*
 * Each parses the head that the text starts with, and returns its size, or zero if more must come.
 * Fails with EMSGSIZE beyond the limits, and otherwise EBADMSG. A response's lines may end in a
 * bare LF.
 */
int http_head_parse_request(struct span text, struct http_head *out, struct error *err);
int http_head_parse_response(struct span text, struct http_head *out, struct error *err);

size_t http_head_count(const struct http_head *head, const char *name);
/* The first field of that name. Empty, with NULL data, if there is none. */
struct span http_head_get(const struct http_head *head, const char *name);
/* Whether any field of that name holds the item in its comma-separated list. */
bool http_head_lists(const struct http_head *head, const char *name, struct span item);
