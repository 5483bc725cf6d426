/* Watching a folder: as a stream, or through a watcher that outlives its request and is polled. */
#include <stdlib.h>

#include "api/e2b/call.h"
#include "api/e2b/entries.h"
#include "base/memory.h"
#include "base/random.h"

/* With so many bytes of events unread, the sandbox keeps the rest. */
#define MAX_UNREAD (64 * KIB)
/* In one sandbox, counting those that have failed. */
#define MAX_WATCHERS 64

struct e2b_watcher {
    LIST_ENTRY(e2b_watcher) entry; /* once it is polled */
    struct buffer id;              /* likewise */
    struct box_visit visit;        /* likewise */
    struct watch_call *caller;     /* until then */
    struct file_task *task;
    bool has_started;
    struct buffer described; /* the entry of the coming change */
    struct buffer unread;
    struct error failure;
};

struct watch_call {
    struct e2b_call call;
    struct e2b_watcher *watcher;
};

static void watcher_free(struct e2b_watcher *watcher)
{
    if (watcher->id.size > 0)
        LIST_REMOVE(watcher, entry);
    file_task_drop(&watcher->task);
    box_leave(&watcher->visit);
    buffer_drop(&watcher->id);
    buffer_drop(&watcher->described);
    buffer_drop(&watcher->unread);
    free(watcher);
}

void e2b_state_drop(struct e2b_state *state)
{
    for (struct e2b_watcher *next, *each = LIST_FIRST(&state->watchers); each; each = next) {
        next = LIST_NEXT(each, entry);
        watcher_free(each);
    }
}

static void release(struct e2b_call *call)
{
    struct watch_call *self = (struct watch_call *)call;
    if (self->watcher)
        watcher_free(self->watcher);
}

static void hold(struct e2b_call *call, bool held)
{
    struct watch_call *self = (struct watch_call *)call;
    if (self->watcher && self->watcher->task)
        file_task_hold(self->watcher->task, held);
}

static const struct e2b_service service = {sizeof(struct watch_call), release, hold};

static void on_ended(void *context, const struct error *failure)
{
    struct e2b_watcher *watcher = context;
    watcher->failure = *failure;
    file_task_drop(&watcher->task);
    if (watcher->caller)
        e2b_call_fail(&watcher->caller->call, failure);
    else if (!watcher->visit.box)
        watcher_free(watcher);
}

static void hand_over(struct e2b_watcher *watcher)
{
    struct e2b_call *call = &watcher->caller->call;
    struct error err = {ESHUTDOWN, E2B_ENDED};
    if (!call->base.visit.box || box_enter(call->base.visit.box, &watcher->visit, &err) < 0) {
        on_ended(watcher, &err);
        return;
    }
    watcher->caller->watcher = NULL;
    watcher->caller = NULL;
    random_add_hex(&watcher->id, 24);
    LIST_INSERT_HEAD(&call->base.api->e2b.watchers, watcher, entry);
    AUTO(string_drop) char *reply = string_format("{\"watcherId\":\"%s\"}", watcher->id.data);
    e2b_call_reply(call, span_of(reply));
}

static void send_keepalive(struct e2b_call *call)
{
    e2b_call_send(call, span_of("{\"keepalive\":{}}"));
}

static void on_entry(void *context, const struct file_entry *entry)
{
    struct e2b_watcher *watcher = context;
    if (watcher->has_started) {
        buffer_truncate(&watcher->described, 0);
        e2b_write_entry(&watcher->described, entry);
        return;
    }
    watcher->has_started = true;
    struct e2b_call *call = &watcher->caller->call;
    if (call->protocol == E2B_UNARY) {
        hand_over(watcher);
        return;
    }
    e2b_call_beat(call, e2b_call_ping_interval_s(call), send_keepalive);
    e2b_call_send(call, span_of("{\"start\":{}}"));
}

static void write_change(struct buffer *out, struct e2b_watcher *watcher, enum file_change change,
                         struct span path)
{
    static const char *const names[FILE_CHANGE_OVERFLOW] = {"CREATE", "WRITE", "REMOVE", "RENAME",
                                                            "CHMOD"};
    buffer_printf(out, "{\"type\":\"EVENT_TYPE_%s\",\"name\":", names[change]);
    json_write_string(out, path);
    if (watcher->described.size > 0)
        buffer_printf(out, ",\"entry\":%s", watcher->described.data);
    buffer_truncate(&watcher->described, 0);
    buffer_add_text(out, "}");
}

