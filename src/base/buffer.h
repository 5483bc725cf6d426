/* Growable bytes. Zeroed is empty. Once anything is added, data ends in a NUL beyond size. */
#pragma once

#include "base/macros.h"
#include "base/span.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
};

/* Frees the bytes and leaves the buffer empty. Suits AUTO(buffer_drop). */
void buffer_drop(struct buffer *buffer);

/* Returns room for size more bytes; buffer_commit then counts those that were written. */
char *buffer_reserve(struct buffer *buffer, size_t size);
void buffer_commit(struct buffer *buffer, size_t size);

void buffer_add(struct buffer *buffer, const void *bytes, size_t size);
void buffer_add_span(struct buffer *buffer, struct span span);
void buffer_add_text(struct buffer *buffer, const char *text);
/* Adds the text and its NUL, for lists of NUL-terminated strings. */
void buffer_add_entry(struct buffer *buffer, const char *text);
/* Adds a newline, unless the buffer is empty or ends in one. */
void buffer_end_line(struct buffer *buffer);
PRINTF(2, 3) void buffer_printf(struct buffer *buffer, const char *format, ...);

void buffer_truncate(struct buffer *buffer, size_t size);
/* Removes the first size bytes. */
void buffer_consume(struct buffer *buffer, size_t size);
/* Moves the bytes out, leaving the buffer empty. */
struct buffer buffer_take(struct buffer *buffer);

static inline struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){buffer->data ? buffer->data : "", buffer->size};
}

static inline const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

/* Points into a list of NUL-terminated strings, as execve wants it. The caller frees the array. */
char **buffer_entries(const struct buffer *list);
