#include <string.h>

#include "api/e2b/common.h"
#include "base/memory.h"

struct fields e2b_fields_open(struct span body)
{
    return fields_open(body.size > 0 ? body : span_of("{}"));
}

struct fields e2b_fields_within(struct fields *outer, const char *name)
{
    struct span object = fields_get(outer, name, JSON_IS_OBJECT, OPTIONAL);
    return (struct fields){.object = json_or_empty(object, JSON_IS_OBJECT),
                           .faulty = outer->faulty,
                           .fault = outer->fault};
}

int e2b_fields_check(struct fields *fields, struct error *err)
{
    if (!fields->faulty)
        return 0;
    return error_set(err, EINVAL, "%s: %s", *fields->faulty ? fields->faulty : "the body",
                     fields->fault.text);
}

bool e2b_fields_deny(struct fields *fields, const char *name)
{
    return span_is(fields_get(fields, name, JSON_IS_BOOLEAN, OPTIONAL), "false");
}

void e2b_fields_read_pairs(struct fields *fields, const char *name, struct buffer *out)
{
    struct span rest = fields_get(fields, name, JSON_IS_OBJECT, OPTIONAL);
    rest = json_or_empty(rest, JSON_IS_OBJECT);
    for (struct span key, value; !fields->faulty && json_next_member(&rest, &key, &value);) {
        AUTO(string_drop) char *left = json_copy_string(key);
        AUTO(string_drop) char *right = json_copy_string(value);
        if (!left || !*left || strchr(left, '=') || !right)
            fields_reject(fields, name, "%.*s must be a string without NUL, under a name without =",
                          SPAN_FORMAT(key));
        else
            buffer_printf(out, "%s=%s%c", left, right, 0);
        if (out->size > MAX_VARIABLES_SIZE)
            fields_reject(fields, name, "is too large; pass large values as files");
    }
}

static bool asks_for_something(struct span value)
{
    struct span key;
    struct span item;
    switch (json_type_of(value)) {
    case JSON_IS_NULL:
        return false;
    case JSON_IS_ARRAY:
        return json_next_element(&value, &item);
    case JSON_IS_OBJECT:
        while (json_next_member(&value, &key, &item))
            if (!span_is(item, "false") && !span_is(item, "null"))
                return true;
        return false;
    default:
        return !span_is(value, "false") && !span_is(value, "\"\"");
    }
}

int e2b_fields_refuse_others(const struct fields *fields, const char *names, struct error *err)
{
    struct span rest = json_or_empty(fields->object, JSON_IS_OBJECT);
    for (struct span key, value; json_next_member(&rest, &key, &value);) {
        bool is_known = false;
        for (struct span list = span_of(names), name; !is_known && span_split(&list, ' ', &name);)
            is_known = span_equals(name, (struct span){key.data + 1, key.size - 2});
        if (!is_known && asks_for_something(value))
            return error_set(err, ENOTSUP, "%.*s is not supported by Hutch; leave it out",
                             SPAN_FORMAT(key));
    }
    return 0;
}
