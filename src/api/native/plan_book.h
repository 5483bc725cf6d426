/*
 * The running and recent plans. Each has a record, in memory, of its events as JSON, from which it
 * can be shown or followed. The request, with its keys, variables and files, goes when the plan
 * ends.
 */
#pragma once

#include <sys/queue.h>

#include "api/native/plan_request.h"

#define MAX_PLAN_RECORD (128 * MIB)
/* Of all records. Ended plans are forgotten to make room, and then the one that grew is failed. */
#define MAX_PLAN_RECORDS (512 * MIB)

struct plan_book;
struct plan_record;

/* What the setup points to must outlast the book. */
struct plan_book *plan_book_new(struct plan_setup setup);
/* After its readers, and before the engine. *book may be NULL. */
void plan_book_drop(struct plan_book **book);

/*
 * Starts a plan. Fails as plan_request_from_json does, OVER_QUOTA, KEY_FORBIDS or EBUSY. Only a
 * caller that reads the events can answer an invoke function.
 */
int plan_book_start(struct plan_book *book, struct key *owner, struct span body, bool can_answer,
                    struct plan_record **out, struct error *err);
/* NULL if there is none. A record lasts for this turn of the loop, or while it has a reader. */
struct plan_record *plan_book_find(const struct plan_book *book, const struct key *key,
                                   struct span id);
void plan_book_to_json(struct buffer *out, const struct plan_book *book, const struct key *key);

/* NULL once it has ended. */
struct plan *plan_record_plan(const struct plan_record *record);
void plan_record_to_json(struct buffer *out, const struct plan_record *record);
/* Cancels the plan if it is running. Its readers still get the rest. */
void plan_record_forget(struct plan_record *record);

/* Zeroed is closed. */
struct plan_reader {
    LIST_ENTRY(plan_reader) entry;
    struct plan_record *record;
    size_t offset;
    bool is_owed_end;
    void (*grown)(void *context); /* must not close any reader; may be NULL */
    void (*ended)(void *context); /* unless it had ended before the reader came; may be NULL */
    void *context;
};

/* The caller has set the last three fields. */
void plan_reader_open(struct plan_reader *reader, struct plan_record *record);
/* The next event, from the first, but for the final `result`. It lasts this turn of the loop. */
bool plan_reader_next(struct plan_reader *reader, const char **name, struct span *data);
void plan_reader_close(struct plan_reader *reader);
