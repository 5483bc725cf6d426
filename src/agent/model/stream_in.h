/* Cuts an upstream's stream into whole events, and merges them into the response they stand for. */
#pragma once

#include "agent/model/forms.h"

/* Of one event, and of the merged response. */
#define STREAM_MAX_SIZE (32 * MIB)

struct node;

/* Zeroed but for the first two is ready. */
struct stream_reader {
    enum model_api api;
    bool hides_usage; /* a chat's event that holds only the usage is not passed on */

    bool is_complete; /* the model has finished its answer */
    char *error;      /* what an error event said, or NULL */

    struct buffer unread;
    size_t scanned;
    size_t line_start;
    struct node *root;
    size_t size;
};

/* Adds each event that these bytes complete to `events`, as it came. Fails with EFBIG. */
int stream_read(struct stream_reader *reader, struct span bytes, struct buffer *events,
                struct error *err);
/* The response so far, on one line. Adds nothing if no event has told of one. */
void stream_write_response(const struct stream_reader *reader, struct buffer *out);
void stream_reader_drop(struct stream_reader *reader);
