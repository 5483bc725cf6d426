#include <string.h>

#include "base/base64.h"
#include "base/json.h"
#include "base/utf8.h"

static void write_escape(struct buffer *out, unsigned char byte)
{
    static const char characters[] = "\"\\\n\r\t";
    static const char letters[] = "\"\\nrt";
    static const char hex[] = "0123456789abcdef";
    const char *known = byte ? strchr(characters, byte) : NULL;
    if (known)
        buffer_add(out, (char[]){'\\', letters[known - characters]}, 2);
    else if (byte < ' ')
        buffer_add(out, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 15]}, 6);
    else
        buffer_add_text(out, "\xEF\xBF\xBD");
}

void json_write_string(struct buffer *out, struct span text)
{
    buffer_add_text(out, "\"");
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        unsigned char byte = (unsigned char)text.data[at];
        size_t plain = byte >= 0x80 ? utf8_character_size(span_from(text, at))
                                    : (size_t)(byte >= ' ' && byte != '"' && byte != '\\');
        at += plain;
        if (plain == 0) {
            buffer_add(out, text.data + copied, at - copied);
            write_escape(out, byte);
            copied = ++at;
        }
    }
    buffer_add_span(out, span_from(text, copied));
    buffer_add_text(out, "\"");
}

void json_write_base64(struct buffer *out, struct span bytes)
{
    buffer_add_text(out, "\"");
    base64_encode(out, bytes);
    buffer_add_text(out, "\"");
}

void json_write_compact(struct buffer *out, struct span value)
{
    /* A checked string holds no raw line break, so every one is space between tokens. */
    if (value.size > 0 && !memchr(value.data, '\n', value.size) &&
        !memchr(value.data, '\r', value.size)) {
        buffer_add_span(out, value);
        return;
    }
    char *room = buffer_reserve(out, value.size);
    size_t size = 0;
    for (size_t at = 0; at < value.size; at++)
        if (value.data[at] != '\n' && value.data[at] != '\r')
            room[size++] = value.data[at];
    buffer_commit(out, size);
}

void json_write_separator(struct buffer *out)
{
    if (out->size > 0 && !strchr("{[", out->data[out->size - 1]))
        buffer_add_text(out, ",");
}

void json_write_key(struct buffer *out, const char *name)
{
    json_write_separator(out);
    json_write_string(out, span_of(name));
    buffer_add_text(out, ":");
}

void json_write_text_member(struct buffer *out, const char *name, const char *text)
{
    json_write_key(out, name);
    if (text)
        json_write_string(out, span_of(text));
    else
        buffer_add_text(out, "null");
}

void json_write_entries_member(struct buffer *out, const char *name, struct span list)
{
    json_write_key(out, name);
    buffer_add_text(out, "[");
    for (struct span entry; span_split(&list, '\0', &entry);) {
        json_write_separator(out);
        json_write_string(out, entry);
    }
    buffer_add_text(out, "]");
}

void json_write_time(struct buffer *out, struct timespec time, int decimals)
{
    struct tm parts;
    if (!gmtime_r(&time.tv_sec, &parts) || parts.tm_year < 1 - 1900 || parts.tm_year > 9999 - 1900)
        parts = (struct tm){.tm_year = 70, .tm_mday = 1};
    buffer_printf(out, "\"%04d-%02d-%02dT%02d:%02d:%02d.%09lu", parts.tm_year + 1900,
                  parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
                  (unsigned long)time.tv_nsec % 1000000000);
    buffer_truncate(out, out->size - (size_t)(9 - decimals));
    buffer_add_text(out, "Z\"");
}

void json_write_time_member(struct buffer *out, const char *name, struct timespec time,
                            int decimals)
{
    json_write_key(out, name);
    json_write_time(out, time, decimals);
}

void json_write_pairs_member(struct buffer *out, const char *name, struct span list,
                             const char *prefix)
{
    json_write_key(out, name);
    buffer_add_text(out, "{");
    for (struct span text, key; span_split(&list, '\0', &text);) {
        if (!span_split(&text, '=', &key) || !span_starts_with(key, prefix))
            continue;
        json_write_separator(out);
        json_write_string(out, span_from(key, span_of(prefix).size));
        buffer_add_text(out, ":");
        json_write_string(out, text);
    }
    buffer_add_text(out, "}");
}
