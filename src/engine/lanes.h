/* The order in which waiting runs get their turn: each key has a lane, and the lanes share. */
#pragma once

#include <sys/queue.h>

#include "engine/keys.h"

/* Part of a run. */
struct place {
    TAILQ_ENTRY(place) entry;
    struct lane *lane;
    struct run *run;
};

TAILQ_HEAD(lanes, lane);

void lanes_join(struct lanes *lanes, struct key *key, struct place *place, struct run *run);
/* A lane whose run has started goes behind the others. */
void lanes_leave(struct lanes *lanes, struct place *place, bool has_started);
/* After every run has left. */
void lanes_drop(struct lanes *lanes);

/*
 * Offers runs to `try_to_start`, always the oldest of the key that has fewest running, for as long
 * as a key has a turn. That returns whether the run has taken up the turn, and may make it leave.
 */
void lanes_serve(struct lanes *lanes, unsigned running, unsigned concurrency,
                 bool (*try_to_start)(struct run *run));

/* For a full queue: the newest run of the key that has most, or NULL unless that is fairer. */
struct run *lanes_find_surplus(const struct lanes *lanes, const struct key *newcomer);
