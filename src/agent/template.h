/* The values that a recipe can use: as ${name} in its templates, and as its shell's variables. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define TEMPLATE_MAX_OUTPUT (8 * MIB)

enum recipe_value {
    VALUE_AGENT_DIR,
    VALUE_BIN_DIR,
    VALUE_SOURCE_DIR,
    VALUE_RESULTS_DIR, /* this and the rest are not there while it is being installed */
    VALUE_TASK,
    VALUE_TASK_FILE,
    VALUE_PROJECT,
    VALUE_MODEL,
    VALUE_MODEL_URL,
    VALUE_RUN_ID,
    VALUE_COUNT
};

extern const char *const recipe_value_names[VALUE_COUNT];

/* A NULL value is empty. Fails with EINVAL for an unknown name, and E2BIG for too much output. */
int template_render(struct span text, const char *const values[VALUE_COUNT], struct buffer *out,
                    struct error *err);

/* Adds one bash word, on one line, that stands for exactly these bytes. They hold no NUL. */
void bash_add_word(struct buffer *out, struct span text);
