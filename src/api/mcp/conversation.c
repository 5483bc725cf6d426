#include "api/mcp/conversation.h"

#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#include "api/mcp/tools.h"
#include "api/native/sandbox_request.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/files.h"

#define LABEL_PREFIX "mcp="
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

struct conversation {
    TAILQ_ENTRY(conversation) entry;
    struct conversations *all;
    struct key *owner;
    char *label;
    TAILQ_HEAD(, tool_call) calls; /* the first has its turn */
    unsigned call_count;
    bool expects_sandbox; /* so the model must be told if there is none */
};

struct conversations {
    struct event_base *loop;
    struct engine *engine;
    TAILQ_HEAD(conversation_list, conversation) list; /* the last used first */
    unsigned count;
};

struct conversations *conversations_new(struct event_base *loop, struct engine *engine)
{
    struct conversations *all = NEW(struct conversations);
    *all = (struct conversations){.loop = loop, .engine = engine};
    TAILQ_INIT(&all->list);
    return all;
}

static void forget(struct conversations *all, struct conversation *conversation)
{
    TAILQ_REMOVE(&all->list, conversation, entry);
    all->count--;
    conversation->owner->used[TALLY_CONVERSATIONS]--;
    free(conversation->label);
    free(conversation);
}

void conversations_drop(struct conversations **all)
{
    if (!*all)
        return;
    for (struct conversation *each = TAILQ_FIRST(&(*all)->list), *next; each; each = next) {
        next = TAILQ_NEXT(each, entry);
        forget(*all, each);
    }
    free(*all);
    *all = NULL;
}

static struct box *box_labelled(const struct conversations *all, const struct key *key,
                                const char *label)
{
    struct box *box = NULL;
    while ((box = boxes_next(engine_boxes(all->engine), key, box))) {
        struct box_facts facts = box_facts_of(box);
        if (!facts.is_new && span_has_entry(facts.labels, label))
            break;
    }
    return box;
}

/* The longest idle of the key that has most or, failing that, of any. NULL if all are busy. */
static struct conversation *find_spare(const struct conversations *all)
{
    const struct key *most = keys_with_most(engine_keys(all->engine), TALLY_CONVERSATIONS);
    struct conversation *oldest = NULL;
    for (struct conversation *each = TAILQ_LAST(&all->list, conversation_list); each;
         each = TAILQ_PREV(each, conversation_list, entry)) {
        if (each->call_count > 0)
            continue;
        if (each->owner == most)
            return each;
        oldest = oldest ?: each;
    }
    return oldest;
}

static int make_room(struct conversations *all, struct error *err)
{
    if (all->count < MAX_CONVERSATIONS)
        return 0;
    struct conversation *idle = find_spare(all);
    if (!idle)
        return error_set(err, EBUSY, "%d sessions are busy; try again shortly", MAX_CONVERSATIONS);
    forget(all, idle);
    return 0;
}

int conversation_open(struct conversations *all, struct key *key, struct span name, bool may_add,
                      struct conversation **out, struct error *err)
{
    AUTO(string_drop) char *label = string_format(LABEL_PREFIX "%.*s", SPAN_FORMAT(name));
    if (name.size == 0 || name.size > MAX_CONVERSATION_NAME ||
        strspn(label + strlen(LABEL_PREFIX), NAME_CHARACTERS) != name.size)
        return error_set(err, EINVAL,
                         "a session's name is 1 to %d letters, digits, \"_\", \"-\" or \".\"",
                         MAX_CONVERSATION_NAME);
    struct box *box = box_labelled(all, key, label);
    struct box_visit touch = {0};
    if (box && box_enter(box, &touch, err) == 0)
        box_leave(&touch);

    struct conversation *found = TAILQ_FIRST(&all->list);
    while (found && (found->owner != key || strcmp(found->label, label) != 0))
        found = TAILQ_NEXT(found, entry);
    if (!found && !box && !may_add)
        return error_set(err, ENOENT, "the session has ended; send initialize for a new one");
    if (found) {
        TAILQ_REMOVE(&all->list, found, entry);
    } else if (make_room(all, err) < 0) {
        return error_result(err);
    } else {
        found = NEW(struct conversation);
        *found =
            (struct conversation){.all = all, .owner = key, .label = span_copy(span_of(label))};
        TAILQ_INIT(&found->calls);
        all->count++;
        key->used[TALLY_CONVERSATIONS]++;
    }
    TAILQ_INSERT_HEAD(&all->list, found, entry);
    *out = found;
    return 0;
}

static void cancel(struct tool_call *call)
{
    call->is_cancelled = true;
    tool_call_end(call, NULL);
}

struct box *conversation_end(struct conversation *conversation)
{
    while (!TAILQ_EMPTY(&conversation->calls))
        cancel(TAILQ_FIRST(&conversation->calls));
    struct box *box = box_labelled(conversation->all, conversation->owner, conversation->label);
    forget(conversation->all, conversation);
    return box;
}

