#include "api/ragflow/python_literal.h"

#include "base/json.h"

static void write_string(struct buffer *out, struct span string)
{
    AUTO(buffer_drop) struct buffer text = {0};
    (void)json_read_string(string, &text);
    buffer_add_text(out, "'");
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte == '\'' || byte == '\\')
            buffer_printf(out, "\\%c", byte);
        else if (byte == '\n')
            buffer_add_text(out, "\\n");
        else if (byte < ' ' || byte == 0x7F)
            buffer_printf(out, "\\x%02x", byte);
        else
            buffer_add(out, &byte, 1);
    }
    buffer_add_text(out, "'");
}

static void write_container(struct buffer *out, struct span rest, bool is_object)
{
    buffer_add_text(out, is_object ? "{" : "[");
    size_t index = 0;
    /* An object's keys and values come in turn. */
    for (struct span item; json_next_element(&rest, &item); index++) {
        if (index > 0)
            buffer_add_text(out, is_object && index % 2 == 1 ? ": " : ", ");
        python_literal_write(out, item);
    }
    buffer_add_text(out, is_object ? "}" : "]");
}

void python_literal_write(struct buffer *out, struct span value)
{
    enum json_type type = json_type_of(value);
    if (type == JSON_IS_NULL)
        buffer_add_text(out, "None");
    else if (type == JSON_IS_BOOLEAN)
        buffer_add_text(out, span_is(value, "true") ? "True" : "False");
    else if (type == JSON_IS_NUMBER)
        buffer_add_span(out, value);
    else if (type == JSON_IS_STRING)
        write_string(out, value);
    else
        write_container(out, value, type == JSON_IS_OBJECT);
}
