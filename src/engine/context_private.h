/* Shared by context.c, which runs cells, context_set.c and context_branch.c. */
#pragma once

#include "engine/context_cell.h"
#include "engine/context_runtime.h"
#include "engine/inquest.h"

struct contexts {
    struct context_home home;
    struct buffer variables; /* its defaults point to these two */
    char *folder;
    TAILQ_HEAD(, context) all;
    unsigned count;
};

struct context {
    TAILQ_ENTRY(context) entry;
    struct contexts *set;
    char *name;
    char *folder;
    char *branched_from;
    enum language language;
    struct buffer variables;

    struct runtime *runtime;
    const struct catalog_entry *chosen_template;
    unsigned execution_count;
    bool has_state;      /* code has run in the interpreter */
    bool has_lost_state; /* and no cell has been told so since */

    TAILQ_HEAD(, cell) cells; /* only the first can have begun */
    struct event *advance;
    struct event *timer;
    struct inquest inquest;
    unsigned signals_sent;
    double signalled_ms;
    struct runtime *twin; /* while a branch is being made */
};

void context_init(struct context *context);
/* Ends every cell with that error, and the interpreter. */
void context_abort(struct context *context, const char *type, const char *why);
struct runtime_events context_runtime_events(struct context *context);
/* Looks, from the event loop, whether the first cell can begin or end. */
void context_advance_soon(struct context *context);
/* Ends the first cell, and lets the next begin. */
void context_finish_cell(struct context *context);
struct context_spec context_spec_of(const struct context *context);
int contexts_check_name(const struct contexts *contexts, struct span name, struct error *err);

/* The first cell is a branch. */
void branch_begin(struct context *context);
/* Ends that cell if both the context and its twin have answered, or the context has refused. */
void branch_advance(struct context *context);