void conversation_cancel(struct conversation *conversation, struct span id)
{
    struct tool_call *call = TAILQ_FIRST(&conversation->calls);
    while (call && !span_equals(buffer_span(&call->id), id))
        call = TAILQ_NEXT(call, entry);
    if (call)
        cancel(call);
}

int conversation_read_wishes(struct engine *engine, struct span json, struct box_request *out,
                             struct error *err)
{
    const struct engine_config *config = engine_status_of(engine).config;
    AUTO(buffer_drop) struct buffer ignored = {0};
    if (box_request_from_json(json, config, out, err) < 0)
        return error_result(err);
    if (out->run.environment &&
        engine_describe_environments(engine, out->run.environment, &ignored, err) < 0)
        return error_context(err, "environment");
    /* Nobody extends a conversation, so it is disuse that ends one. */
    if (json_type_of(json_get(json, "idle_s")) == JSON_IS_NULL)
        out->lifetime.idle_s = config->sandboxes.ttl_s;
    if (json_type_of(json_get(json, "ttl_s")) == JSON_IS_NULL)
        out->lifetime.ttl_s = config->sandboxes.max_ttl_s;
    return 0;
}

static void advance(struct tool_call *call);

static void on_prepared(void *context, const struct error *failure, UNUSED struct span json)
{
    struct tool_call *call = context;
    call->task = NULL;
    if (failure)
        tool_call_end(call, failure);
    else
        advance(call);
}

/* Makes the sandbox, or waits until it runs. */
static int prepare(struct tool_call *call, struct box *box, struct error *err)
{
    struct conversation *conversation = call->conversation;
    struct box_task_events events = {.done = on_prepared, .context = call};
    call->has_prepared = true;
    if (box) {
        if (box_facts_of(box).wanted == BOX_STOPPED)
            content_note(&call->content, "the sandbox had stopped: its files are kept, but its "
                                         "variables and processes are gone");
        call->task = box_act(box, BOX_RESUME, events);
        return 0;
    }
    if (conversation->expects_sandbox)
        content_note(&call->content, "the sandbox had expired or been deleted: this is a new one, "
                                     "without its files and variables");
    buffer_add_entry(&call->wishes.labels, conversation->label);
    call->task = box_create(engine_boxes(conversation->all->engine), conversation->owner,
                            &call->wishes, events, err);
    return call->task ? 0 : error_result(err);
}

static void advance(struct tool_call *call)
{
    struct conversation *conversation = call->conversation;
    struct box *box = box_labelled(conversation->all, conversation->owner, conversation->label);
    struct error err = {ENOENT, "the sandbox was deleted as soon as it was ready"};
    int result = -ENOENT;
    if (call->tool->discards_sandbox || (box && box_enter(box, &call->visit, &err) == 0)) {
        conversation->expects_sandbox = !call->tool->discards_sandbox;
        result = call->tool->start(call, box, &err);
    } else if (!call->has_prepared) {
        result = prepare(call, box, &err);
    }
    if (result < 0)
        tool_call_end(call, &err);
}

static void on_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct tool_call *call = context;
    if (!call->conversation) {
        call->done(call->context);
    } else if (!call->has_begun) {
        call->has_begun = true;
        advance(call);
    }
}

int tool_call_submit(struct tool_call *call, struct conversation *conversation, struct error *err)
{
    if (conversation->call_count == MAX_WAITING_CALLS)
        return error_set(err, EBUSY, "%d calls are waiting already; wait for their results",
                         MAX_WAITING_CALLS);
    call->conversation = conversation;
    call->config = engine_status_of(conversation->all->engine).config;
    call->turn = evtimer_new(conversation->all->loop, on_turn, call);
    TAILQ_INSERT_TAIL(&conversation->calls, call, entry);
    conversation->call_count++;
    event_active(TAILQ_FIRST(&conversation->calls)->turn, 0, 0);
    return 0;
}

static void withdraw(struct tool_call *call)
{
    struct conversation *conversation = call->conversation;
    if (!conversation)
        return;
    box_task_drop(&call->task);
    cell_drop(&call->cell);
    session_call_drop(&call->command);
    file_task_drop(&call->file);
    box_leave(&call->visit);
    buffer_drop(&call->bytes);
    call->conversation = NULL;
    TAILQ_REMOVE(&conversation->calls, call, entry);
    if (--conversation->call_count > 0)
        event_active(TAILQ_FIRST(&conversation->calls)->turn, 0, 0);
}

void tool_call_end(struct tool_call *call, const struct error *failure)
{
    if (failure) {
        content_add(&call->content, NULL, span_of(failure->text), MAX_ERROR_TEXT);
        call->content.is_error = true;
    }
    withdraw(call);
    event_active(call->turn, 0, 0);
}

void tool_call_drop(struct tool_call *call)
{
    withdraw(call);
    if (call->turn)
        event_free(call->turn);
    buffer_drop(&call->id);
    buffer_drop(&call->arguments);
    box_request_drop(&call->wishes);
    content_drop(&call->content);
}
