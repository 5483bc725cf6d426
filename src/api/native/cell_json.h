/* Contexts and their cells, as the native API spells them. */
#pragma once

#include "engine/context.h"
#include "engine/isolations.h"

void context_to_json(struct buffer *out, const struct context *context);
void cell_result_to_json(struct buffer *out, const struct cell_result *result,
                         const struct refused_hosts *refused, const struct offer *isolation);

/* How much of a cell's result a stream has sent, so that a slow client costs no memory. */
struct cell_cursor {
    bool has_begun;
    size_t out;
    size_t err;
    size_t displays;
};

/* Adds the next events but for `result`, in the order in which things happened; or nothing. */
void cell_write_events(struct buffer *out, const struct cell_result *result,
                       struct cell_cursor *cursor, bool is_done);
