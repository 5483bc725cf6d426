/* One cell: its request, and the result that its context's hostile output is gathered into. */
#pragma once

#include <sys/queue.h>

#include "engine/context.h"

enum cell_stop { STOP_NONE, STOP_INTERRUPT, STOP_TIMEOUT, STOP_OUTPUT_LIMIT, STOP_DISPLAY_LIMIT };

struct cell {
    TAILQ_ENTRY(cell) entry;
    struct context *context; /* NULL once it is over */
    enum cell_kind kind;
    struct buffer code;
    struct buffer variables;
    struct buffer twin;
    double timeout_s;
    size_t output_limit;
    struct cell_events events; /* zeroed once it is dropped */
    struct event *notice;

    double submitted_ms;
    double began_ms; /* zero while it waits */
    enum cell_stop stop;
    unsigned runtimes_started;
    bool has_chosen; /* a template, which happens once for each cell */
    bool is_answered;
    size_t output_size;
    size_t displays_size;
    struct buffer display; /* the one that is arriving */
    struct buffer error_report;
    struct cell_result result;
};

struct cell *cell_new(struct event_base *loop, const struct cell_request *request,
                      struct cell_events events);
void cell_free(struct cell *cell);
void cell_show_progress(const struct cell *cell);

/* These two return the limit that has been reached, if any. */
enum cell_stop cell_add_output(struct cell *cell, enum stream stream, struct span bytes);
enum cell_stop cell_add_frame(struct cell *cell, const struct frame *frame);

/* Settles the status of one that has been answered. */
void cell_conclude(struct cell *cell);
/* Blames the reason for which it was stopped. `outcome` says what became of the variables. */
void cell_fail_as_stopped(struct cell *cell, const char *outcome);
/* Tells the owner, later and from the loop; or frees the cell, if it has been dropped. */
void cell_announce(struct cell *cell);
