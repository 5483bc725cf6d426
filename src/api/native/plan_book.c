#include "api/native/plan_book.h"

#include <stdlib.h>
#include <string.h>

#include "api/native/plan_json.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "engine/directory.h"

#define SUMMARY_PROMPT_SIZE 200

/* Of a record's log, which moves as it grows. */
struct extent {
    size_t offset;
    size_t size;
};

struct plan_record {
    TAILQ_ENTRY(plan_record) entry;
    struct plan_book *book;
    struct id id;
    struct key *owner;
    struct plan *plan;
    LIST_HEAD(, plan_reader) readers;
    bool is_forgotten;

    struct buffer prompt;
    uint64_t created_us;
    double started_ms;
    double wall_ms;
    const char *status;
    struct buffer error; /* JSON, as is the result */
    struct buffer result;

    struct buffer log; /* each event's name and then its JSON, both NUL-terminated */
    size_t charged;
    struct extent steps[MAX_STEPS]; /* as last announced */
    size_t step_count;
    struct extent *calls;
    size_t call_count;
};

struct plan_book {
    struct plan_setup setup;
    TAILQ_HEAD(plan_records, plan_record) records; /* the newest first */
    unsigned running;
    unsigned ended;
    size_t size;
};

static void free_record(struct plan_record *record)
{
    struct plan_book *book = record->book;
    TAILQ_REMOVE(&book->records, record, entry);
    book->size -= record->charged;
    book->ended -= !record->plan;
    record->owner->used[record->plan ? TALLY_PLANS : TALLY_ENDED_PLANS]--;
    plan_drop(&record->plan);
    buffer_drop(&record->prompt);
    buffer_drop(&record->error);
    buffer_drop(&record->result);
    buffer_drop(&record->log);
    free(record->calls);
    free(record);
}

static bool is_overfull(const struct plan_book *book)
{
    return book->ended > book->setup.config->keep || book->size > MAX_PLAN_RECORDS;
}

static bool is_unused(const struct plan_record *record)
{
    return !record->plan && LIST_EMPTY(&record->readers);
}

/* The oldest of the key that has most or, failing that, of any. NULL if all are in use. */
static struct plan_record *find_spare(const struct plan_book *book)
{
    const struct key *most =
        keys_with_most(engine_keys(book->setup.means.engine), TALLY_ENDED_PLANS);
    struct plan_record *oldest = NULL;
    for (struct plan_record *record = TAILQ_LAST(&book->records, plan_records); record;
         record = TAILQ_PREV(record, plan_records, entry)) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a record is unlinked when it is freed. */
        if (!is_unused(record))
            continue;
        if (record->owner == most)
            return record;
        oldest = oldest ?: record;
    }
    return oldest;
}

static void make_room(struct plan_book *book)
{
    for (struct plan_record *spare; is_overfull(book) && (spare = find_spare(book));)
        free_record(spare);
}

static void charge(struct plan_record *record)
{
    size_t size = record->log.size + record->prompt.size + record->result.size;
    record->book->size += size - record->charged;
    record->charged = size;
    make_room(record->book);
}

static struct buffer *begin_event(struct plan_record *record, const char *name, struct extent *data)
{
    buffer_add_entry(&record->log, name);
    data->offset = record->log.size;
    return &record->log;
}

static void end_event(struct plan_record *record, struct extent *data)
{
    data->size = record->log.size - data->offset;
    buffer_add_entry(&record->log, "");
    charge(record);
    if (record->charged > MAX_PLAN_RECORD)
        plan_fail(record->plan, PLAN_TOO_LARGE,
                  "the plan's output, artifacts and model calls exceed %zu MiB",
                  MAX_PLAN_RECORD / MIB);
    else if (record->book->size > MAX_PLAN_RECORDS)
        plan_fail(record->plan, PLAN_TOO_LARGE,
                  "the server holds more than %zu MiB of plans in use; try again shortly",
                  MAX_PLAN_RECORDS / MIB);
    for (struct plan_reader *reader = LIST_FIRST(&record->readers); reader;
         reader = LIST_NEXT(reader, entry))
        if (reader->grown)
            reader->grown(reader->context);
}

static void on_model_called(void *context, const struct plan_model_call *call)
{
    struct plan_record *record = context;
    struct extent data;
    model_call_to_json(begin_event(record, "model_call", &data), call);
    end_event(record, &data);
    APPEND(record->calls, record->call_count) = data;
}

