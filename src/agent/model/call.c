/* What every call goes through, whoever answers it: the limits, the counts and the record. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "agent/model/parts.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/store.h"

#define BYTES_PER_TOKEN 4

struct wire_fault service_exhaust(struct model_service *service, unsigned status,
                                  const char *reason, char *owned_message)
{
    free(service->exhausted_message);
    service->exhausted_reason = reason;
    service->exhausted_message = owned_message;
    service_stir(service);
    return (struct wire_fault){status, reason, owned_message, true};
}

/* Its status is zero if the call may be made. */
static struct wire_fault check_limits(struct model_service *service)
{
    const struct model_spec *spec = &service->spec;
    unsigned most_mb = service->models->config->max_recording_mb;
    if (spec->max_calls && service->usage.calls >= spec->max_calls)
        return service_exhaust(service, 429, "call_limit",
                               string_format("the agent has made the %" PRIu64
                                             " calls that max_calls allows",
                                             spec->max_calls));
    if (spec->max_tokens && service->charged_tokens >= spec->max_tokens)
        return service_exhaust(service, 429, "token_limit",
                               string_format("the agent has used the %" PRIu64
                                             " tokens that max_tokens allows",
                                             spec->max_tokens));
    if (service->recording_size >= most_mb * MIB)
        return service_exhaust(
            service, 429, "recording_limit",
            string_format("the recording has reached %u MiB, the setting model.max_recording_mb",
                          most_mb));
    if (service->recording_is_full ||
        store_check_space(engine_store(service->models->engine), &(struct error){0}) < 0)
        return service_exhaust(
            service, 429, "recording_limit",
            string_format("the call cannot be recorded; free some of the data folder's disk"));
    return (struct wire_fault){0};
}

static void replay_begin(struct call *call)
{
    const struct replay_answer *answer = replay_take(&call->service->replay, &call->given.form);
    if (!answer)
        call_fail(call, service_exhaust(call->service, 404, "replay_exhausted",
                                        string_format(REPLAY_EXHAUSTED)));
    else if (answer->failure)
        call_fail(call, replay_fault(answer));
    else
        call_succeed(call, span_of(answer->text));
}

static void on_intake(void *context, struct intake_result *given)
{
    struct connection *connection = context;
    struct model_service *service = connection->service;
    struct error err;
    connection->intake = NULL;
    connection->intake_size = 0;
    struct wire_fault fault =
        given->failure.code ? wire_fault_of(&given->failure) : check_limits(service);
    if (fault.status) {
        connection_refuse(connection, fault);
        return;
    }
    struct call *call = connection->call = NEW(struct call);
    *call = (struct call){.connection = connection,
                          .service = service,
                          .given = *given,
                          .index = ++service->usage.calls,
                          .start_us = wall_clock_us()};
    *given = (struct intake_result){0};
    service->has_ended = false;
    if (service->pending++ == 0) {
        service->waiting_since_ms = clock_ms();
        (void)box_enter(service->stay.box, &service->use, &err);
        service_stir(service);
    }
    if (service->spec.mode == MODEL_CONTROLLER)
        controller_begin(call);
    else if (service->spec.mode == MODEL_PROXY)
        proxy_begin(call);
    else
        replay_begin(call);
}

void call_begin(struct connection *connection, enum model_api api)
{
    const struct model_service *service = connection->service;
    struct intake_order order = {
        .api = api, .body = &connection->request.body, .done = on_intake, .context = connection};
    /* Usage is asked for only if there is a limit, since some servers refuse the option. */
    if (service->spec.mode == MODEL_PROXY)
        order.terms = (struct intake_terms){.imposed_model = service->spec.name,
                                            .usual_model = service->models->config->name,
                                            .needs_usage = service->spec.max_tokens > 0};
    connection->intake_size = order.body->size;
    connection->intake = intake_start(service->models->intakes, order);
}

