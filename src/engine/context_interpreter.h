/* A context's process, however it came to be: forked from a template, exec'd, or branched. */
#pragma once

#include "engine/context.h"
#include "engine/process.h"

struct interpreter;

/*
 * From the event loop. Only `ended` may drop the interpreter, and it is the last. `output` and
 * `frame` may be NULL.
 */
struct interpreter_events {
    void (*opened)(void *context);
    void (*output)(void *context, enum stream stream, struct span bytes);
    void (*frame)(void *context, const struct frame *frame);
    void (*ended)(void *context, const struct process_end *end);
    void *context;
};

/* The template that suits a first cell; NULL if the interpreter must be exec'd. */
struct catalog_entry *interpreter_template_for(const struct context_home *home,
                                               const struct context_spec *spec, struct span code);

/* The home and what the spec points to must outlast it. Its folder is absolute. */
struct interpreter *interpreter_start(const struct context_home *home,
                                      const struct context_spec *spec,
                                      struct catalog_entry *template,
                                      struct interpreter_events events);
/* Asks an interpreter for its twin. */
int interpreter_branch(struct interpreter *parent, struct interpreter_events events,
                       struct interpreter **out, struct error *err);
void interpreter_listen(struct interpreter *interpreter, struct interpreter_events events);
/* Kills it and its family. *interpreter may be NULL. */
void interpreter_drop(struct interpreter **interpreter);

/* NULL until it has opened. */
struct process *interpreter_process(const struct interpreter *interpreter);
/* What it, or the interpreter that it branched from, was forked from; NULL after an exec. */
const char *interpreter_template_name(const struct interpreter *interpreter);
