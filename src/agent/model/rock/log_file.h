/*
 * ROCK's LLMService.log: one record on each line, and only ever appended to.
 *
 *   LLM_REQUEST_START{...}LLM_REQUEST_END{"timestamp": 1767609005123, "index": 1}
 *   LLM_RESPONSE_START{...}LLM_RESPONSE_END{"timestamp": 1767609005456, "index": 1}
 *   SESSION_END
 *
 * A marker inside the JSON has an underscore escaped, which leaves the value as it was, so that
 * readers that search for markers are not misled either.
 */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

#define LOG_NAME "LLMService.log"
#define LOG_END_MARKER "SESSION_END"

enum log_kind { LOG_OTHER, LOG_REQUEST, LOG_RESPONSE, LOG_END };

struct log_line {
    enum log_kind kind;
    uint64_t index;
    struct span payload; /* unchecked */
};

struct log_line log_line_parse(struct span line);
/* With its line feed. The payload must be checked JSON. */
void log_line_write(struct buffer *out, struct log_line line);
/* Undoes the escaping of markers. */
void log_payload_restore(struct buffer *out, struct span payload);

/* A checked value, spelt as Python's json.dumps does with ensure_ascii off. */
void json_write_like_python(struct buffer *out, struct span value);

/* The folder of the log. */
const char *log_folder(void);
/* Returns a descriptor that is readable once a file there has changed. */
int log_changes_open(struct error *err);
void log_changes_forget(int changes);
