#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void buffer_drop(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        size_t grown = buffer->capacity * 2 + 64;
        buffer->capacity = needed > grown ? needed : grown;
        buffer->data = memory_resize(buffer->data, buffer->capacity);
        buffer->data[buffer->size] = '\0';
    }
    return buffer->data + buffer->size;
}

void buffer_commit(struct buffer *buffer, size_t size)
{
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_add(struct buffer *buffer, const void *bytes, size_t size)
{
    char *room = buffer_reserve(buffer, size);
    if (size > 0)
        memcpy(room, bytes, size);
    buffer_commit(buffer, size);
}

void buffer_add_span(struct buffer *buffer, struct span span)
{
    buffer_add(buffer, span.data, span.size);
}

void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

void buffer_add_entry(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text) + 1);
}

void buffer_end_line(struct buffer *buffer)
{
    if (buffer->size > 0 && buffer->data[buffer->size - 1] != '\n')
        buffer_add_text(buffer, "\n");
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    for (size_t room = 256;;) {
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(buffer_reserve(buffer, room), room + 1, format, arguments);
        va_end(arguments);
        if (length < 0 || (size_t)length <= room) {
            buffer_commit(buffer, length < 0 ? 0 : (size_t)length);
            return;
        }
        room = (size_t)length;
    }
}

void buffer_truncate(struct buffer *buffer, size_t size)
{
    if (size < buffer->size) {
        buffer->size = size;
        buffer->data[size] = '\0';
    }
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    memmove(buffer->data, buffer->data + size, buffer->size - size);
    buffer_truncate(buffer, buffer->size - size);
}

struct buffer buffer_take(struct buffer *buffer)
{
    struct buffer taken = *buffer;
    *buffer = (struct buffer){0};
    return taken;
}

char **buffer_entries(const struct buffer *list)
{
    size_t count = 0;
    for (size_t at = 0; at < list->size; at += strlen(list->data + at) + 1)
        count++;
    char **entries = memory_zeroed((count + 1) * sizeof *entries);
    for (size_t i = 0, at = 0; i < count; at += strlen(entries[i++]) + 1)
        entries[i] = list->data + at;
    return entries;
}
