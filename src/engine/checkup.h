/* Tries each layer of an engine in real sandboxes, for `hutch doctor` and the API alike. */
#pragma once

#include "engine/trial.h"

struct checkup;

struct checkup_plan {
    bool covers_others;      /* each isolation but native gets a trial run too */
    const char *cgroups_fix; /* borrowed */
    /* All come from the loop. Only the last two may drop the checkup. */
    void (*found)(void *context, const struct finding *finding);
    void (*done)(void *context);
    void (*busy)(void *context); /* in place of `done`, if the queue had no room; may be NULL */
    void *context;
};

struct checkup *checkup_start(struct event_base *loop, struct engine *engine,
                              struct checkup_plan plan);
/* *checkup may be NULL. */
void checkup_drop(struct checkup **checkup);