static void on_planned(void *context, const struct steps *steps)
{
    struct plan_record *record = context;
    struct extent data;
    struct buffer *out = begin_event(record, "planned", &data);
    buffer_add_text(out, "{\"steps\":[");
    for (size_t i = 0; i < steps->count; i++) {
        json_write_separator(out);
        size_t start = out->size;
        step_to_json(out, &steps->items[i], NULL);
        record->steps[record->step_count++] = (struct extent){start, out->size - start};
    }
    buffer_add_text(out, "]}");
    end_event(record, &data);
}

static void on_step_changed(void *context, size_t index, const struct step *step,
                            const struct run_result *run)
{
    struct plan_record *record = context;
    step_to_json(begin_event(record, "step", &record->steps[index]), step, run);
    end_event(record, &record->steps[index]);
}

static void on_output(void *record, const struct step *step, bool is_stderr, struct span text)
{
    struct extent data;
    struct buffer *out = begin_event(record, is_stderr ? "stderr" : "stdout", &data);
    buffer_printf(out, "{\"step\":%zu,\"text\":", step->id);
    json_write_string(out, text);
    buffer_add_text(out, "}");
    end_event(record, &data);
}

static void on_invoked(void *context, const struct step *step)
{
    struct plan_record *record = context;
    struct extent data;
    buffer_printf(begin_event(record, "invoke", &data),
                  "{\"plan\":\"%s\",\"step\":%zu,\"function_name\":\"%s\",\"args\":%s}",
                  record->id.text, step->id, step->feature->name, buffer_text(&step->args));
    end_event(record, &data);
}

static struct plan_reader *reader_owed_end(const struct plan_record *record)
{
    struct plan_reader *reader = LIST_FIRST(&record->readers);
    while (reader && !reader->is_owed_end)
        reader = LIST_NEXT(reader, entry);
    return reader;
}

static void on_ended(void *context, const struct plan_outcome *outcome)
{
    struct plan_record *record = context;
    record->wall_ms = clock_ms() - record->started_ms;
    record->status = plan_status_name(outcome->fault);
    buffer_add_span(&record->result, outcome->result);
    if (outcome->fault)
        plan_error_to_json(&record->error, outcome);
    plan_drop(&record->plan);
    record->book->running--;
    record->book->ended++;
    record->owner->used[TALLY_PLANS]--;
    record->owner->used[TALLY_ENDED_PLANS]++;

    /* A reply may turn the HTTP server, and so close any reader. This one keeps the record. */
    AUTO(plan_reader_close) struct plan_reader keeper = {0};
    plan_reader_open(&keeper, record);
    charge(record);
    for (struct plan_reader *reader; (reader = reader_owed_end(record));) {
        reader->is_owed_end = false;
        if (reader->ended)
            reader->ended(reader->context);
    }
}

int plan_book_start(struct plan_book *book, struct key *owner, struct span body, bool can_answer,
                    struct plan_record **out, struct error *err)
{
    AUTO(plan_request_drop) struct plan_request request = {0};
    if (plan_request_from_json(body, &book->setup, &request, err) < 0 ||
        upstream_check_right(owner, request.model.url, err) < 0 ||
        upstream_check_right(owner, request.planning_model.url, err) < 0 ||
        key_check_quota(owner, TALLY_PLANS, 1, err) < 0)
        return error_result(err);
    request.owner = owner;
    if (!can_answer && plan_request_has(&request, FEATURE_INVOKE))
        return error_set(err, EINVAL,
                         "features: an invoke function is called through the reply's events; send "
                         "\"Accept: text/event-stream\"");
    if (book->running >= book->setup.config->concurrency)
        return error_set(err, EBUSY,
                         "%u plans are running; try again shortly, or raise the setting "
                         "plans.concurrency",
                         book->running);

    struct plan_record *record = NEW(struct plan_record);
    *record = (struct plan_record){
        .book = book,
        .id = id_generate(&engine_directory(book->setup.means.engine)->node_prefix),
        .owner = owner,
        .created_us = wall_clock_us(),
        .started_ms = clock_ms(),
        .status = "running"};
    buffer_add_span(&record->prompt, buffer_span(&request.prompt));
    struct plan_events events = {.model_called = on_model_called,
                                 .planned = on_planned,
                                 .step_changed = on_step_changed,
                                 .output = on_output,
                                 .invoked = on_invoked,
                                 .ended = on_ended,
                                 .context = record};
    record->plan = plan_start(book->setup.means, &request, events);
    TAILQ_INSERT_HEAD(&book->records, record, entry);
    book->running++;
    owner->used[TALLY_PLANS]++;
    struct extent data;
    buffer_printf(begin_event(record, "started", &data), "{\"id\":\"%s\"}", record->id.text);
    end_event(record, &data);
    *out = record;
    return 0;
}

