/* The records of sandboxes and snapshots, in SQLite. Writing happens on a thread, in batches. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define LEDGER_FILE "sandboxes.db"
#define LEDGER_FORMAT 1

struct event_base;
struct ledger;
struct ledger_wait;

enum ledger_table { LEDGER_SNAPSHOTS, LEDGER_SANDBOXES, LEDGER_TABLE_COUNT };

/* Returns an error to stop the reading. */
typedef int ledger_reader(void *context, enum ledger_table table, struct span record,
                          struct error *err);

/*
 * Gives every record to the reader, oldest first. It needs no path afterwards. If the store has
 * disks, a file with nothing in it counts as damaged, since they would all be deleted.
 */
int ledger_open(struct event_base *loop, const char *data_path, bool has_disks,
                ledger_reader *reader, void *context, struct ledger **out, struct error *err);
/* The same reading alone, while no server is up. A ledger that does not exist is empty. */
int ledger_read(const char *data_path, ledger_reader *reader, void *context, struct error *err);
/* Writes what is outstanding. Cancel every wait first. *ledger may be NULL. */
void ledger_drop(struct ledger **ledger);

/* An empty record deletes. What cannot be written is tried again every second. */
void ledger_put(struct ledger *ledger, enum ledger_table table, const char *id, struct span record);

/* Calls back from the loop once everything put so far is on the disk, or has failed. */
struct ledger_wait *ledger_await(struct ledger *ledger,
                                 void (*stored)(void *context, const struct error *failure),
                                 void *context);
/* Only before its call. *wait may be NULL. */
void ledger_cancel(struct ledger_wait **wait);
