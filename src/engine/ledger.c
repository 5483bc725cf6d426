#include "engine/ledger.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/work.h"
#include "engine/keys.h"

#define RETRY_MS 1000
/*
 * Room is set aside for the log, so that a full disk keeps nobody from deleting or restarting. The
 * log is reused from its start after each checkpoint, which comes at an eighth of that.
 */
#define LOG_RESERVE (4 * MIB)
#define CHECKPOINT_PAGES "128"
#define DAMAGE_ADVICE                                                                              \
    "restore it from a backup, or remove it and move store/disks into store/drafts, which "        \
    "deletes every sandbox and snapshot"

static const char *const table_names[LEDGER_TABLE_COUNT] = {"snapshots", "sandboxes"};

struct batch {
    struct entry {
        enum ledger_table table;
        char *id;
        char *record; /* NULL deletes */
    } * entries;
    size_t count;
};

struct ledger_wait {
    TAILQ_ENTRY(ledger_wait) entry;
    struct ledger *ledger;
    uint64_t puts; /* how many must have been written */
    void (*stored)(void *context, const struct error *failure);
    void *context;
};

struct ledger {
    struct event_base *loop;
    sqlite3 *database;
    int log;      /* SQLite's, only so as to set room aside */
    bool is_open; /* and all of it could be read */
    struct batch pending;
    uint64_t puts;
    uint64_t puts_tried;
    TAILQ_HEAD(, ledger_wait) waits;
    struct event *turn;

    /* The thread's, while there is work. */
    struct work *work;
    struct batch writing;
    uint64_t puts_writing;
    struct error failure;
};

static int fail(sqlite3 *database, struct error *err)
{
    int code = sqlite3_errcode(database);
    bool is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB;
    return error_set(err, code == SQLITE_FULL ? ENOSPC : EIO, LEDGER_FILE ": %s%s",
                     sqlite3_errmsg(database),
                     is_damaged            ? "; " DAMAGE_ADVICE
                     : code == SQLITE_FULL ? "; free some of the data folder's disk"
                                           : "");
}

