/* A tool's result: one text, kept short enough for a model to read, and any images. */
#pragma once

#include "base/buffer.h"

#define MAX_OUTPUT_TEXT (20 * KIB)
#define MAX_ERROR_TEXT (6 * KIB)
#define MAX_IMAGES 8
/* In base64 that is 5 MB, the most that some models' APIs take. */
#define MAX_IMAGE_SIZE 3750000

/* Zeroed is empty. */
struct content {
    struct buffer text;
    struct buffer images; /* JSON objects, each after a comma */
    size_t image_count;
    size_t images_left_out;
    bool is_error;
};

void content_drop(struct content *content);

/* Starts a new line with the text, cut in the middle if it is longer. The title may be NULL. */
void content_add(struct content *content, const char *title, struct span text, size_t max_size);
/* A line of Hutch's own, in brackets. */
PRINTF(2, 3) void content_note(struct content *content, const char *format, ...);
/* False if the bytes are not a PNG, JPEG, GIF or WebP image. */
bool content_add_image(struct content *content, struct span bytes);

/* The members content and isError, each after a comma. */
void content_write(struct buffer *out, struct content *content);
