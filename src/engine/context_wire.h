/*
 * What the server and a context's runtime say on its channel. A request is a uint32_t size and that
 * much JSON; the answers are frames. One request is open at a time.
 *
 *   {"folder", "env"}, to a fork only      OPEN
 *   struct wire_cell                       (DISPLAY+ DISPLAY_END)* (RESULT* | ERROR*) DONE
 *   {"door"}, to branch                    ERROR* DONE; and the twin, on its own channel, OPEN
 *
 * SIGINT interrupts a cell, and is ignored between cells.
 */
#pragma once

#include "engine/context.h"

/* Besides FRAME_RESULT and FRAME_ERROR. The runtimes repeat these values. */
enum context_frame_type {
    CONTEXT_OPEN = 32,   /* "fork", "exec" or "branch" */
    CONTEXT_DISPLAY,     /* a piece of a MIME bundle */
    CONTEXT_DISPLAY_END, /* "result" or "other" */
    CONTEXT_DONE,        /* {"exit_code", "is_text", "cpu_us", "peak_memory_kb"} */
};

void wire_write_opening(struct buffer *out, const char *folder, struct span variables);

struct wire_cell {
    struct span code;
    struct span variables;
    unsigned count;
    size_t room;         /* the most that the result may take */
    bool follows_signal; /* the last cell was sent a SIGINT, which may yet arrive */
};

void wire_write_cell(struct buffer *out, const struct wire_cell *cell);
void wire_write_branch(struct buffer *out, const char *door);