static int execute(sqlite3 *database, const char *sql, struct error *err)
{
    return sqlite3_exec(database, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(database, err);
}

static void statement_drop(sqlite3_stmt **statement)
{
    (void)sqlite3_finalize(*statement);
}

/* Returns the format, which is zero for a new database. */
static int read_format(sqlite3 *database, struct error *err)
{
    AUTO(statement_drop) sqlite3_stmt *query = NULL;
    if (sqlite3_prepare_v2(database, "PRAGMA user_version", -1, &query, NULL) != SQLITE_OK ||
        sqlite3_step(query) != SQLITE_ROW)
        return fail(database, err);
    int format = sqlite3_column_int(query, 0);
    if (format < 0 || format > LEDGER_FORMAT)
        return error_set(err, ENOTSUP,
                         "a newer Hutch wrote " LEDGER_FILE ", in format %d; use that version",
                         format);
    return format;
}

static int read_tables(sqlite3 *database, ledger_reader *reader, void *context, struct error *err)
{
    for (enum ledger_table table = 0; table < LEDGER_TABLE_COUNT; table++) {
        AUTO(string_drop)
        char *sql = string_format("SELECT record, id FROM %s ORDER BY rowid", table_names[table]);
        AUTO(statement_drop) sqlite3_stmt *query = NULL;
        int step = sqlite3_prepare_v2(database, sql, -1, &query, NULL);
        while (query && (step = sqlite3_step(query)) == SQLITE_ROW)
            if (reader(context, table, span_of((const char *)sqlite3_column_text(query, 0)), err) <
                0)
                return error_context(err, LEDGER_FILE ": the row %s of %s",
                                     sqlite3_column_text(query, 1), table_names[table]);
        if (step != SQLITE_DONE)
            return fail(database, err);
    }
    return 0;
}

/* With the lock kept, SQLite needs no shared memory, and opens no file by its path again. */
static int connect_to(const char *path, sqlite3 **out, struct error *err)
{
    if (sqlite3_open_v2(path, out, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOFOLLOW, NULL) != SQLITE_OK)
        return fail(*out, err);
    /* The log holds the room that is set aside. */
    (void)sqlite3_file_control(*out, NULL, SQLITE_FCNTL_PERSIST_WAL, &(int){1});
    if (execute(*out, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY", err) < 0)
        return error_result(err);
    return read_format(*out, err);
}

int ledger_read(const char *data_path, ledger_reader *reader, void *context, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/" LEDGER_FILE, data_path);
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return 0;
    sqlite3 *database = NULL;
    int result = connect_to(path, &database, err);
    if (result > 0)
        result = read_tables(database, reader, context, err);
    (void)sqlite3_close(database);
    return result;
}

static int prepare(sqlite3 *database, struct error *err)
{
    AUTO(buffer_drop) struct buffer sql = {0};
    buffer_add_text(&sql, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                          "PRAGMA wal_autocheckpoint = " CHECKPOINT_PAGES "; BEGIN;");
    for (enum ledger_table table = 0; table < LEDGER_TABLE_COUNT; table++)
        buffer_printf(&sql,
                      "CREATE TABLE IF NOT EXISTS %s (id TEXT PRIMARY KEY, owner TEXT NOT NULL, "
                      "record TEXT NOT NULL);",
                      table_names[table]);
    buffer_printf(&sql, "PRAGMA user_version = %d; COMMIT", LEDGER_FORMAT);
    return execute(database, sql.data, err);
}

static int write_entry(sqlite3 *database, const struct entry *entry, struct error *err)
{
    AUTO(string_drop)
    char *sql = string_format(
        entry->record
            ? "INSERT INTO %s VALUES (?1, ?3, ?2) ON CONFLICT (id) DO UPDATE SET record = ?2"
            : "DELETE FROM %s WHERE id = ?1",
        table_names[entry->table]);
    AUTO(string_drop)
    char *owner =
        entry->record ? json_copy_string(json_get(span_of(entry->record), "owner")) : NULL;
    AUTO(statement_drop) sqlite3_stmt *statement = NULL;
    if (sqlite3_prepare_v2(database, sql, -1, &statement, NULL) != SQLITE_OK ||
        sqlite3_bind_text(statement, 1, entry->id, -1, SQLITE_STATIC) != SQLITE_OK ||
        (entry->record &&
         (sqlite3_bind_text(statement, 2, entry->record, -1, SQLITE_STATIC) != SQLITE_OK ||
          sqlite3_bind_text(statement, 3, owner ?: DEFAULT_KEY, -1, SQLITE_STATIC) != SQLITE_OK)) ||
        sqlite3_step(statement) != SQLITE_DONE)
        return fail(database, err);
    return 0;
}

static void write_batch(void *context)
{
    struct ledger *ledger = context;
    int result = execute(ledger->database, "BEGIN", &ledger->failure);
    for (size_t i = 0; result == 0 && i < ledger->writing.count; i++)
        result = write_entry(ledger->database, &ledger->writing.entries[i], &ledger->failure);
    if (result == 0 && execute(ledger->database, "COMMIT", &ledger->failure) == 0)
        ledger->failure.code = 0;
    else
        (void)sqlite3_exec(ledger->database, "ROLLBACK", NULL, NULL, NULL);
}

/* Takes over the entry. A later one for the same record replaces the earlier. */
static void batch_add(struct batch *batch, struct entry entry)
{
    for (struct entry *other = batch->entries; other < batch->entries + batch->count; other++) {
        if (other->table == entry.table && strcmp(other->id, entry.id) == 0) {
            free(other->id);
            free(other->record);
            *other = entry;
            return;
        }
    }
    APPEND(batch->entries, batch->count) = entry;
}

static void batch_drop(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        free(batch->entries[i].id);
        free(batch->entries[i].record);
    }
    free(batch->entries);
    *batch = (struct batch){0};
}

/* What failed before is still in `writing`. */
static void take_pending(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->pending.count; i++)
        batch_add(&ledger->writing, ledger->pending.entries[i]);
    ledger->pending.count = 0;
    ledger->puts_writing = ledger->puts;
}

static void end_waits(struct ledger *ledger, struct error failure)
{
    for (struct ledger_wait *wait;
         /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): cancelling unlinks it. */
         (wait = TAILQ_FIRST(&ledger->waits)) && wait->puts <= ledger->puts_tried;) {
        struct ledger_wait ended = *wait;
        ledger_cancel(&wait);
        ended.stored(ended.context, failure.code ? &failure : NULL);
    }
}

static void on_written(void *context)
{
    struct ledger *ledger = context;
    work_join(&ledger->work);
    ledger->puts_tried = ledger->puts_writing;
    if (ledger->failure.code == 0)
        batch_drop(&ledger->writing);
    else
        log_error("cannot store the sandboxes' records: %s", ledger->failure.text);
    timer_arm(ledger->turn, ledger->failure.code == 0 || ledger->pending.count > 0 ? 0 : RETRY_MS);
    end_waits(ledger, ledger->failure);
}

