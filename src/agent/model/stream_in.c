#include "agent/model/stream_in.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* They are searched one by one. Any more are left out of the merged response. */
#define MAX_CHILDREN 512

enum node_kind {
    NODE_VALUE,  /* text is JSON, or empty for null */
    NODE_STRING, /* text is the inside of a JSON string */
    NODE_DRAFT,  /* text should be JSON once all its pieces have come */
    NODE_OBJECT,
    NODE_ARRAY, /* its children are named by their "index", and text holds the other elements */
};

struct node {
    enum node_kind kind;
    struct buffer name; /* as JSON */
    struct buffer text;
    struct node **children;
    size_t count;
};

static void node_clear(struct node *node)
{
    for (size_t i = 0; i < node->count; i++) {
        node_clear(node->children[i]);
        buffer_drop(&node->children[i]->name);
        free(node->children[i]);
    }
    free(node->children);
    buffer_drop(&node->text);
    *node = (struct node){.name = node->name};
}

static void become(struct node *node, enum node_kind kind)
{
    if (node->kind != kind)
        node_clear(node);
    node->kind = kind;
}

/* Here and below, NULL stands for a node that there was no room for. */
static struct node *child_of(struct stream_reader *reader, struct node *parent, enum node_kind kind,
                             struct span name)
{
    if (!parent)
        return NULL;
    become(parent, kind);
    for (size_t i = parent->count; i-- > 0;)
        if (span_equals(buffer_span(&parent->children[i]->name), name))
            return parent->children[i];
    if (parent->count == MAX_CHILDREN || reader->size > STREAM_MAX_SIZE)
        return NULL;
    struct node *child = NEW(struct node);
    buffer_add_span(&child->name, name);
    reader->size += sizeof *child + child->name.capacity;
    parent->children = memory_resize(parent->children, (parent->count + 1) * sizeof(struct node *));
    parent->children[parent->count++] = child;
    return child;
}

static struct node *member_of(struct stream_reader *reader, struct node *object, const char *quoted)
{
    return child_of(reader, object, NODE_OBJECT, span_of(quoted));
}

static void append(struct stream_reader *reader, struct node *node, enum node_kind kind,
                   struct span text)
{
    if (!node)
        return;
    become(node, kind);
    if (kind == NODE_ARRAY && node->text.size > 0)
        buffer_add_text(&node->text, ",");
    json_write_compact(&node->text, text);
    reader->size += text.size + 1;
}

static void replace(struct stream_reader *reader, struct node *node, struct span value)
{
    if (!node)
        return;
    become(node, NODE_VALUE);
    reader->size += value.size > node->text.size ? value.size - node->text.size : 0;
    buffer_truncate(&node->text, 0);
    json_write_compact(&node->text, value);
}

static struct span inside_of(struct span string)
{
    return (struct span){string.data + 1, string.size - 2};
}

static bool is_among(struct span key, const char *names)
{
    return span_list_has(span_of(names), ' ', inside_of(key));
}

static void merge(struct stream_reader *reader, struct node *node, struct span value, bool grows);

