/* Calls that wait for somebody outside to answer them. */
#include <inttypes.h>

#include "agent/model/parts.h"
#include "base/memory.h"
#include "base/timer.h"

struct answer {
    struct span message;
    struct span finish_reason;
    struct span usage;
    struct span response;
    struct span error;
};

static double timeout_of(const struct model_service *service)
{
    double asked = service->spec.controller_timeout_s;
    return asked > 0 ? asked : service->models->config->controller_timeout_s;
}

static struct feed_entry *post(const struct call *call, enum feed_kind kind)
{
    const struct model_service *service = call->service;
    AUTO(buffer_drop) struct buffer members = {0};
    buffer_printf(&members, ",\"id\":\"%s-%" PRIu64 "\"", service->id.text, call->index);
    if (kind == FEED_REQUEST)
        buffer_printf(&members, ",\"index\":%" PRIu64 ",\"path\":\"%s\"", call->index,
                      model_api_paths[call->given.form.api]);
    struct feed_news news = {.kind = kind,
                             .service = service->id.text,
                             .sandbox = service->sandbox.text,
                             .tags = &service->spec.tags,
                             .members = buffer_span(&members),
                             .request =
                                 kind == FEED_REQUEST ? call->given.form.request : span_of(NULL)};
    return feed_post(service->models->feed, &news);
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct call *call = context;
    char *message = string_format("no controller answered within %g s; read GET /v1/model-events, "
                                  "or raise controller_timeout_s",
                                  timeout_of(call->service));
    call_fail(call, service_exhaust(call->service, 504, "controller_timeout", message));
}

void controller_begin(struct call *call)
{
    call->posted = post(call, FEED_REQUEST);
    call->deadline = evtimer_new(call->service->models->loop, on_deadline, call);
    timer_arm(call->deadline, timeout_of(call->service) * 1e3);
}

void controller_withdraw(struct call *call, bool is_answered)
{
    if (!call->posted)
        return;
    event_free(call->deadline);
    if (feed_withdraw(call->service->models->feed, &call->posted) && !is_answered)
        (void)post(call, FEED_CANCEL);
}

/* *out stays empty if the member is null. */
static int read_member(struct span object, const char *name, enum json_type type, struct span *out,
                       struct error *err)
{
    struct span value = json_get(object, name);
    if (json_type_of(value) == type)
        *out = value;
    else if (json_type_of(value) != JSON_IS_NULL)
        return error_set(err, EINVAL, "%s: must be %s, not %s", name, json_type_name(type),
                         json_type_name(json_type_of(value)));
    return 0;
}

static int read_answer(struct span object, struct answer *answer, struct error *err)
{
    bool is_object = json_type_of(json_get(object, "message")) == JSON_IS_OBJECT;
    if (read_member(object, "message", is_object ? JSON_IS_OBJECT : JSON_IS_STRING,
                    &answer->message, err) < 0 ||
        read_member(object, "finish_reason", JSON_IS_STRING, &answer->finish_reason, err) < 0 ||
        read_member(object, "usage", JSON_IS_OBJECT, &answer->usage, err) < 0 ||
        read_member(object, "response", JSON_IS_OBJECT, &answer->response, err) < 0 ||
        read_member(object, "error", JSON_IS_OBJECT, &answer->error, err) < 0)
        return error_result(err);
    if (!!answer->message.data + !!answer->response.data + !!answer->error.data != 1)
        return error_set(err, EINVAL, "give exactly one of message, response and error");
    if (!answer->message.data && (answer->finish_reason.data || answer->usage.data))
        return error_set(err, EINVAL, "finish_reason and usage go only with message");
    return 0;
}

/* Clients insist on all three counts. */
static void write_usage(struct buffer *out, struct span usage)
{
    struct token_counts tokens = usage_tokens(usage);
    buffer_printf(out,
                  ",\"usage\":{\"prompt_tokens\":%" PRIu64 ",\"completion_tokens\":%" PRIu64
                  ",\"total_tokens\":%" PRIu64,
                  tokens.input, tokens.output, tokens.input + tokens.output);
    json_write_members_except(out, usage, "prompt_tokens completion_tokens total_tokens");
    buffer_add_text(out, "}");
}

