/*
 * What controllers read: requests for as long as they are unanswered, and the latest of the other
 * events. All are in one order, and each reader only has its place in it.
 */
#pragma once

#include <stdint.h>
#include <sys/queue.h>

#include "agent/model/spec.h"

#define FEED_KEPT_ENDS 65536
#define FEED_KEPT_CANCELS 4096
/* Of each of those two kinds. */
#define FEED_KEPT_SIZE (64 * MIB)

enum feed_kind { FEED_REQUEST, FEED_CANCEL, FEED_END, FEED_RESULT, FEED_KIND_COUNT };

struct feed;
struct feed_entry;
struct feed_reader;

struct feed *feed_new(struct event_base *loop);
/* Drop its readers and withdraw its requests first. *feed may be NULL. */
void feed_drop(struct feed **feed);

struct feed_news {
    enum feed_kind kind;
    const char *service; /* these two may be NULL */
    const char *sandbox;
    const struct model_tags *tags;
    struct span members; /* JSON, each after a comma */
    struct span request; /* of FEED_REQUEST; it must last until that is withdrawn */
};

/* Only a request's entry may be kept. */
struct feed_entry *feed_post(struct feed *feed, const struct feed_news *news);
/* Returns whether anybody had read it. *request may be NULL. */
bool feed_withdraw(struct feed *feed, struct feed_entry **request);

/* The texts are copied, and each may be NULL. */
struct feed_filter {
    const char *batch;
    const char *sandbox;
    const char *agent_run;
    uint64_t after;
    bool repeats_requests; /* also those up to `after` */
};

/* `stirred` comes from the loop when there may be more to read, and may drop the reader. */
struct feed_reader *feed_read(struct feed *feed, const struct key *key,
                              const struct feed_filter *filter, void (*stirred)(void *context),
                              void *context);
/* *reader may be NULL. */
void feed_reader_drop(struct feed_reader **reader);

/* Adds the next event, as server-sent or as an element of an open array. False if there is none. */
bool feed_next(struct feed_reader *reader, bool as_server_sent, struct buffer *out);
/* The `after` with which another reader would go on from here. */
uint64_t feed_position(const struct feed_reader *reader);

void model_tags_write(struct buffer *out, const struct model_tags *tags);
