/*
 * API keys. A key owns what is made with it, and every look-up takes the key that asks. Its name is
 * what records hold, and only a hash of its secret is kept. A `struct key` lasts as long as the
 * table, even once it is deleted, so anything may point to one.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* The operator's own: an admin without quotas, whose secret is not in the table. */
#define DEFAULT_KEY "default"
#define MAX_KEYS 4096
#define KEY_HASH_DIGITS 64
#define NO_QUOTA UINT_MAX

/* The codes of errors that a key's terms cause. Nothing else in the server fails with these. */
#define OVER_QUOTA EUSERS
#define KEY_FORBIDS EKEYREJECTED

struct activity;
struct event_base;
struct keys;
struct key_write;

/* What is counted for each key. */
enum tally {
    TALLY_REQUESTS_PER_MINUTE,
    TALLY_OPEN_REQUESTS,
    TALLY_RUNS,
    TALLY_QUEUED_RUNS,
    TALLY_SANDBOXES,
    TALLY_SANDBOX_MEMORY_MB,
    TALLY_SANDBOX_DISK_MB,
    TALLY_SNAPSHOTS,
    TALLY_AGENT_RUNS,
    TALLY_QUEUED_AGENT_RUNS,
    TALLY_PLANS,
    QUOTA_COUNT,
    /* These have no quota. Their tables make room at the cost of the key that has most. */
    TALLY_ENDED_AGENT_RUNS = QUOTA_COUNT,
    TALLY_ENDED_PLANS,
    TALLY_CONVERSATIONS,
    TALLY_COUNT
};

extern const char *const quota_names[QUOTA_COUNT];

/* An admin has them all. */
enum right {
    RIGHT_ADMIN,
    RIGHT_MODEL,     /* to call the operator's model */
    RIGHT_INSTALLER, /* to run its own recipes with the installers' network and logins */
    RIGHT_COUNT
};

extern const char *const right_names[RIGHT_COUNT];

struct key_terms {
    bool rights[RIGHT_COUNT];
    struct buffer mounts; /* names from sandboxes.mounts, each NUL-terminated */
    unsigned quotas[QUOTA_COUNT];
};

enum key_source { KEY_BUILT_IN, KEY_DECLARED, KEY_STORED, KEY_SOURCE_COUNT };

struct key {
    char *name;
    enum key_source source;
    char hash[KEY_HASH_DIGITS + 1]; /* empty for the default key, and for one that is revoked */
    uint64_t created_us;            /* zero if unknown */
    struct key_terms terms;

    uint64_t used[TALLY_COUNT]; /* kept by whatever holds the things */
    double recent_requests;     /* drains at the rate of the quota */
    double drained_ms;
    struct activity *activity; /* see key_activity */
};

/*
 * `declared` is the settings' section as JSON, or empty. The shelf holds the stored keys, and is -1
 * where there is no server.
 */
int keys_open(struct event_base *loop, int shelf, struct span declared, struct keys **out,
              struct error *err);
/* Finishes writing. Drop each key_write first. *keys may be NULL. */
void keys_drop(struct keys **keys);

struct key *keys_default(const struct keys *keys);
/* These two give NULL if there is none. */
struct key *keys_find(const struct keys *keys, struct span name);
struct key *keys_find_by_secret(const struct keys *keys, struct span secret);
/* The default first; NULL past the last. */
struct key *keys_at(const struct keys *keys, size_t index);
struct key *keys_with_most(const struct keys *keys, enum tally tally);
/*
 * For a name from a record; empty is the default key. One that no key has gets a revoked key, so
 * that no new key inherits what it left. NULL if it is no name.
 */
struct key *keys_owner_named(struct keys *keys, struct span name);
/* The same for a record's member `owner`. */
struct key *keys_owner_of(struct keys *keys, struct span record);

/* A file's name says whose it is: the id, and then ".NAME" unless it is the default's. */
char *key_file_name(const struct key *key, struct span id);
/* The owner that follows an id of that size, as keys_owner_named gives it. */
struct key *keys_owner_of_file(struct keys *keys, struct span name, size_t id_size);

bool key_is_default(const struct key *key);
bool key_is_revoked(const struct key *key);
bool key_may(const struct key *key, enum right right);
/* These two fail with KEY_FORBIDS. `deed` follows "may not". */
int key_check_right(const struct key *key, enum right right, const char *deed, struct error *err);
int key_check_mount(const struct key *key, struct span name, struct error *err);

/* These two fail with OVER_QUOTA unless there is room for so many more, or for one. */
int key_check_quota(const struct key *key, enum tally tally, uint64_t more, struct error *err);
/* For work that waits its turn: `running` is the tally before that of the waiting. */
int key_check_queue(const struct key *key, enum tally running, unsigned concurrency,
                    struct error *err);
/* Counts a request and returns zero, or else how many seconds it is early. */
double key_count_request(struct key *key, double now_ms);

/* Its own recent runs. */
struct activity *key_activity(struct key *key);

/* How many may run beyond a concurrency, each for a key that would otherwise have none running. */
unsigned spare_turns(unsigned concurrency);
/* Whether the key may start one more, while so many are running: its own, and everybody's. */
bool key_has_turn(const struct key *key, enum tally running, uint64_t own, unsigned all,
                  unsigned concurrency);

/* Changes hold at once, and last once keys_store has ended. Failures change nothing. */

#define KEY_TERMS_FIELDS "admin, use_model, use_installer, mounts, quotas"

/* From a checked object with those fields. It has no secret yet. Fails with EINVAL or EEXIST. */
int keys_add(struct keys *keys, struct span name, struct span object, struct key **out,
             struct error *err);
/* Fails with EROFS unless the key is one that is stored. Call it before the four below. */
int key_check_changeable(const struct key *key, struct error *err);
/* What the object leaves out stays as it is. Fails with EINVAL. */
int key_change_terms(struct key *key, struct span object, struct error *err);
/* Adds a new secret to *secret. The earlier one stops working. */
void key_issue_secret(struct key *key, struct buffer *secret);
void key_revoke(struct key *key);
/* Frees its name. It is revoked, and owns nothing that is stored. */
void keys_remove(struct keys *keys, struct key *key);

/* Writes the key as it now is, or deletes its record. `stored` comes from the loop. */
struct key_write *keys_store(struct keys *keys, const struct key *key,
                             void (*stored)(void *context, const struct error *failure),
                             void *context);
/* Only before `stored`, which then never comes, though the writing goes on. *write may be NULL. */
void key_write_drop(struct key_write **write);

/* As the API shows it, but left open for more members. */
void key_describe(struct buffer *out, struct key *key);

void secret_generate(struct buffer *out);
void secret_hash(struct span secret, char hash[KEY_HASH_DIGITS + 1]);
