/* Turns a whole response into the events that each API's clients expect. */
#include "agent/model/forms.h"

/* Events repeat parts of the response, so a perverse one could otherwise multiply without end. */
#define MAX_EVENTS_SIZE (256 * MIB)

static bool has_room(const struct buffer *out)
{
    return out->size < MAX_EVENTS_SIZE;
}

static struct span elements_of(struct span object, const char *name)
{
    return json_or_empty(json_get(object, name), JSON_IS_ARRAY);
}

static void end_event(struct buffer *out)
{
    buffer_add_text(out, "}\n\n");
}

/* A member that is a copy of the object, with `changes` in place of the members named. */
static void write_changed(struct buffer *out, const char *name, struct span object,
                          const char *names, const char *changes)
{
    json_write_key(out, name);
    buffer_printf(out, "{%s", changes);
    json_write_members_except(out, object, names);
    buffer_add_text(out, "}");
}

static void begin_chunk(struct buffer *out, struct span common)
{
    buffer_add_text(out, "data: ");
    buffer_add_span(out, common);
    buffer_add_text(out, ",\"choices\":[");
}

static void write_delta(struct buffer *out, struct span message)
{
    buffer_add_text(out, ",\"delta\":{\"role\":\"assistant\"");
    json_write_members_except(out, message, "role tool_calls");
    size_t count = 0;
    for (struct span rest = elements_of(message, "tool_calls"), call;
         json_next_element(&rest, &call); count++) {
        buffer_printf(out, "%s{\"index\":%zu", count ? "," : ",\"tool_calls\":[", count);
        json_write_members_except(out, call, "index");
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, count ? "]}" : "}");
}

static void write_chat(struct buffer *out, struct span response, bool wants_usage)
{
    AUTO(buffer_drop) struct buffer common = {0};
    buffer_add_text(&common, "{\"object\":\"chat.completion.chunk\"");
    json_write_members_except(&common, response, "object choices usage");
    size_t index = 0;
    for (struct span rest = elements_of(response, "choices"), choice;
         has_room(out) && json_next_element(&rest, &choice); index++) {
        struct span reason = json_get(choice, "finish_reason");
        begin_chunk(out, buffer_span(&common));
        buffer_printf(out, "{\"index\":%zu,\"finish_reason\":null", index);
        write_delta(out, json_get(choice, "message"));
        json_write_members_except(out, choice, "index finish_reason message");
        buffer_add_text(out, "}]");
        end_event(out);
        begin_chunk(out, buffer_span(&common));
        buffer_printf(out, "{\"index\":%zu,\"delta\":{}", index);
        json_write_span_member(out, "finish_reason",
                               json_type_of(reason) == JSON_IS_NULL ? span_of("\"stop\"") : reason);
        buffer_add_text(out, "}]");
        end_event(out);
    }
    struct span usage = json_get(response, "usage");
    if (wants_usage && json_type_of(usage) == JSON_IS_OBJECT) {
        begin_chunk(out, buffer_span(&common));
        buffer_add_text(out, "]");
        json_write_span_member(out, "usage", usage);
        end_event(out);
    }
    buffer_add_text(out, "data: [DONE]\n\n");
}

