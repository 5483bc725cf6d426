#pragma once

#include <stdint.h>

#include "base/buffer.h"

/* The length of the well-formed character that text starts with, or 0. */
size_t utf8_character_size(struct span text);
bool utf8_is_valid(struct span text);
/* The size of text without a last character that more bytes could still complete. */
size_t utf8_complete_size(struct span text);
void utf8_add(struct buffer *out, uint32_t code_point);
/* Adds the text, or if it is longer than max_size, its two ends and a line on what is missing. */
void utf8_add_abridged(struct buffer *out, struct span text, size_t max_size);
/* A text file's content without its byte order mark, converted if that says UTF-16. */
void utf8_from_saved_text(struct buffer *out, struct span bytes);
