/*
 * Contexts: Python and JavaScript interpreters in a long-lived sandbox that keep their state
 * between cells. Whatever is asked of a context is a cell, and waits its turn.
 */
#pragma once

#include "engine/service.h"
#include "engine/supply.h"

#define MAX_CONTEXTS 64 /* in one sandbox */
#define MAX_CONTEXT_NAME 64
#define MAX_WAITING_CELLS 64        /* in one context */
#define MAX_WAITING_SIZE (32 * MIB) /* of their code */
#define MAX_CELL_SIZE (8 * MIB)
#define MAX_DISPLAYS 1000 /* of one cell */
#define MAX_DISPLAYS_SIZE (32 * MIB)

struct cell;
struct context;
struct contexts;

/* What contexts need of their sandbox. The defaults are copied; the rest must outlast them. */
struct context_home {
    struct service *service;
    struct guest *guest;
    struct service_defaults defaults;
    struct supply *supply; /* that the guest came from */
    const bool *is_paused; /* while it is, deadlines wait */
};

struct contexts *contexts_new(struct context_home home);
/* Before the service. Cells end as "sandbox_lost". *contexts may be NULL. */
void contexts_drop(struct contexts **contexts, const char *why);

/* Pointers to contexts are good until control returns to the event loop. */
struct context *contexts_find(const struct contexts *contexts, struct span name);
/* The oldest for NULL, and NULL after the newest. */
struct context *contexts_next(const struct contexts *contexts, const struct context *context);

struct context_spec {
    struct span name; /* empty to have one made up */
    enum language language;
    const char *folder;    /* NULL for the sandbox's, from which a relative one also starts */
    struct span variables; /* NAME=value, each NUL-terminated; laid over the sandbox's */
};

/*
 * Its interpreter starts with its first cell. Fails with EINVAL for a bad name or language,
 * EEXIST, ENOEXEC if the environment lacks the interpreter, and EBUSY at MAX_CONTEXTS.
 */
int context_add(struct contexts *contexts, const struct context_spec *spec, struct context **out,
                struct error *err);
void context_delete(struct context *context);
/* Ends its cells and its interpreter. The next cell starts another. */
void context_restart(struct context *context);
/* Stops the running cell, if there is one, and says whether there was. */
bool context_interrupt(struct context *context);

enum context_state { CONTEXT_STOPPED, CONTEXT_STARTING, CONTEXT_IDLE, CONTEXT_BUSY };

struct context_status {
    const char *name;
    enum language language;
    const char *folder; /* where its interpreter starts; absolute */
    enum context_state state;
    unsigned execution_count;
    unsigned waiting_cells;
    const char *branched_from; /* or NULL */
};

struct context_status context_status_of(const struct context *context);
const char *context_state_name(enum context_state state);

enum cell_kind {
    CELL_CODE,
    CELL_START,  /* only starts the interpreter, and deletes the context if that fails */
    CELL_BRANCH, /* makes a twin of a Python context */
};

/* Borrowed only for the call that takes it. */
struct cell_request {
    enum cell_kind kind;
    struct span code;      /* UTF-8 */
    struct span variables; /* as a context's, for this cell alone */
    double timeout_s;      /* from when it begins to run; zero for none */
    size_t output_limit;   /* for stdout, stderr and the result together */
    struct span twin;      /* the new context's name; empty to have one made up */
};

struct display {
    struct buffer bundle; /* one JSON object, from MIME types to that form of the thing shown */
    bool is_result;       /* it shows the last expression */
    size_t out_before;    /* how much of each stream came first */
    size_t err_before;
};

struct cell_result {
    /*
     * Besides an exception's own, the error's type may be "interrupted", "timeout", "output_limit",
     * "memory_limit", "context_crashed", "context_restarted", "context_deleted", "sandbox_lost",
     * "start_failed" or "bad_folder"; and for a branch "unsafe_to_branch" or "branch_failed".
     */
    struct run_result run;
    bool value_is_text; /* the last expression has no JSON form, so the value is its text */
    struct display *displays;
    size_t display_count;
    unsigned execution_count;           /* zero unless it has begun to run */
    bool restarted;                     /* it ran without the state that earlier cells had left */
    bool state_lost;                    /* the interpreter ended during it */
    char context[MAX_CONTEXT_NAME + 1]; /* its context's name; after a branch, the twin's */
};

struct cell_events {
    /* It has begun, or its output has grown. May be NULL, and must not call into the engine. */
    void (*progress)(void *context);
    void (*done)(void *context); /* from the event loop */
    void *context;
};

/* Fails with EBUSY if too much is waiting, E2BIG, and for a branch as context_add does. */
int context_submit(struct context *context, const struct cell_request *request,
                   struct cell_events events, struct cell **out, struct error *err);
/* Grows until `done`. */
const struct cell_result *cell_result_of(const struct cell *cell);
/* Roughly the memory that it holds. */
size_t cell_result_size(const struct cell_result *result);
/* Withdraws a cell that is waiting, and interrupts one that is running. No event follows. */
void cell_drop(struct cell **cell);