static void write_completion(struct buffer *out, const struct call *call,
                             const struct answer *answer)
{
    const struct model_service *service = call->service;
    struct span message = answer->message;
    struct span calls = json_or_empty(json_get(message, "tool_calls"), JSON_IS_ARRAY);
    const char *usual =
        json_next_element(&calls, &(struct span){0}) ? "\"tool_calls\"" : "\"stop\"";
    buffer_printf(out,
                  "{\"id\":\"chatcmpl-%s-%" PRIu64
                  "\",\"object\":\"chat.completion\",\"created\":%" PRIu64,
                  service->id.text, call->index, call->start_us / 1000000);
    if (call->given.form.model.size > 0)
        json_write_span_member(out, "model", call->given.form.model);
    else
        json_write_text_member(out, "model", model_spec_name(service->models, &service->spec));
    buffer_add_text(out, ",\"choices\":[{\"index\":0,\"message\":{\"role\":\"assistant\"");
    json_write_span_member(out, "content",
                           json_type_of(message) == JSON_IS_STRING ? message
                                                                   : json_get(message, "content"));
    json_write_members_except(out, message, "role content");
    buffer_add_text(out, "}");
    json_write_span_member(out, "finish_reason",
                           answer->finish_reason.data ? answer->finish_reason : span_of(usual));
    buffer_add_text(out, "}]");
    write_usage(out, answer->usage);
    buffer_add_text(out, "}");
}

static int give_error(struct call *call, struct span error, struct error *err)
{
    AUTO(string_drop) char *message = json_copy_string(json_get(error, "message"));
    AUTO(string_drop) char *code = json_copy_string(json_get(error, "code"));
    struct span given = json_get(error, "status");
    double status = 500;
    if (!message)
        return error_set(err, EINVAL, "error: message: must be a string, with no NUL");
    if (json_type_of(given) != JSON_IS_NULL && !span_to_whole(given, 400, 599, &status))
        return error_set(err, EINVAL, "error: status: must be a whole number from 400 to 599");
    controller_withdraw(call, true);
    call_fail(call, (struct wire_fault){(unsigned)status, code, message, false});
    return 0;
}

static int give(struct call *call, const struct answer *answer, struct error *err)
{
    AUTO(buffer_drop) struct buffer completion = {0};
    if (answer->error.data)
        return give_error(call, answer->error, err);
    if (answer->message.data && call->given.form.api != API_CHAT)
        return error_set(err, EINVAL, "message: is only for chats; give %s a whole `response`",
                         model_api_paths[call->given.form.api]);
    if (answer->message.data)
        write_completion(&completion, call, answer);
    controller_withdraw(call, true);
    call_succeed(call, answer->message.data ? buffer_span(&completion) : answer->response);
    return 0;
}

int models_answer(struct models *models, const struct key *key, struct span id, struct span object,
                  struct error *err)
{
    struct answer answer = {0};
    double index = 0;
    if (read_answer(object, &answer, err) < 0)
        return error_result(err);
    bool is_id = id.size > ID_SIZE && id.data[ID_SIZE] == '-' &&
                 span_to_whole(span_from(id, ID_SIZE + 1), 1, 1e18, &index);
    const struct model_service *service =
        is_id ? models_service_named(models, key, (struct span){id.data, ID_SIZE}) : NULL;
    if (!is_id || (service && index > (double)service->usage.calls))
        return error_set(err, ENOENT, "there is no request \"%.*s\"; use a request event's `id`",
                         SPAN_FORMAT(id));
    for (struct connection *connection = service ? TAILQ_FIRST(&service->connections) : NULL;
         connection; connection = TAILQ_NEXT(connection, entry))
        if (connection->call && connection->call->posted &&
            (double)connection->call->index == index)
            return give(connection->call, &answer, err) < 0 ? error_result(err) : 1;
    return 0;
}
