/*
 * The folder store/recordings, with ID.jsonl for each model service, or ID.KEY.jsonl if its key is
 * not the default. No sandbox is shown it.
 * Lines are written at once, but not synced: they outlast the server, if not always the machine.
 */
#pragma once

#include "agent/model/spec.h"

#define RECORDINGS_LISTED 1000

struct recordings;

typedef bool recording_check(void *context, const struct key *owner, struct span id);

/* is_in_use keeps a recording from being swept. Without a store nothing can be recorded. */
struct recordings *recordings_new(struct event_base *loop, const struct engine *engine,
                                  double keep_days, recording_check *is_in_use, void *context);
/* *recordings may be NULL. */
void recordings_drop(struct recordings **recordings);

/* Each returns a descriptor. The second fails with ENOENT, as the two after it do. */
int recordings_create(struct recordings *recordings, const struct key *key, const char *id,
                      struct error *err);
int recordings_open(const struct recordings *recordings, const struct key *key, struct span id,
                    struct error *err);
int recordings_link(const struct recordings *recordings, const struct key *key, struct span id,
                    int folder, const char *name, struct error *err);
int recordings_delete(const struct recordings *recordings, const struct key *key, struct span id,
                      struct error *err);
void recordings_delete_all(const struct recordings *recordings, const struct key *key);

/* Writes {"recordings": [...]}, the newest first. */
void recordings_list(const struct recordings *recordings, const struct key *key,
                     struct buffer *out);
