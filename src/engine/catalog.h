/* The templates of an environment: which there are, which are running, and which suits a run. */
#pragma once

#include "engine/environment.h"
#include "engine/guest.h"
#include "engine/run.h"

#define CATALOG_SIZE 9

struct template_kind {
    const char *name;
    enum language language;
    const char *preloads; /* modules, separated by spaces */
    const char *signs;    /* importing one of these is a reason to choose it */
    unsigned sign_weight; /* roughly what each such import would cost */
    bool standing;        /* runs from the start; the others run while there is demand */
};

enum template_state { TEMPLATE_IDLE, TEMPLATE_STARTING, TEMPLATE_READY, TEMPLATE_UNAVAILABLE };

struct catalog_entry {
    struct catalog *catalog;
    const struct template_kind *kind;
    enum template_state state;
    struct template *template;
    struct buffer modules;
    struct buffer fault; /* why it is unavailable */
    bool ever_ready;
    double changed_ms;
    double used_ms;
    double stopped_ms; /* when it last stopped by itself after being ready, or zero */
};

struct catalog {
    const struct guest_host *host;
    const struct environment *environment;
    struct metrics *counters;
    /* An entry has become ready, or ceased to be. Called before its template is released. */
    void (*changed)(void *context, struct catalog_entry *entry);
    void *context;
    struct sandbox_shape usual_shapes[LANGUAGE_COUNT];
    bool keeps_standing; /* otherwise even the standing kinds run only while there is demand */
    struct catalog_entry entries[CATALOG_SIZE];
};

/* The fields above entries must be set. */
void catalog_init(struct catalog *catalog);
void catalog_start_standing(struct catalog *catalog);
/* Stops templates that are idle or stuck, and gives those that failed another chance. */
void catalog_tidy(struct catalog *catalog);
void catalog_stop(struct catalog *catalog);
/* Leaves its runs to a lighter template or a fresh interpreter, for a while. */
void catalog_give_up(struct catalog_entry *entry, const char *why);

/* For each entry, the weight of its signs that the code imports. */
void catalog_score(const struct run_request *request, unsigned scores[CATALOG_SIZE]);
/* The lightest entry with the best score, which may still be starting; NULL if none can run. */
struct catalog_entry *catalog_choose(struct catalog *catalog, enum language language,
                                     const unsigned scores[CATALOG_SIZE]);

const char *template_state_name(enum template_state state);
