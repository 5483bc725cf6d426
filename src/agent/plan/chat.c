#include "agent/plan/chat.h"

#include "base/clock.h"
#include "base/json.h"

/* Room for a long reply in escapes, and for reasoning beside it. */
#define MAX_COMPLETION (4 * MIB)

static bool may_keep(UNUSED void *context, size_t size)
{
    return size <= MAX_COMPLETION;
}

static void write_body(struct chat *chat)
{
    struct buffer *body = &chat->body;
    buffer_truncate(body, 0);
    buffer_add_text(body, "{");
    json_write_text_member(body, "model", chat->model->choice.model);
    json_write_key(body, "messages");
    buffer_add_span(body, chat->messages);
    if (chat->schema.size > 0 && chat->model->format == CHAT_JSON_SCHEMA) {
        /* Not `strict`, which takes only schemas in which every property is required. */
        buffer_add_text(body, ",\"response_format\":{\"type\":\"json_schema\",\"json_schema\":{"
                              "\"name\":\"reply\",\"schema\":");
        buffer_add_span(body, chat->schema);
        buffer_add_text(body, "}}");
    } else if (chat->schema.size > 0 && chat->model->format == CHAT_JSON_OBJECT) {
        buffer_add_text(body, ",\"response_format\":{\"type\":\"json_object\"}");
    }
    buffer_add_text(body, "}");
}

/* Servers word this refusal in many ways, so any complaint about the request is taken for one. */
static bool may_refuse_format(const struct chat *chat, const struct upstream_reply *reply)
{
    bool names_it = span_contains(reply->body, "response_format") ||
                    span_contains(reply->body, "schema") || span_contains(reply->body, "grammar");
    return chat->schema.size > 0 && chat->model->format != CHAT_TEXT && !reply->failure.code &&
           (reply->status == 400 || reply->status == 422 || (reply->status >= 400 && names_it));
}

/* Content is a string, or a list of parts. */
static void read_content(struct span content, struct buffer *out)
{
    if (json_type_of(content) == JSON_IS_STRING)
        (void)json_read_string(content, out);
    for (struct span rest = json_or_empty(content, JSON_IS_ARRAY), part;
         json_next_element(&rest, &part);)
        if (json_type_of(json_get(part, "text")) == JSON_IS_STRING)
            (void)json_read_string(json_get(part, "text"), out);
}

static int read_completion(struct span body, struct buffer *text, struct chat_reply *out)
{
    struct error *err = &out->failure;
    struct span completion = {0};
    struct span choice = {0};
    (void)!json_check(body, &completion, &(struct json_fault){0});
    struct span choices = json_or_empty(json_get(completion, "choices"), JSON_IS_ARRAY);
    if (!json_next_element(&choices, &choice))
        return error_set(err, EBADMSG,
                         "the model's server sent no chat completion; check that its URL is an "
                         "OpenAI-compatible one, ending in /v1");
    struct span message = json_get(choice, "message");
    read_content(json_get(message, "content"), text);
    if (text->size == 0)
        read_content(json_get(message, "refusal"), text);
    if (text->size > MAX_CHAT_REPLY)
        return error_set(err, EBADMSG, "the model's reply is longer than %zu KiB",
                         MAX_CHAT_REPLY / KIB);
    out->text = buffer_span(text);
    out->was_cut = json_string_is(json_get(choice, "finish_reason"), "length");
    out->usage = json_get(completion, "usage");
    return 0;
}

static int send_request(struct chat *chat, struct error *err);

static void on_ended(void *context, const struct upstream_reply *answer)
{
    struct chat *chat = context;
    /* The answer is the call's, so the call must last until this returns. */
    AUTO(upstream_call_drop) struct upstream_call *ended = chat->call;
    AUTO(buffer_drop) struct buffer text = {0};
    struct chat_reply reply = {.wall_ms = clock_ms() - chat->started_ms};
    chat->call = NULL;
    if (may_refuse_format(chat, answer)) {
        chat->model->format++;
        if (send_request(chat, &reply.failure) == 0)
            return;
    } else if (answer->failure.code == ENOBUFS) {
        (void)error_set(&reply.failure, EBADMSG, "the model's server sent more than %zu MiB",
                        MAX_COMPLETION / MIB);
    } else if (upstream_reply_check(answer, &reply.failure) == 0) {
        (void)read_completion(answer->body, &text, &reply);
    }
    chat->replied(chat->context, &reply);
}

static int send_request(struct chat *chat, struct error *err)
{
    write_body(chat);
    struct upstream_request request = {.choice = chat->model->choice,
                                       .path = "/chat/completions",
                                       .body = buffer_span(&chat->body)};
    struct upstream_events events = {.may_keep = may_keep, .ended = on_ended, .context = chat};
    return upstream_call_start(chat->model->upstreams, &request, events, &chat->call, err);
}

int chat_start(struct chat *chat, struct error *err)
{
    chat->started_ms = clock_ms();
    return send_request(chat, err);
}

void chat_stop(struct chat *chat)
{
    upstream_call_drop(&chat->call);
    buffer_drop(&chat->body);
}
