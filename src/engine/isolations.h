/* The isolations that this engine offers, and the choice of one for a request. */
#pragma once

#include "isolation/isolation.h"

struct offer {
    enum isolation_kind kind;
    const struct isolation_class *class;
    struct isolation *isolation;    /* NULL if it could not be opened */
    bool allowed;                   /* for requests; Hutch's own tools always use native */
    struct error fault;             /* why it could not be */
    struct isolation_traits traits; /* as its latest supply found them */
};

struct isolations {
    struct offer offers[ISOLATION_COUNT]; /* by kind; the first is unused */
    enum isolation_kind usual;
};

/* allowed has commas between its names; NULL allows all. Fails if the usual one cannot be had. */
int isolations_open(struct isolations *all, struct event_base *loop, struct isolation_config config,
                    enum isolation_kind usual, const char *allowed, struct error *err);
/* Close every supply first. */
void isolations_drop(struct isolations *all);

bool offer_is_available(const struct offer *offer);
/*
 * The one that was asked for, never another. NULL, with EINVAL, if it is not available or lacks one
 * of the abilities.
 */
struct offer *isolations_choose(struct isolations *all, enum isolation_kind kind, unsigned needs,
                                struct error *err);
/* The API's object, with a member for each. */
void isolations_describe(const struct isolations *all, struct buffer *out);
