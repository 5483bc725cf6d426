#include "engine/outputs.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define MAX_TYPE_DEPTH 8

/* `array<array<number>>` is a number inside two arrays. */
struct output_type {
    unsigned arrays;
    enum json_type leaf;
};

static bool parse_type(struct span text, struct output_type *type)
{
    *type = (struct output_type){0};
    for (; text.size > 7 && span_is_any_case((struct span){text.data, 6}, "array<") &&
           text.data[text.size - 1] == '>';
         type->arrays++)
        text = (struct span){text.data + 6, text.size - 7};
    for (type->leaf = JSON_IS_BOOLEAN; type->leaf <= JSON_IS_OBJECT; type->leaf++)
        if (span_is_any_case(text, json_type_name(type->leaf)))
            return type->arrays <= MAX_TYPE_DEPTH;
    return false;
}

static bool read_type(struct span declared, struct output_type *type)
{
    AUTO(buffer_drop) struct buffer text = {0};
    return json_type_of(declared) == JSON_IS_STRING && json_read_string(declared, &text) &&
           parse_type(buffer_span(&text), type);
}

int outputs_check_declaration(struct span declared, struct error *err)
{
    size_t count = 0;
    for (struct span name, type; json_next_member(&declared, &name, &type);) {
        if (++count > MAX_OUTPUTS)
            return error_set(err, E2BIG, "declare at most %d outputs", MAX_OUTPUTS);
        if (!read_type(type, &(struct output_type){0}))
            return error_set(
                err, EINVAL,
                "%.*s has the unknown type %.*s; use string, number, boolean, object or array<T>",
                SPAN_FORMAT(name), SPAN_FORMAT(type));
    }
    return 0;
}

/* On a mismatch, *value becomes the offender and path says where it is. */
static bool matches(struct output_type type, struct span *value, struct buffer *path)
{
    if (json_type_of(*value) != (type.arrays > 0 ? JSON_IS_ARRAY : type.leaf))
        return false;
    struct span rest = *value;
    size_t index = 0;
    for (struct span element; type.arrays > 0 && json_next_element(&rest, &element); index++) {
        AUTO(buffer_drop) struct buffer inner = {0};
        if (!matches((struct output_type){type.arrays - 1, type.leaf}, &element, &inner)) {
            buffer_printf(path, "[%zu]%s", index, buffer_text(&inner));
            *value = element;
            return false;
        }
    }
    return true;
}

struct output {
    struct span name; /* as JSON */
    struct span type_name;
    struct buffer key;
    struct span field; /* empty if the value lacks it */
};

static int pick_one(const struct output *output, struct span value, bool alone, struct buffer *out,
                    struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    struct output_type type = {0};
    (void)read_type(output->type_name, &type);
    struct span expected = {output->type_name.data + 1, output->type_name.size - 2};
    struct span field = output->field;
    bool is_object = json_type_of(value) == JSON_IS_OBJECT;
    if (field.size == 0 && alone &&
        (!is_object || (type.arrays == 0 && type.leaf == JSON_IS_OBJECT)))
        field = value;
    if (field.size == 0)
        return error_set(
            err, EINVAL, "output %.*s should be %.*s, but is missing: main returned %s%s",
            SPAN_FORMAT(output->name), SPAN_FORMAT(expected), json_type_name(json_type_of(value)),
            is_object ? " without that field" : "");
    struct span offender = field;
    if (!matches(type, &offender, &path))
        return error_set(err, EINVAL, "output %.*s should be %.*s, but %s%s is %s",
                         SPAN_FORMAT(output->name), SPAN_FORMAT(expected),
                         path.size > 0 ? "its element " : "it", buffer_text(&path),
                         json_type_name(json_type_of(offender)));
    json_write_separator(out);
    buffer_add_span(out, output->name);
    buffer_add_text(out, ":");
    buffer_add_span(out, field);
    return 0;
}

static int compare_keys(const void *left, const void *right)
{
    struct span first = buffer_span(&(*(struct output *const *)left)->key);
    struct span second = buffer_span(&(*(struct output *const *)right)->key);
    return first.size != second.size ? (first.size > second.size ? 1 : -1)
                                     : memcmp(first.data, second.data, first.size);
}

/* In one pass, since the value is the guest's and may be large. */
static void find_fields(struct output *outputs, size_t count, struct span object)
{
    struct output *sorted[MAX_OUTPUTS];
    for (size_t i = 0; i < count; i++)
        sorted[i] = &outputs[i];
    qsort(sorted, count, sizeof(struct output *), compare_keys);
    struct output member = {0};
    while (json_next_member(&object, &member.name, &member.field)) {
        buffer_truncate(&member.key, 0);
        (void)json_read_string(member.name, &member.key);
        struct output **found = bsearch(&(struct output *){&member}, sorted, count,
                                        sizeof(struct output *), compare_keys);
        if (found)
            (*found)->field = member.field;
    }
    buffer_drop(&member.key);
}

int outputs_pick(struct span declared, struct span value, struct buffer *out, struct error *err)
{
    struct output outputs[MAX_OUTPUTS] = {0};
    size_t count = 0;
    for (; count < MAX_OUTPUTS &&
           json_next_member(&declared, &outputs[count].name, &outputs[count].type_name);
         count++)
        (void)json_read_string(outputs[count].name, &outputs[count].key);
    if (json_type_of(value) == JSON_IS_OBJECT)
        find_fields(outputs, count, value);
    int result = 0;
    buffer_add_text(out, "{");
    for (size_t i = 0; i < count; i++) {
        if (result == 0)
            result = pick_one(&outputs[i], value, count == 1, out, err);
        buffer_drop(&outputs[i].key);
    }
    buffer_add_text(out, "}");
    return result;
}
