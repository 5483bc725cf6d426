#include "api/fields.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"

struct fields fields_open(struct span body)
{
    struct fields fields = {0};
    struct json_fault fault;
    struct span value = {0};
    if (!json_check(span_without_bom(body), &value, &fault))
        fields_reject(&fields, "", "is not valid JSON at byte %zu: %s", fault.offset, fault.reason);
    else if (json_type_of(value) != JSON_IS_OBJECT)
        fields_reject(&fields, "", "must be an object");
    else
        fields.object = value;
    return fields;
}

void fields_drop(struct fields *fields)
{
    for (size_t i = 0; i < fields->copy_count; i++)
        free(fields->copies[i]);
    free(fields->copies);
    *fields = (struct fields){0};
}

void fields_reject(struct fields *fields, const char *name, const char *format, ...)
{
    if (fields->faulty)
        return;
    fields->faulty = name;
    fields->fault.code = EINVAL;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fields->fault.text, sizeof fields->fault.text, format, arguments);
    va_end(arguments);
}

static const char *keep(struct fields *fields, char *text)
{
    return APPEND(fields->copies, fields->copy_count) = text;
}

const char *fields_describe_fault(struct fields *fields)
{
    return keep(fields, string_format("body%s%s: %s", *fields->faulty ? "." : "", fields->faulty,
                                      fields->fault.text));
}

struct span fields_get(struct fields *fields, const char *name, enum json_type type,
                       enum presence presence)
{
    struct span value = json_get(fields->object, name);
    enum json_type found = json_type_of(value);
    if (found == type)
        return value;
    if (found != JSON_IS_NULL) {
        fields_reject(fields, name, "must be %s, not %s", json_type_name(type),
                      json_type_name(found));
    } else if (presence == REQUIRED && !fields->faulty) {
        fields_reject(fields, name, "is missing; send %s", json_type_name(type));
        fields->fault.code = ENOENT;
    }
    return (struct span){0};
}

void fields_read_text(struct fields *fields, const char *name, enum presence presence,
                      struct buffer *out)
{
    struct span value = fields_get(fields, name, JSON_IS_STRING, presence);
    if (value.size > 0)
        (void)json_read_string(value, out);
}

const char *fields_string(struct fields *fields, const char *name, enum presence presence)
{
    struct span value = fields_get(fields, name, JSON_IS_STRING, presence);
    char *text = json_copy_string(value);
    if (value.size > 0 && !text)
        fields_reject(fields, name, "must not hold NUL");
    return keep(fields, text);
}

void fields_read_strings(struct fields *fields, const char *name, struct buffer *out)
{
    struct span array = fields_get(fields, name, JSON_IS_ARRAY, OPTIONAL);
    if (array.size > 0 && !json_read_entries(array, out))
        fields_reject(fields, name, "must be an array of strings without NUL");
}

double fields_number(struct fields *fields, const char *name, double least, double most,
                     double otherwise)
{
    struct span value = json_get(fields->object, name);
    double number = 0;
    if (json_type_of(value) == JSON_IS_NULL)
        return otherwise;
    if (json_type_of(value) == JSON_IS_STRING)
        value = (struct span){value.data + 1, value.size - 2};
    if (span_to_number(value, &number) && number >= least && number <= most)
        return number;
    fields_reject(fields, name, "must be a number from %.10g to %.10g", least, most);
    return otherwise;
}

bool fields_flag(struct fields *fields, const char *name)
{
    return span_is(fields_get(fields, name, JSON_IS_BOOLEAN, OPTIONAL), "true");
}
