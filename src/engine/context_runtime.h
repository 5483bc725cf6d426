/* A context's process, however it came to be: forked from a template, exec'd, or branched. */
#pragma once

#include "engine/context.h"
#include "engine/process.h"

struct runtime;

/*
 * From the event loop. Only `ended` may drop the interpreter, and it is the last. `output` and
 * `frame` may be NULL.
 */
struct runtime_events {
    void (*opened)(void *context);
    void (*output)(void *context, enum stream stream, struct span bytes);
    void (*frame)(void *context, const struct frame *frame);
    void (*ended)(void *context, const struct process_end *end);
    void *context;
};

/* The template that suits a first cell; NULL if the interpreter must be exec'd. */
struct catalog_entry *runtime_template_for(const struct context_home *home,
                                           const struct context_spec *spec, struct span code);

/* The home and what the spec points to must outlast it. Its folder is absolute. */
struct runtime *runtime_start(const struct context_home *home, const struct context_spec *spec,
                              struct catalog_entry *template, struct runtime_events events);
/* Asks an interpreter for its twin. */
int runtime_branch(struct runtime *parent, struct runtime_events events, struct runtime **out,
                   struct error *err);
void runtime_listen(struct runtime *runtime, struct runtime_events events);
/* Kills it and its family. *interpreter may be NULL. */
void runtime_drop(struct runtime **runtime);

/* NULL until it has opened. */
struct process *runtime_process(const struct runtime *runtime);
/* What it, or the interpreter that it branched from, was forked from; NULL after an exec. */
const char *runtime_template_name(const struct runtime *runtime);