struct plan_book *plan_book_new(struct plan_setup setup)
{
    struct plan_book *book = NEW(struct plan_book);
    book->setup = setup;
    TAILQ_INIT(&book->records);
    return book;
}

void plan_book_drop(struct plan_book **book)
{
    if (!*book)
        return;
    for (struct plan_record *record = TAILQ_FIRST(&(*book)->records), *older; record;
         record = older) {
        older = TAILQ_NEXT(record, entry);
        free_record(record);
    }
    free(*book);
    *book = NULL;
}

struct plan_record *plan_book_find(const struct plan_book *book, const struct key *key,
                                   struct span id)
{
    struct plan_record *record = TAILQ_FIRST(&book->records);
    while (record &&
           (record->is_forgotten || record->owner != key || !span_is(id, record->id.text)))
        record = TAILQ_NEXT(record, entry);
    return record;
}

static void write_summary(struct buffer *out, const struct plan_record *record, struct span prompt)
{
    buffer_printf(out, "{\"id\":\"%s\",\"status\":\"%s\",\"error\":%s,\"prompt\":", record->id.text,
                  record->status, record->error.size > 0 ? record->error.data : "null");
    json_write_string(out, prompt);
    json_write_time_member(out, "created_at", timespec_of_us(record->created_us), 3);
    buffer_printf(out, ",\"wall_ms\":%.3f",
                  record->plan ? clock_ms() - record->started_ms : record->wall_ms);
}

void plan_book_to_json(struct buffer *out, const struct plan_book *book, const struct key *key)
{
    buffer_add_text(out, "{\"plans\":[");
    for (const struct plan_record *record = TAILQ_FIRST(&book->records); record;
         record = TAILQ_NEXT(record, entry)) {
        if (record->is_forgotten || record->owner != key)
            continue;
        struct span prompt = buffer_span(&record->prompt);
        if (prompt.size > SUMMARY_PROMPT_SIZE)
            prompt.size = utf8_complete_size((struct span){prompt.data, SUMMARY_PROMPT_SIZE});
        json_write_separator(out);
        write_summary(out, record, prompt);
        buffer_printf(out, ",\"step_count\":%zu}", record->step_count);
    }
    buffer_add_text(out, "]}");
}

static void write_extents(struct buffer *out, const char *name, const struct plan_record *record,
                          const struct extent *extents, size_t count)
{
    buffer_printf(out, ",\"%s\":[", name);
    for (size_t i = 0; i < count; i++) {
        json_write_separator(out);
        buffer_add(out, record->log.data + extents[i].offset, extents[i].size);
    }
    buffer_add_text(out, "]");
}

void plan_record_to_json(struct buffer *out, const struct plan_record *record)
{
    write_summary(out, record, buffer_span(&record->prompt));
    buffer_printf(out, ",\"result\":%s", record->result.size > 0 ? record->result.data : "null");
    write_extents(out, "steps", record, record->steps, record->step_count);
    write_extents(out, "model_calls", record, record->calls, record->call_count);
    buffer_add_text(out, "}");
}

struct plan *plan_record_plan(const struct plan_record *record)
{
    return record->plan;
}

void plan_record_forget(struct plan_record *record)
{
    record->is_forgotten = true;
    if (record->plan)
        plan_fail(record->plan, PLAN_CANCELLED, "the plan was deleted");
    if (is_unused(record))
        free_record(record);
}

void plan_reader_open(struct plan_reader *reader, struct plan_record *record)
{
    reader->record = record;
    reader->is_owed_end = record->plan != NULL;
    LIST_INSERT_HEAD(&record->readers, reader, entry);
}

bool plan_reader_next(struct plan_reader *reader, const char **name, struct span *data)
{
    const struct buffer *log = &reader->record->log;
    if (reader->offset == log->size)
        return false;
    *name = log->data + reader->offset;
    *data = span_of(*name + strlen(*name) + 1);
    reader->offset = (size_t)(data->data - log->data) + data->size + 1;
    return true;
}

void plan_reader_close(struct plan_reader *reader)
{
    struct plan_record *record = reader->record;
    if (!record)
        return;
    struct plan_book *book = record->book;
    LIST_REMOVE(reader, entry);
    reader->record = NULL;
    if (record->is_forgotten && is_unused(record))
        free_record(record);
    make_room(book);
}
