/*
 * Checks a call's body, and rewrites it for an upstream. A guest can make that take most of a
 * second, so large bodies wait their turn for a thread.
 */
#pragma once

#include "agent/model/forms.h"

struct event_base;
struct intake;
struct intakes;

/* What the operator wants changed. Each text may be NULL. */
struct intake_terms {
    const char *imposed_model;
    const char *usual_model; /* for a call that names none */
    bool needs_usage;        /* at the end of a chat's stream */
};

struct intake_result {
    struct error failure; /* its code is zero, or as call_form_read's */
    struct buffer body;
    struct call_form form;   /* of the body */
    struct buffer rewritten; /* empty if the body needs no change */
    char *model;             /* the one to ask; may be NULL */
    bool asks_for_usage;     /* which the agent did not */
};

void intake_result_drop(struct intake_result *result);

struct intakes *intakes_new(struct event_base *loop);
/* Drop its intakes first. *intakes may be NULL. */
void intakes_drop(struct intakes **intakes);

struct intake_order {
    enum model_api api;
    struct intake_terms terms; /* copied */
    struct buffer *body;       /* taken over */
    /* May take the result's parts. The intake is then gone. */
    void (*done)(void *context, struct intake_result *result);
    void *context;
};

/* NULL if `done` has been called already, as it is for a small body. */
struct intake *intake_start(struct intakes *intakes, struct intake_order order);
/* No `done` follows. *intake may be NULL. */
void intake_drop(struct intake **intake);
