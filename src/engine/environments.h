/* The environments that there are, and a supply of sandboxes for each that is in use. */
#pragma once

#include "engine/supply.h"

#define MAX_ENVIRONMENTS 4096

struct environments {
    /* Set by the owner. */
    struct environment_sources sources;
    struct supply_terms terms;
    /* Adds the text of each record that something besides an environment still lies on. */
    int (*list_pinned)(void *context, struct buffer *records, struct error *err);
    void *context;

    struct record *records; /* by name; the default is always among them */
    size_t record_count;
    struct buffer unreadable; /* files that may be records; while there are any, nothing is swept */
    bool has_garbage; /* a supply has closed that may have been the last to need its packages */
    TAILQ_HEAD(, supply) supplies;
};

/* Reads the records, for the first time or again. */
void environments_load(struct environments *all);
void environments_drop(struct environments *all);

/* Valid until the next change. Fails with ENOENT, in words that list the choices. */
int environments_find(const struct environments *all, const char *name, const struct record **out,
                      struct error *err);

/* As isolations_choose, with whatever that environment needs besides, if there is one. */
struct offer *environments_choose_isolation(struct environments *all, const char *name,
                                            enum isolation_kind kind, unsigned needs,
                                            struct error *err);

/* As the API shows it. */
void environments_describe(const struct environments *all, const struct record *record,
                           struct buffer *out);

/* Takes over a stored record. Whoever holds the old one's supply may go on using it. */
void environments_put(struct environments *all, struct record *record);
void environments_remove(struct environments *all, const char *name);

/* The environment's supply, or NULL if it has none at present. */
struct supply *environments_current(const struct environments *all, const struct offer *offer,
                                    const char *name);
/* The same, but starts one if need be. It lasts while it is held. */
struct supply *environments_supply(struct environments *all, struct offer *offer, const char *name,
                                   struct error *err);
/* A supply of its own for a job, which takes over the environment. It comes held. */
struct supply *environments_open_private(struct environments *all, struct offer *offer,
                                         struct environment *environment, struct error *err);
/* Closes the supplies that nobody holds and that are replaced, broken or long idle. */
void environments_tidy(struct environments *all);

/* Lists what records and running sandboxes need from that shelf. */
void environments_list_needs(const struct environments *all, enum shelf shelf,
                             struct buffer *names);
