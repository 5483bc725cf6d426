/*
 * Reads a multipart/form-data body (RFC 7578) as it arrives. Feed it bytes, then take pieces until
 * it wants more. A reader that must wait just stops taking them, and pauses the body meanwhile.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Of one part's headers, and of what precedes the first part. */
#define MULTIPART_MAX_HEAD (16 * KIB)

enum multipart_piece {
    MULTIPART_MORE,     /* feed it; a body that has ended here was cut short */
    MULTIPART_PART,     /* name and filename are those of a new part */
    MULTIPART_DATA,     /* some of its content, never empty */
    MULTIPART_PART_END, /* its content is complete */
    MULTIPART_END,      /* there are no more parts; every later call says so too */
};

/* Zeroed may be dropped. */
struct multipart {
    char *name;     /* of the current part */
    char *filename; /* likewise, with its slashes; NULL if it has none */

    struct buffer delimiter;
    struct buffer input;
    size_t taken; /* of input */
    size_t preamble_size;
    enum { FORM_PREAMBLE, FORM_DELIMITER, FORM_HEAD, FORM_CONTENT, FORM_DONE } stage;
};

bool multipart_is_form(struct span content_type);
/* Fails with EBADMSG unless the Content-Type is multipart/form-data with a boundary. */
int multipart_open(struct multipart *form, struct span content_type, struct error *err);
void multipart_drop(struct multipart *form);

/* Copies the bytes, and holds them until they are taken. */
void multipart_feed(struct multipart *form, struct span bytes);
/* Returns an enum multipart_piece, or fails with EBADMSG. *data lasts until the next feed. */
int multipart_next(struct multipart *form, struct span *data, struct error *err);