static void write_record_head(struct buffer *out, const struct call *call, bool has_failed)
{
    double start_s = (double)call->start_us / 1e6;
    double end_s = (double)wall_clock_us() / 1e6;
    buffer_printf(out, "{\"format\":1,\"owner\":\"%s\",\"index\":%" PRIu64,
                  call->service->spec.tags.owner->name, call->index);
    json_write_text_member(out, "path", model_api_paths[call->given.form.api]);
    json_write_span_member(out, "model", call->given.form.model);
    buffer_printf(out, ",\"stream\":%s,\"status\":\"%s\",\"http_status\":",
                  call->given.form.streams ? "true" : "false", has_failed ? "failure" : "success");
    if (call->http_status)
        buffer_printf(out, "%u", call->http_status);
    else
        buffer_add_text(out, "null");
    buffer_printf(out, ",\"start_time\":%.6f,\"end_time\":%.6f,\"response_time\":%.6f,\"request\":",
                  start_s, end_s, end_s - start_s);
}

void service_note_recorded(void *context)
{
    struct model_service *service = context;
    size_t backlog = appender_backlog(service->recorder);
    int failure = appender_failure(service->recorder);
    service->held += backlog - service->unrecorded;
    service->models->held += backlog - service->unrecorded;
    service->unrecorded = backlog;
    if (failure && !service->recording_is_full)
        log_warning("the recording %s lacks its last calls, as the disk would not take them: %s",
                    service->id.text, strerror(failure));
    service->recording_is_full = failure != 0;
}

void service_flush_recording(struct model_service *service)
{
    if (!service->recorder)
        return;
    appender_flush(service->recorder);
    service_note_recorded(service);
}

/* Takes the request's body. */
static void record(struct call *call, struct span response, const char *error)
{
    struct model_service *service = call->service;
    AUTO(buffer_drop) struct buffer head = {0};
    AUTO(buffer_drop) struct buffer tail = {0};
    write_record_head(&head, call, error != NULL);
    buffer_add_text(&tail, ",\"response\":");
    json_write_compact(&tail, response.size > 0 ? response : span_of("null"));
    json_write_text_member(&tail, "error", error);
    buffer_add_text(&tail, "}\n");
    service->recording_size += head.size + call->given.form.request.size + tail.size;
    struct appendage parts[] = {appendage_of(&head),
                                {buffer_take(&call->given.body), call->given.form.request},
                                appendage_of(&tail)};
    appender_add(service->recorder, parts, COUNT(parts));
    service->has_recorded = true;
    service_note_recorded(service);
}

/* Without the estimate, hanging up just before a stream's last event would make calls free. */
static void count_tokens(const struct call *call, struct span response)
{
    struct model_service *service = call->service;
    struct token_counts tokens = usage_tokens(json_get(response, "usage"));
    service->usage.input_tokens += tokens.input;
    service->usage.output_tokens += tokens.output;
    size_t size = response.size ?: call->wasted;
    if (size > 0 || !call->http_status)
        service->charged_tokens +=
            (tokens.input ?: call->given.form.request.size / BYTES_PER_TOKEN) +
            (tokens.output ?: size / BYTES_PER_TOKEN);
}

static void finish(struct call *call, struct span response, const char *error)
{
    struct model_service *service = call->service;
    count_tokens(call, response);
    controller_withdraw(call, false);
    record(call, response, error);
    if (service->pending == 1) {
        service->usage = model_service_usage(service);
        box_leave(&service->use);
    }
    service->pending--;
    service_stir(service);
    call->connection->call = NULL;
    upstream_call_drop(&call->upstream);
    intake_result_drop(&call->given);
    stream_reader_drop(&call->stream);
    free(call);
}

void call_conclude(struct call *call, struct span response, const char *error)
{
    /* First, so that the agent does not wait for the record. */
    struct connection *connection = call->connection;
    connection_answered(connection);
    finish(call, response, error);
    (void)connection_has_room(connection);
}

void call_succeed(struct call *call, struct span response)
{
    call->http_status = 200;
    response_write_reply(&call->connection->out, &call->connection->request, &call->given.form,
                         response);
    call_conclude(call, response, NULL);
}

void call_fail(struct call *call, struct wire_fault fault)
{
    call->http_status = fault.status;
    wire_write_fault(&call->connection->out, &call->connection->request, fault);
    call_conclude(call, (struct span){0}, fault.message);
}

void call_cut_off(struct call *call, const char *why)
{
    AUTO(buffer_drop) struct buffer response = {0};
    stream_write_response(&call->stream, &response);
    /* Clients often hang up as soon as they have read a stream's last word. */
    if (!call->stream.is_complete)
        call->http_status = 0;
    finish(call, buffer_span(&response), call->stream.is_complete ? call->stream.error : why);
}
