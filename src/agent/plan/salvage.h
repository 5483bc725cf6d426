/* Finds what was asked for in a model's reply, among its reasoning, fences and chatter. */
#pragma once

#include "base/json.h"

/*
 * Adds one checked JSON value, on one line, to *out. Of several, it takes those of the wanted
 * types (see TYPE_BIT) before others, fenced before bare, and then the longest. Raw line breaks in
 * strings and trailing commas are mended. Fails with EINVAL, in words meant for the model.
 */
int salvage_json(struct span reply, unsigned types, struct buffer *out, struct error *err);

/* The last fenced block that defines main, or else the bare reply if that does. May be empty. */
struct span salvage_python(struct span reply);
bool python_defines_main(struct span code);

/* The reply without any reasoning that ends in </think>, trimmed. */
struct span salvage_text(struct span reply);