static void merge_members(struct stream_reader *reader, struct node *node, struct span object,
                          bool grows)
{
    for (struct span rest = json_or_empty(object, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        bool is_delta = span_is(key, "\"delta\"");
        /* Some servers repeat these in every piece. */
        bool is_label = is_among(key, "role id type name format");
        merge(reader, child_of(reader, node, NODE_OBJECT, is_delta ? span_of("\"message\"") : key),
              value, is_delta || (grows && !is_label));
    }
}

static void merge_elements(struct stream_reader *reader, struct node *node, struct span array,
                           bool grows)
{
    become(node, NODE_ARRAY);
    for (struct span element; json_next_element(&array, &element);) {
        struct span index = json_get(element, "index");
        if (json_type_of(index) == JSON_IS_NUMBER)
            merge(reader, child_of(reader, node, NODE_ARRAY, index), element, grows);
        else
            append(reader, node, NODE_ARRAY, element);
    }
}

/* Where it `grows`, a string is the next piece of the one before. Nothing is undone by a blank. */
static void merge(struct stream_reader *reader, struct node *node, struct span value, bool grows)
{
    enum json_type type = json_type_of(value);
    if (!node || type == JSON_IS_NULL)
        return;
    if (type == JSON_IS_OBJECT) {
        become(node, NODE_OBJECT);
        merge_members(reader, node, value, grows);
    } else if (type == JSON_IS_ARRAY) {
        merge_elements(reader, node, value, grows);
    } else if (type == JSON_IS_STRING && grows) {
        append(reader, node, NODE_STRING, inside_of(value));
    } else if (!span_is(value, "\"\"") || node->text.size == 0) {
        replace(reader, node, value);
    }
}

static void read_chat(struct stream_reader *reader, struct span event)
{
    merge(reader, reader->root, event, false);
    replace(reader, member_of(reader, reader->root, "\"object\""), span_of("\"chat.completion\""));
    for (struct span rest = json_or_empty(json_get(event, "choices"), JSON_IS_ARRAY), choice;
         json_next_element(&rest, &choice);)
        reader->is_complete |= json_type_of(json_get(choice, "finish_reason")) == JSON_IS_STRING;
}

static void read_block_delta(struct stream_reader *reader, struct node *block, struct span delta)
{
    for (struct span rest = json_or_empty(delta, JSON_IS_OBJECT), key, value;
         json_next_member(&rest, &key, &value);) {
        AUTO(buffer_drop) struct buffer piece = {0};
        if (json_string_is(key, "citation")) {
            append(reader, member_of(reader, block, "\"citations\""), NODE_ARRAY, value);
        } else if (!json_string_is(key, "partial_json")) {
            if (!json_string_is(key, "type"))
                merge(reader, child_of(reader, block, NODE_OBJECT, key), value, true);
        } else if (json_type_of(value) == JSON_IS_STRING && value.size > 2) {
            (void)json_read_string(value, &piece);
            append(reader, member_of(reader, block, "\"input\""), NODE_DRAFT, buffer_span(&piece));
        }
    }
}

static void read_message(struct stream_reader *reader, struct span event)
{
    struct span type = json_get(event, "type");
    struct span index = json_get(event, "index");
    struct node *root = reader->root;
    if (json_type_of(index) == JSON_IS_NUMBER) {
        struct node *block =
            child_of(reader, member_of(reader, root, "\"content\""), NODE_ARRAY, index);
        merge(reader, block, json_get(event, "content_block"), true);
        read_block_delta(reader, block, json_get(event, "delta"));
    } else if (json_string_is(type, "message_start")) {
        merge_members(reader, root, json_get(event, "message"), false);
    } else if (json_string_is(type, "message_delta")) {
        merge_members(reader, root, json_get(event, "delta"), false);
        merge(reader, member_of(reader, root, "\"usage\""), json_get(event, "usage"), false);
    }
    reader->is_complete |= json_string_is(type, "message_stop");
}

/* The last event holds the whole. The rest matters only if that never comes. */
static void read_response(struct stream_reader *reader, struct span event)
{
    struct span type = json_get(event, "type");
    struct span response = json_get(event, "response");
    struct node *root = reader->root;
    if (reader->is_complete)
        return;
    if (json_type_of(response) == JSON_IS_OBJECT && json_type_of(type) == JSON_IS_STRING &&
        is_among(type, "response.completed response.incomplete response.failed")) {
        reader->is_complete = true;
        reader->size = 0;
        replace(reader, root, response);
    } else if (json_string_is(type, "response.created")) {
        merge_members(reader, root, response, false);
    } else if (json_string_is(type, "response.output_text.delta")) {
        merge(reader, member_of(reader, root, "\"output_text\""), json_get(event, "delta"), true);
    } else if (json_string_is(type, "response.output_item.done")) {
        append(reader, member_of(reader, root, "\"output\""), NODE_ARRAY,
               json_or_empty(json_get(event, "item"), JSON_IS_OBJECT));
    }
}

static bool note_error(struct stream_reader *reader, struct span event)
{
    struct span error = json_get(event, "error");
    if (json_type_of(error) == JSON_IS_NULL && !json_string_is(json_get(event, "type"), "error"))
        return false;
    if (!reader->error)
        reader->error = json_copy_string(error)
                            ?: json_copy_string(json_get(error.size > 0 ? error : event, "message"))
                                   ?: string_format("the model's stream reported an error");
    return true;
}

/* Returns whether it is to be passed on. */
static bool read_event(struct stream_reader *reader, struct span lines)
{
    AUTO(buffer_drop) struct buffer data = {0};
    for (struct span line; span_split(&lines, '\n', &line);)
        if (span_starts_with(line, "data:"))
            buffer_add_span(&data, span_from(line, strlen("data:")));
    struct span event;
    reader->is_complete |= span_is(span_trim(buffer_span(&data)), "[DONE]");
    if (!json_check_part(buffer_span(&data), &event, &(struct json_fault){0}) ||
        json_type_of(event) != JSON_IS_OBJECT || note_error(reader, event))
        return true;
    reader->root = reader->root ?: NEW(struct node);
    if (reader->api == API_CHAT)
        read_chat(reader, event);
    else if (reader->api == API_MESSAGES)
        read_message(reader, event);
    else
        read_response(reader, event);
    if (!reader->hides_usage || json_type_of(json_get(event, "usage")) != JSON_IS_OBJECT)
        return true;
    struct span choices = json_or_empty(json_get(event, "choices"), JSON_IS_ARRAY);
    return json_next_element(&choices, &(struct span){0});
}

int stream_read(struct stream_reader *reader, struct span bytes, struct buffer *events,
                struct error *err)
{
    buffer_add_span(&reader->unread, bytes);
    const char *text = buffer_text(&reader->unread);
    size_t taken = 0;
    for (const char *end;
         (end = memchr(text + reader->scanned, '\n', reader->unread.size - reader->scanned));) {
        struct span line = {text + reader->line_start, (size_t)(end - text) - reader->line_start};
        reader->line_start = reader->scanned = (size_t)(end - text) + 1;
        if (line.size > 0 && !span_is(line, "\r"))
            continue;
        struct span event = {text + taken, reader->scanned - taken};
        if (read_event(reader, event))
            buffer_add_span(events, event);
        taken = reader->scanned;
    }
    if (taken > 0)
        buffer_consume(&reader->unread, taken);
    reader->line_start -= taken;
    reader->scanned = reader->unread.size;
    if (reader->unread.size > STREAM_MAX_SIZE || reader->size > STREAM_MAX_SIZE)
        return error_set(err, EFBIG, "the model's reply is larger than %zu MiB",
                         STREAM_MAX_SIZE / MIB);
    return 0;
}

static void write_node(struct buffer *out, const struct node *node);

static void write_children(struct buffer *out, const struct node *node, bool is_tool_call)
{
    for (size_t i = 0; i < node->count; i++) {
        const struct node *child = node->children[i];
        struct span name = buffer_span(&child->name);
        /* Only a stream numbers its tool calls. */
        if (is_tool_call && span_is(name, "\"index\""))
            continue;
        json_write_separator(out);
        if (node->kind == NODE_OBJECT) {
            buffer_add_span(out, name);
            buffer_add_text(out, ":");
        }
        if (child->kind == NODE_OBJECT && span_is(buffer_span(&node->name), "\"tool_calls\"")) {
            buffer_add_text(out, "{");
            write_children(out, child, true);
            buffer_add_text(out, "}");
        } else {
            write_node(out, child);
        }
    }
}

static void write_node(struct buffer *out, const struct node *node)
{
    struct span text = buffer_span(&node->text);
    struct span value;
    switch (node->kind) {
    case NODE_VALUE:
        buffer_add_span(out, text.size > 0 ? text : span_of("null"));
        break;
    case NODE_STRING:
        buffer_printf(out, "\"%s\"", text.data);
        break;
    case NODE_DRAFT:
        if (json_check_part(text, &value, &(struct json_fault){0}))
            buffer_add_span(out, value);
        else
            json_write_string(out, text);
        break;
    case NODE_OBJECT:
    case NODE_ARRAY:
        buffer_add_text(out, node->kind == NODE_OBJECT ? "{" : "[");
        buffer_add_span(out, text);
        write_children(out, node, false);
        buffer_add_text(out, node->kind == NODE_OBJECT ? "}" : "]");
    }
}

void stream_write_response(const struct stream_reader *reader, struct buffer *out)
{
    if (reader->root && (reader->root->count > 0 || reader->root->text.size > 0))
        write_node(out, reader->root);
}

void stream_reader_drop(struct stream_reader *reader)
{
    if (reader->root)
        node_clear(reader->root);
    free(reader->root);
    buffer_drop(&reader->unread);
    string_drop(&reader->error);
    *reader = (struct stream_reader){0};
}
