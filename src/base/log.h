/* The operator's log, on stderr. Never give it code, output or secrets. */
#pragma once

#include "base/macros.h"
#include "base/span.h"

enum log_format { LOG_AS_TEXT, LOG_AS_JSON };
enum log_level { LOG_DEBUGGING, LOG_INFORMATION, LOG_WARNINGS, LOG_ERRORS };
#define LOG_FORMAT_CHOICES "text|json"
#define LOG_LEVEL_CHOICES "debug|info|warning|error"

struct log_config {
    unsigned format;
    unsigned level; /* the least that is written */
};

/* Until then, everything is written, as text. */
void log_configure(struct log_config config);
bool log_wants(enum log_level level);

/* One line each. Control characters are replaced, so quoted text cannot forge a line. */
PRINTF(1, 2) void log_info(const char *format, ...);
PRINTF(1, 2) void log_warning(const char *format, ...);
PRINTF(1, 2) void log_error(const char *format, ...);
/* As log_info, but at any level, since programs wait for it. */
PRINTF(1, 2) void log_announce(const char *format, ...);

struct log_field {
    const char *name;
    const char *value; /* NULL leaves the field out */
    bool is_number;
};

/* A line for something that happens all the time. It is the first to go if the reader lags. */
void log_record(enum log_level level, const char *message, const struct log_field *fields,
                size_t count);

/* Hands each line to the sink, in place of writing it. NULL ends that. */
void log_divert(void (*sink)(struct span line, bool is_routine));
/* Adds the line that tells of lost lines, for a sink that cannot call the above. */
struct buffer;
void log_write_loss(struct buffer *out, uint64_t count);
