#include "agent/model/feed.h"

#include <event2/event.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"

static const char *const kind_names[FEED_KIND_COUNT] = {"request", "cancel", "end", "result"};

/* What a reader may filter by. */
enum { BY_BATCH, BY_SANDBOX, BY_AGENT_RUN, BY_COUNT };

struct feed_entry {
    TAILQ_ENTRY(feed_entry) in_feed;
    STAILQ_ENTRY(feed_entry) in_ring;
    enum feed_kind kind;
    uint64_t sequence;
    const struct key *owner;
    char *labels[BY_COUNT];
    struct buffer json; /* left open */
    struct span request;
    bool was_read;
};

/* Agents can cause cancels at will, so those must not push ends out. */
struct ring {
    STAILQ_HEAD(, feed_entry) entries;
    size_t count;
    size_t size;
};

struct feed {
    struct event_base *loop;
    TAILQ_HEAD(feed_entries, feed_entry) entries;
    LIST_HEAD(, feed_reader) readers;
    struct ring cancels;
    struct ring ends;
    uint64_t sequence;
};

struct feed_reader {
    LIST_ENTRY(feed_reader) entry;
    struct feed *feed;
    const struct key *key;
    char *labels[BY_COUNT];
    uint64_t after;
    uint64_t cancels_after;
    bool repeats_requests;
    struct feed_entry *next; /* NULL once it has looked at all */
    struct event *stir;
    void (*stirred)(void *context);
    void *context;
};

static void set_labels(char **labels, const char *batch, const char *sandbox, const char *agent_run)
{
    const char *texts[BY_COUNT] = {batch, sandbox, agent_run};
    for (size_t i = 0; i < BY_COUNT; i++)
        labels[i] = string_copy(texts[i]);
}

static void drop_labels(char **labels)
{
    for (size_t i = 0; i < BY_COUNT; i++)
        string_drop(&labels[i]);
}

static bool wants(const struct feed_reader *reader, const struct feed_entry *entry)
{
    if (entry->owner != reader->key)
        return false;
    for (size_t i = 0; i < BY_COUNT; i++)
        if (reader->labels[i] && !span_is(span_of(entry->labels[i]), reader->labels[i]))
            return false;
    if (entry->kind == FEED_REQUEST && reader->repeats_requests)
        return true;
    return entry->sequence > (entry->kind == FEED_CANCEL ? reader->cancels_after : reader->after);
}

static void remove_entry(struct feed *feed, struct feed_entry *entry)
{
    for (struct feed_reader *reader = LIST_FIRST(&feed->readers); reader;
         reader = LIST_NEXT(reader, entry))
        if (reader->next == entry)
            reader->next = TAILQ_NEXT(entry, in_feed);
    TAILQ_REMOVE(&feed->entries, entry, in_feed);
    drop_labels(entry->labels);
    buffer_drop(&entry->json);
    free(entry);
}

static void trim(struct feed *feed, struct ring *ring, size_t most)
{
    while (ring->count > most || ring->size > FEED_KEPT_SIZE) {
        struct feed_entry *oldest = STAILQ_FIRST(&ring->entries);
        STAILQ_REMOVE_HEAD(&ring->entries, in_ring);
        ring->count--;
        ring->size -= oldest->json.size;
        remove_entry(feed, oldest);
    }
}

static void keep(struct feed *feed, struct feed_entry *entry)
{
    bool is_cancel = entry->kind == FEED_CANCEL;
    struct ring *ring = is_cancel ? &feed->cancels : &feed->ends;
    trim(feed, ring, (is_cancel ? FEED_KEPT_CANCELS : FEED_KEPT_ENDS) - 1);
    STAILQ_INSERT_TAIL(&ring->entries, entry, in_ring);
    ring->count++;
    ring->size += entry->json.size;
}

struct feed *feed_new(struct event_base *loop)
{
    struct feed *feed = NEW(struct feed);
    feed->loop = loop;
    /* So that a place from before a restart hides nothing that comes after it. */
    feed->sequence = wall_clock_us();
    TAILQ_INIT(&feed->entries);
    STAILQ_INIT(&feed->cancels.entries);
    STAILQ_INIT(&feed->ends.entries);
    return feed;
}

void feed_drop(struct feed **feed)
{
    if (!*feed)
        return;
    trim(*feed, &(*feed)->cancels, 0);
    trim(*feed, &(*feed)->ends, 0);
    free(*feed);
    *feed = NULL;
}

