#include "engine/lanes.h"

#include <stdlib.h>

#include "base/memory.h"

struct lane {
    TAILQ_ENTRY(lane) entry;
    struct key *key;
    TAILQ_HEAD(places, place) places;

    /* While the lanes are being served. */
    struct place *next;
    uint64_t turns;
};

void lanes_join(struct lanes *lanes, struct key *key, struct place *place, struct run *run)
{
    struct lane *lane = TAILQ_FIRST(lanes);
    while (lane && lane->key != key)
        lane = TAILQ_NEXT(lane, entry);
    if (!lane) {
        lane = NEW(struct lane);
        lane->key = key;
        TAILQ_INIT(&lane->places);
        TAILQ_INSERT_TAIL(lanes, lane, entry);
    }
    *place = (struct place){.lane = lane, .run = run};
    TAILQ_INSERT_TAIL(&lane->places, place, entry);
    key->used[TALLY_QUEUED_RUNS]++;
}

void lanes_leave(struct lanes *lanes, struct place *place, bool has_started)
{
    struct lane *lane = place->lane;
    TAILQ_REMOVE(&lane->places, place, entry);
    lane->key->used[TALLY_QUEUED_RUNS]--;
    if (has_started) {
        TAILQ_REMOVE(lanes, lane, entry);
        TAILQ_INSERT_TAIL(lanes, lane, entry);
    }
}

/* Also frees the lanes that are empty. */
static void rewind_lanes(struct lanes *lanes)
{
    for (struct lane *next, *lane = TAILQ_FIRST(lanes); lane; lane = next) {
        next = TAILQ_NEXT(lane, entry);
        lane->next = TAILQ_FIRST(&lane->places);
        lane->turns = lane->key->used[TALLY_RUNS];
        if (!lane->next) {
            TAILQ_REMOVE(lanes, lane, entry);
            free(lane);
        }
    }
}

void lanes_drop(struct lanes *lanes)
{
    for (struct lane *next, *lane = TAILQ_FIRST(lanes); lane; lane = next) {
        next = TAILQ_NEXT(lane, entry);
        free(lane);
    }
}

void lanes_serve(struct lanes *lanes, unsigned running, unsigned concurrency,
                 bool (*try_to_start)(struct run *run))
{
    rewind_lanes(lanes);
    for (;;) {
        struct lane *chosen = NULL;
        for (struct lane *lane = TAILQ_FIRST(lanes); lane; lane = TAILQ_NEXT(lane, entry))
            /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a lane is unlinked when it is freed. */
            if (lane->next && (!chosen || lane->turns < chosen->turns) &&
                key_has_turn(lane->key, TALLY_RUNS, lane->turns, running, concurrency))
                chosen = lane;
        if (!chosen)
            return;
        struct run *run = chosen->next->run;
        chosen->next = TAILQ_NEXT(chosen->next, entry);
        if (try_to_start(run)) {
            chosen->turns++;
            running++;
        }
    }
}

static uint64_t load_of(const struct key *key)
{
    return key->used[TALLY_RUNS] + key->used[TALLY_QUEUED_RUNS];
}

struct run *lanes_find_surplus(const struct lanes *lanes, const struct key *newcomer)
{
    struct run *surplus = NULL;
    uint64_t most = load_of(newcomer) + 1;
    for (struct lane *lane = TAILQ_FIRST(lanes); lane; lane = TAILQ_NEXT(lane, entry)) {
        if (!TAILQ_EMPTY(&lane->places) && load_of(lane->key) > most) {
            most = load_of(lane->key);
            surplus = TAILQ_LAST(&lane->places, places)->run;
        }
    }
    return surplus;
}
