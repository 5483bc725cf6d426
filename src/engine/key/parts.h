/* What the files of this folder share. */
#pragma once

#include <sys/queue.h>

#include "engine/keys.h"

struct key_list {
    struct key_slot {
        struct key *key;
    } * slots;
    size_t count;
};

struct keys {
    struct key_list present;
    struct key_list removed;

    struct event_base *loop;
    int shelf;
    STAILQ_HEAD(, key_write) writes; /* the first is under way */
    struct work *work;
    struct event *turn;
};

/* table.c */

/* With no rights, no quotas and no secret. Fails with EINVAL or EEXIST. */
int keys_insert(struct keys *keys, struct span name, enum key_source source, struct key **out,
                struct error *err);

/* quotas.c */

/* Brings the tally of recent requests up to date. */
void key_drain_requests(struct key *key, double now_ms);

/* terms.c */

void key_write_terms(struct buffer *out, const struct key_terms *terms);
int keys_declare(struct keys *keys, struct span section, struct error *err);
/* Reads the object's member `sha256`, which is not null. */
int key_read_hash(const struct keys *keys, struct key *key, struct span object, struct error *err);

/* records.c */

int keys_load(struct keys *keys, struct error *err);
void keys_finish_writing(struct keys *keys);