void model_tags_write(struct buffer *out, const struct model_tags *tags)
{
    json_write_text_member(out, "batch", tags->batch);
    json_write_text_member(out, "task", tags->task);
    buffer_printf(out, ",\"sample\":%u", tags->sample);
    json_write_text_member(out, "agent_run", tags->agent_run);
}

struct feed_entry *feed_post(struct feed *feed, const struct feed_news *news)
{
    struct feed_entry *entry = NEW(struct feed_entry);
    entry->kind = news->kind;
    entry->sequence = ++feed->sequence;
    entry->owner = news->tags->owner;
    entry->request = news->request;
    set_labels(entry->labels, news->tags->batch, news->sandbox, news->tags->agent_run);
    buffer_printf(&entry->json, "{\"event\":\"%s\",\"sequence\":%" PRIu64, kind_names[news->kind],
                  entry->sequence);
    json_write_text_member(&entry->json, "service", news->service);
    json_write_text_member(&entry->json, "sandbox", news->sandbox);
    model_tags_write(&entry->json, news->tags);
    buffer_add_span(&entry->json, news->members);
    if (news->kind == FEED_REQUEST)
        json_write_key(&entry->json, "request");
    else
        keep(feed, entry);
    TAILQ_INSERT_TAIL(&feed->entries, entry, in_feed);
    for (struct feed_reader *reader = LIST_FIRST(&feed->readers); reader;
         reader = LIST_NEXT(reader, entry)) {
        if (wants(reader, entry)) {
            reader->next = reader->next ?: entry;
            event_active(reader->stir, 0, 0);
        }
    }
    return entry;
}

bool feed_withdraw(struct feed *feed, struct feed_entry **request)
{
    bool was_read = *request && (*request)->was_read;
    if (*request)
        remove_entry(feed, *request);
    *request = NULL;
    return was_read;
}

static void on_stir(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct feed_reader *reader = context;
    reader->stirred(reader->context);
}

struct feed_reader *feed_read(struct feed *feed, const struct key *key,
                              const struct feed_filter *filter, void (*stirred)(void *context),
                              void *context)
{
    struct feed_reader *reader = NEW(struct feed_reader);
    /* A place that this feed has not reached comes from a clock that has since been set back. */
    uint64_t after = filter->after <= feed->sequence ? filter->after : 0;
    *reader = (struct feed_reader){.feed = feed,
                                   .key = key,
                                   .after = after,
                                   .cancels_after = after ?: feed->sequence,
                                   .repeats_requests = filter->repeats_requests,
                                   .stir = event_new(feed->loop, -1, 0, on_stir, reader),
                                   .stirred = stirred,
                                   .context = context};
    set_labels(reader->labels, filter->batch, filter->sandbox, filter->agent_run);
    for (struct feed_entry *entry = TAILQ_LAST(&feed->entries, feed_entries);
         entry && (filter->repeats_requests || entry->sequence > after);
         entry = TAILQ_PREV(entry, feed_entries, in_feed))
        reader->next = entry;
    LIST_INSERT_HEAD(&feed->readers, reader, entry);
    return reader;
}

void feed_reader_drop(struct feed_reader **reader)
{
    if (!*reader)
        return;
    LIST_REMOVE(*reader, entry);
    event_free((*reader)->stir);
    drop_labels((*reader)->labels);
    free(*reader);
    *reader = NULL;
}

bool feed_next(struct feed_reader *reader, bool as_server_sent, struct buffer *out)
{
    struct feed_entry *entry = reader->next;
    while (entry && !wants(reader, entry))
        entry = TAILQ_NEXT(entry, in_feed);
    reader->next = entry ? TAILQ_NEXT(entry, in_feed) : NULL;
    if (!entry)
        return false;
    entry->was_read = true;
    if (as_server_sent)
        buffer_printf(out, "event: %s\nid: %" PRIu64 "\ndata: ", kind_names[entry->kind],
                      entry->sequence > reader->after ? entry->sequence : reader->after);
    else
        json_write_separator(out);
    buffer_add_span(out, buffer_span(&entry->json));
    buffer_add_span(out, entry->request);
    buffer_add_text(out, as_server_sent ? "}\n\n" : "}");
    return true;
}

uint64_t feed_position(const struct feed_reader *reader)
{
    return reader->next ? reader->next->sequence - 1 : reader->feed->sequence;
}