static void begin_event(struct buffer *out, const char *type)
{
    buffer_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

static void write_block_delta(struct buffer *out, size_t index, const char *type, const char *name,
                              struct span value)
{
    begin_event(out, "content_block_delta");
    buffer_printf(out, ",\"index\":%zu,\"delta\":{\"type\":\"%s\"", index, type);
    json_write_span_member(out, name, value);
    buffer_add_text(out, "}");
    end_event(out);
}

static void write_block(struct buffer *out, size_t index, struct span block)
{
    struct span type = json_get(block, "type");
    struct span input = json_get(block, "input");
    begin_event(out, "content_block_start");
    buffer_printf(out, ",\"index\":%zu", index);
    if (json_string_is(type, "text")) {
        write_changed(out, "content_block", block, "text", "\"text\":\"\"");
        end_event(out);
        write_block_delta(out, index, "text_delta", "text", json_get(block, "text"));
    } else if (json_string_is(type, "thinking")) {
        write_changed(out, "content_block", block, "thinking signature",
                      "\"thinking\":\"\",\"signature\":\"\"");
        end_event(out);
        write_block_delta(out, index, "thinking_delta", "thinking", json_get(block, "thinking"));
        write_block_delta(out, index, "signature_delta", "signature", json_get(block, "signature"));
    } else if (input.size > 0) {
        AUTO(buffer_drop) struct buffer quoted = {0};
        json_write_string(&quoted, input);
        write_changed(out, "content_block", block, "input", "\"input\":{}");
        end_event(out);
        write_block_delta(out, index, "input_json_delta", "partial_json", buffer_span(&quoted));
    } else {
        json_write_span_member(out, "content_block", block);
        end_event(out);
    }
    begin_event(out, "content_block_stop");
    buffer_printf(out, ",\"index\":%zu", index);
    end_event(out);
}

static void write_message(struct buffer *out, struct span message)
{
    begin_event(out, "message_start");
    write_changed(out, "message", message, "content stop_reason stop_sequence",
                  "\"content\":[],\"stop_reason\":null,\"stop_sequence\":null");
    end_event(out);
    size_t index = 0;
    for (struct span rest = elements_of(message, "content"), block;
         has_room(out) && json_next_element(&rest, &block); index++)
        write_block(out, index, block);
    begin_event(out, "message_delta");
    buffer_add_text(out, ",\"delta\":{");
    json_write_span_member(out, "stop_reason", json_get(message, "stop_reason"));
    json_write_span_member(out, "stop_sequence", json_get(message, "stop_sequence"));
    buffer_add_text(out, "}");
    json_write_span_member(out, "usage", json_or_empty(json_get(message, "usage"), JSON_IS_OBJECT));
    end_event(out);
    begin_event(out, "message_stop");
    end_event(out);
}

/* Where in a response of /v1/responses the events have got to. */
struct place {
    struct buffer *out;
    size_t sequence;
    size_t item;
    struct span item_id;
    bool in_part;
    size_t part;
};

static void begin_numbered(struct place *place, const char *type)
{
    begin_event(place->out, type);
    buffer_printf(place->out, ",\"sequence_number\":%zu", place->sequence++);
}

static void begin_within_item(struct place *place, const char *type)
{
    begin_numbered(place, type);
    buffer_printf(place->out, ",\"output_index\":%zu", place->item);
    json_write_span_member(place->out, "item_id", place->item_id);
    if (place->in_part)
        buffer_printf(place->out, ",\"content_index\":%zu", place->part);
}

static void write_within_item(struct place *place, const char *type, const char *name,
                              struct span value)
{
    begin_within_item(place, type);
    json_write_span_member(place->out, name, value);
    if (span_starts_with(span_of(type), "response.output_text"))
        buffer_add_text(place->out, ",\"logprobs\":[]");
    end_event(place->out);
}

static void write_part(struct place *place, struct span part)
{
    struct span text = json_get(part, "text");
    begin_within_item(place, "response.content_part.added");
    write_changed(place->out, "part", part, "text", text.size > 0 ? "\"text\":\"\"" : "");
    end_event(place->out);
    if (text.size > 0) {
        write_within_item(place, "response.output_text.delta", "delta", text);
        write_within_item(place, "response.output_text.done", "text", text);
    }
    write_within_item(place, "response.content_part.done", "part", part);
}

static void write_item(struct place *place, struct span item)
{
    bool is_message = json_string_is(json_get(item, "type"), "message");
    bool is_call = json_string_is(json_get(item, "type"), "function_call");
    place->item_id = json_get(item, "id");
    begin_within_item(place, "response.output_item.added");
    if (is_message)
        write_changed(place->out, "item", item, "content", "\"content\":[]");
    else if (is_call)
        write_changed(place->out, "item", item, "arguments", "\"arguments\":\"\"");
    else
        json_write_span_member(place->out, "item", item);
    end_event(place->out);
    place->in_part = true;
    place->part = 0;
    for (struct span rest = elements_of(item, "content"), part;
         is_message && has_room(place->out) && json_next_element(&rest, &part); place->part++)
        write_part(place, part);
    place->in_part = false;
    if (is_call) {
        struct span arguments = json_get(item, "arguments");
        write_within_item(place, "response.function_call_arguments.delta", "delta", arguments);
        write_within_item(place, "response.function_call_arguments.done", "arguments", arguments);
    }
    write_within_item(place, "response.output_item.done", "item", item);
}

static void write_response(struct buffer *out, struct span response)
{
    struct place place = {.out = out};
    struct span status = json_get(response, "status");
    begin_numbered(&place, "response.created");
    write_changed(out, "response", response, "output status usage",
                  "\"output\":[],\"status\":\"in_progress\"");
    end_event(out);
    for (struct span rest = elements_of(response, "output"), item;
         has_room(out) && json_next_element(&rest, &item); place.item++)
        write_item(&place, item);
    begin_numbered(&place, json_string_is(status, "failed")       ? "response.failed"
                           : json_string_is(status, "incomplete") ? "response.incomplete"
                                                                  : "response.completed");
    json_write_span_member(out, "response", response);
    end_event(out);
}

void response_write_events(struct buffer *out, const struct call_form *form, struct span response)
{
    if (form->api == API_CHAT)
        write_chat(out, response, form->wants_usage);
    else if (form->api == API_MESSAGES)
        write_message(out, response);
    else
        write_response(out, response);
}