static void on_change(void *context, enum file_change change, struct span path)
{
    static const struct error overflow = {
        EAGAIN, "changes came faster than they were read, and some were lost; watch again"};
    struct e2b_watcher *watcher = context;
    if (change >= FILE_CHANGE_OVERFLOW) {
        on_ended(watcher, &overflow);
    } else if (watcher->caller) {
        AUTO(buffer_drop) struct buffer event = {0};
        buffer_add_text(&event, "{\"filesystem\":");
        write_change(&event, watcher, change, path);
        buffer_add_text(&event, "}");
        e2b_call_send(&watcher->caller->call, buffer_span(&event));
    } else {
        buffer_add_text(&watcher->unread, watcher->unread.size > 0 ? "," : "");
        write_change(&watcher->unread, watcher, change, path);
        file_task_hold(watcher->task, watcher->unread.size > MAX_UNREAD);
    }
}

static int watch(void *context, struct fields *message, struct error *err)
{
    struct watch_call *self = context;
    AUTO(buffer_drop) struct buffer path = {0};
    struct file_request request = {
        .operation = FILE_WATCH,
        .path =
            e2b_call_path(&self->call, span_of(fields_string(message, "path", OPTIONAL)), &path),
        .user = self->call.user,
        .recursive = fields_flag(message, "recursive"),
        .describes = fields_flag(message, "includeEntry"),
    };
    if (e2b_fields_check(message, err) < 0)
        return error_result(err);
    struct e2b_watcher *watcher = self->watcher = NEW(struct e2b_watcher);
    watcher->caller = self;
    http_set_errand(self->call.base.request, HTTP_WATCH);
    struct file_events events = {
        .entry = on_entry, .change = on_change, .ended = on_ended, .context = watcher};
    return file_task_start(box_service(self->call.base.visit.box), &request, events, &watcher->task,
                           err);
}

static int create_watcher(void *context, struct fields *message, struct error *err)
{
    const struct box_call *call = context;
    unsigned count = 0;
    for (struct e2b_watcher *next, *each = LIST_FIRST(&call->api->e2b.watchers); each;
         each = next) {
        next = LIST_NEXT(each, entry);
        count += each->visit.box == call->visit.box;
        if (!each->visit.box)
            watcher_free(each);
    }
    if (count >= MAX_WATCHERS)
        return error_set(err, EAGAIN, "the sandbox has %d watchers; stop some", MAX_WATCHERS);
    return watch(context, message, err);
}

/* NULL, with an error, unless this sandbox has the one that the message names. */
static struct e2b_watcher *find_watcher(const struct box_call *call, struct fields *message,
                                        struct error *err)
{
    const char *id = fields_string(message, "watcherId", REQUIRED);
    if (e2b_fields_check(message, err) < 0)
        return NULL;
    struct e2b_watcher *each = NULL;
    LIST_FOREACH(each, &call->api->e2b.watchers, entry)
    if (each->visit.box == call->visit.box && span_is(buffer_span(&each->id), id))
        return each;
    (void)error_set(err, ENOENT, "watcher with id %.80s not found", id);
    return NULL;
}

static int take_events(void *context, struct fields *message, struct error *err)
{
    struct e2b_call *call = context;
    struct e2b_watcher *watcher = find_watcher(&call->base, message, err);
    if (!watcher)
        return error_result(err);
    if (watcher->unread.size == 0 && watcher->failure.code) {
        *err = watcher->failure;
        return error_result(err);
    }
    buffer_printf(&call->base.unsent, "{\"events\":[%s", buffer_text(&watcher->unread));
    buffer_drop(&watcher->unread);
    if (watcher->task)
        file_task_hold(watcher->task, false);
    e2b_call_reply(call, span_of("]}"));
    return 0;
}

static int remove_watcher(void *context, struct fields *message, struct error *err)
{
    struct e2b_watcher *watcher = find_watcher(context, message, err);
    if (!watcher)
        return error_result(err);
    watcher_free(watcher);
    e2b_call_reply(context, span_of("{}"));
    return 0;
}

E2B_HANDLER(post_watch, service, E2B_STREAM, watch)
E2B_HANDLER(post_create, service, E2B_UNARY, create_watcher)
E2B_HANDLER(post_events, service, E2B_UNARY, take_events)
E2B_HANDLER(post_remove, service, E2B_UNARY, remove_watcher)

const struct route e2b_watch_routes[] = {
    E2B_RPC_ROUTE("/filesystem.Filesystem/WatchDir", .handle = post_watch),
    E2B_RPC_ROUTE("/filesystem.Filesystem/CreateWatcher", .handle = post_create),
    E2B_RPC_ROUTE("/filesystem.Filesystem/GetWatcherEvents", .handle = post_events),
    E2B_RPC_ROUTE("/filesystem.Filesystem/RemoveWatcher", .handle = post_remove),
    {0},
};
