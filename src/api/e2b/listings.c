/* The lists of sandboxes and snapshots, a page at a time. */
#include <stdlib.h>

#include "api/e2b/control.h"
#include "api/e2b/wire.h"
#include "base/memory.h"

#define USUAL_PAGE_SIZE 100
#define MAX_PAGE_SIZE 1000

struct page {
    double limit;
    double cursor; /* where the last one ended, or zero */
    unsigned count;
    struct buffer body;
};

struct sandbox_query {
    struct buffer labels;
    struct span template;
    uint64_t started_after_us;
    bool wants_running;
    bool wants_paused;
    bool oldest_first;
};

static int read_page(const struct http_request *request, struct page *out, struct error *err)
{
    struct span limit = http_query(request, "limit");
    struct span token = http_query(request, "nextToken");
    *out = (struct page){.limit = USUAL_PAGE_SIZE};
    if (limit.data && !span_to_whole(limit, 1, MAX_PAGE_SIZE, &out->limit))
        return error_set(err, EINVAL, "limit: must be a whole number from 1 to %d", MAX_PAGE_SIZE);
    if (token.size > 0 && !span_to_whole(token, 1, 1e18, &out->cursor))
        return error_set(err, EINVAL, "nextToken: must be the X-Next-Token of an earlier page");
    buffer_add_text(&out->body, "[");
    return 0;
}

/*
 * Returns whether there is room for the item at that position; if not, the next page is announced.
 */
static bool page_admit(struct page *page, struct http_request *request, uint64_t position)
{
    if (page->count++ >= page->limit) {
        AUTO(string_drop) char *token = string_format("%.0f", page->cursor);
        http_add_header(request, "X-Next-Token", token);
        return false;
    }
    page->cursor = (double)position;
    json_write_separator(&page->body);
    return true;
}

static void page_send(struct page *page, struct http_request *request)
{
    buffer_add_text(&page->body, "]");
    api_reply_json(request, 200, &page->body);
}

static int read_states(const struct http_request *request, struct sandbox_query *out,
                       struct error *err)
{
    struct span list;
    for (size_t i = 0; (list = http_query_at(request, "state", i)).data; i++)
        for (struct span state; span_split(&list, ',', &state);) {
            if (!span_is(state, "running") && !span_is(state, "paused"))
                return error_set(err, EINVAL, "state: must be running, paused or both");
            *(span_is(state, "running") ? &out->wants_running : &out->wants_paused) = true;
        }
    if (!out->wants_running && !out->wants_paused)
        out->wants_running = out->wants_paused = true;
    return 0;
}

static int read_query(const struct http_request *request, struct sandbox_query *out,
                      struct error *err)
{
    struct span after = http_query(request, "startedAfter");
    struct span order = http_query(request, "order");
    out->template = http_query(request, "template");
    out->oldest_first = span_is(order, "asc");
    if (!e2b_read_metadata_filter(http_query(request, "metadata"), &out->labels))
        return error_set(err, EINVAL, "metadata: must be like user=abc&app=prod, percent-encoded");
    if (after.data && !e2b_read_time(after, &out->started_after_us))
        return error_set(err, EINVAL, "startedAfter: must be like 2026-01-31T12:00:00Z");
    if (order.data && !out->oldest_first && !span_is(order, "desc"))
        return error_set(err, EINVAL, "order: must be asc or desc");
    return read_states(request, out, err);
}

/* Only this dialect's own are listed, so that a loop that kills them all spares the rest. */
static bool matches(const struct box *box, const struct sandbox_query *query, double cursor)
{
    struct box_facts facts = box_facts_of(box);
    const char *template = box_label(box, E2B_TEMPLATE_LABEL);
    double created = (double)facts.created_us;
    for (struct span rest = buffer_span(&query->labels), label; span_split(&rest, '\0', &label);)
        if (!span_has_entry(facts.labels, label.data))
            return false;
    return template && !facts.is_new && facts.created_us >= query->started_after_us &&
           (query->template.size == 0 || span_is(query->template, template)) &&
           (e2b_is_paused(box) ? query->wants_paused : query->wants_running) &&
           (cursor == 0 || (query->oldest_first ? created > cursor : created < cursor));
}

static void list_sandboxes(struct api *api, struct http_request *request, bool only_running)
{
    struct sandbox_query query = {.wants_running = only_running};
    struct page page;
    struct error err;
    if (read_query(request, &query, &err) < 0 || read_page(request, &page, &err) < 0) {
        buffer_drop(&query.labels);
        e2b_refuse(request, e2b_refusal(&err));
        return;
    }
    struct boxes *boxes = engine_boxes(api->engine);
    struct match {
        const struct box *box;
    } *found = NULL;
    size_t count = 0;
    for (const struct box *box = NULL; (box = boxes_next(boxes, api_key_of(request), box));)
        if (matches(box, &query, page.cursor))
            APPEND(found, count) = (struct match){box};
    for (size_t i = 0; i < count; i++) {
        const struct box *box = found[query.oldest_first ? count - 1 - i : i].box;
        if (!page_admit(&page, request, box_facts_of(box).created_us))
            break;
        e2b_write_detail(&page.body, api, box);
    }
    free(found);
    buffer_drop(&query.labels);
    page_send(&page, request);
}

void e2b_list_sandboxes(struct api *api, struct http_request *request)
{
    list_sandboxes(api, request, false);
}

void e2b_list_running_sandboxes(struct api *api, struct http_request *request)
{
    list_sandboxes(api, request, true);
}

static bool snapshot_matches(struct span snapshot, const struct http_request *request)
{
    struct span sandbox = http_query(request, "sandboxID");
    struct span name = http_query(request, "name");
    return (sandbox.size == 0 || json_string_is(json_get(snapshot, "sandbox"), sandbox.data)) &&
           (name.size == 0 || json_string_is(json_get(snapshot, "name"), name.data) ||
            json_string_is(json_get(snapshot, "id"), name.data));
}

void e2b_list_snapshots(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer all = {0};
    struct page page;
    struct error err;
    if (read_page(request, &page, &err) < 0) {
        e2b_refuse(request, e2b_refusal(&err));
        return;
    }
    snapshots_list(engine_boxes(api->engine), api_key_of(request), &all);
    double before = page.cursor;
    struct span rest = json_get(buffer_span(&all), "snapshots");
    uint64_t position = 0;
    for (struct span counted = rest, snapshot; json_next_element(&counted, &snapshot);)
        position++;
    /*
     * Counted from the oldest, so that neither a new one nor deleting those listed moves the rest.
     */
    for (struct span snapshot; json_next_element(&rest, &snapshot); position--) {
        if ((before > 0 && (double)position >= before) || !snapshot_matches(snapshot, request))
            continue;
        if (!page_admit(&page, request, position))
            break;
        e2b_write_snapshot(&page.body, snapshot);
    }
    page_send(&page, request);
}
