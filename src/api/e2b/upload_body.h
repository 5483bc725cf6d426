/*
 * The body of an upload, read as it arrives: a form of files, or one file, perhaps in gzip. Each
 * kind comes out as the pieces of a form, and none is larger than what was fed or 64 KiB.
 */
#pragma once

#include "net/multipart.h"

/* Zeroed may be dropped. */
struct upload_body {
    bool is_form;
    struct multipart form;

    struct z_stream_s *inflater; /* NULL unless it is gzip */
    struct buffer input;
    size_t taken; /* of input */
    struct buffer inflated;
    bool member_is_whole;
    bool has_ended;
    enum { UPLOAD_UNBEGUN, UPLOAD_CONTENT, UPLOAD_DONE } stage;
};

/* Fails with EBADMSG, or ENOTSUP for an unknown encoding. */
int upload_body_open(struct upload_body *body, struct span content_type, struct span encoding,
                     struct error *err);
void upload_body_drop(struct upload_body *body);

void upload_body_feed(struct upload_body *body, struct span bytes);
void upload_body_end(struct upload_body *body);
/* As multipart_next, but *data lasts only until the next call, and a cut is a failure. */
int upload_body_next(struct upload_body *body, struct span *data, struct error *err);