static void on_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct ledger *ledger = context;
    if (ledger->work)
        return;
    take_pending(ledger);
    if (ledger->writing.count == 0) {
        end_waits(ledger, (struct error){0});
        return;
    }
    ledger->work =
        work_start(ledger->loop,
                   (struct work_task){.perform = write_batch, .done = on_written, .data = ledger});
    if (!ledger->work) {
        (void)error_set(&ledger->failure, EAGAIN, "cannot start a thread");
        on_written(ledger);
    }
}

static int load(struct ledger *ledger, const char *path, bool must_have_tables, struct error *err)
{
    struct stat status;
    /* SQLite would delete the log of a file that has been cut to nothing. */
    bool is_cut = must_have_tables && stat(path, &status) == 0 && status.st_size == 0;
    int format = is_cut ? 0 : connect_to(path, &ledger->database, err);
    if (format == 0 && must_have_tables)
        return error_set(err, EIO, LEDGER_FILE " is empty; " DAMAGE_ADVICE);
    return format < 0 ? format : prepare(ledger->database, err);
}

/* Beyond the file's end, where SQLite does not look. Not every file system can. */
static void reserve_log(const struct ledger *ledger)
{
    (void)fallocate(ledger->log, FALLOC_FL_KEEP_SIZE, 0, LOG_RESERVE);
}

static void hold_log(struct ledger *ledger, const char *path)
{
    AUTO(string_drop) char *log_path = string_format("%s-wal", path);
    ledger->log = open(log_path, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    reserve_log(ledger);
}

int ledger_open(struct event_base *loop, const char *data_path, bool has_disks,
                ledger_reader *reader, void *context, struct ledger **out, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/" LEDGER_FILE, data_path);
    if (has_disks && access(path, F_OK) < 0)
        return error_set(err, EIO, "%s is missing; " DAMAGE_ADVICE, path);
    /* Records hold sandboxes' variables. SQLite gives its log the same mode. */
    int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return error_errno(err, "open %s", path);
    fd_drop(&file);
    struct ledger *ledger = NEW(struct ledger);
    ledger->loop = loop;
    ledger->log = -1;
    ledger->turn = evtimer_new(loop, on_turn, ledger);
    TAILQ_INIT(&ledger->waits);
    if (load(ledger, path, has_disks, err) < 0 ||
        read_tables(ledger->database, reader, context, err) < 0) {
        ledger_drop(&ledger);
        return error_context(err, "%s", data_path);
    }
    hold_log(ledger, path);
    ledger->is_open = true;
    *out = ledger;
    return 0;
}

void ledger_drop(struct ledger **ledger)
{
    struct ledger *dropped = *ledger;
    *ledger = NULL;
    if (!dropped)
        return;
    work_join(&dropped->work);
    take_pending(dropped);
    if (dropped->writing.count > 0)
        write_batch(dropped);
    /* Closing would not, once privileges are shed, and a copy of the one file would be empty. */
    if (dropped->is_open)
        (void)sqlite3_wal_checkpoint_v2(dropped->database, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL,
                                        NULL);
    reserve_log(dropped);
    (void)sqlite3_close(dropped->database);
    fd_drop(&dropped->log);
    batch_drop(&dropped->writing);
    batch_drop(&dropped->pending);
    event_free(dropped->turn);
    free(dropped);
}

void ledger_put(struct ledger *ledger, enum ledger_table table, const char *id, struct span record)
{
    batch_add(&ledger->pending, (struct entry){table, span_copy(span_of(id)),
                                               record.size > 0 ? span_copy(record) : NULL});
    ledger->puts++;
    event_active(ledger->turn, EV_TIMEOUT, 0);
}

struct ledger_wait *ledger_await(struct ledger *ledger,
                                 void (*stored)(void *context, const struct error *failure),
                                 void *context)
{
    struct ledger_wait *wait = NEW(struct ledger_wait);
    *wait = (struct ledger_wait){
        .ledger = ledger, .puts = ledger->puts, .stored = stored, .context = context};
    TAILQ_INSERT_TAIL(&ledger->waits, wait, entry);
    event_active(ledger->turn, EV_TIMEOUT, 0);
    return wait;
}

void ledger_cancel(struct ledger_wait **wait)
{
    if (!*wait)
        return;
    TAILQ_REMOVE(&(*wait)->ledger->waits, *wait, entry);
    free(*wait);
    *wait = NULL;
}
