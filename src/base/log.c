#include "base/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/json.h"

/* A process has one stderr, and so one of these. */
static struct {
    struct log_config config;
    void (*sink)(struct span line, bool is_routine);
} logger;

static const struct {
    const char *name;
    const char *prefix;
} levels[] = {[LOG_DEBUGGING] = {"debug", "debug: "},
              [LOG_INFORMATION] = {"info", ""},
              [LOG_WARNINGS] = {"warning", "warning: "},
              [LOG_ERRORS] = {"error", "error: "}};

void log_configure(struct log_config config)
{
    logger.config = config;
}

bool log_wants(enum log_level level)
{
    return level >= logger.config.level;
}

void log_divert(void (*sink)(struct span line, bool is_routine))
{
    logger.sink = sink;
}

static bool needs_quotes(const char *value)
{
    for (const char *at = value; *at; at++)
        if (*at <= ' ' || *at > '~' || *at == '"' || *at == '=' || *at == '\\')
            return true;
    return !*value;
}

static void write_as_text(struct buffer *out, enum log_level level, const char *message,
                          const struct log_field *fields, size_t count)
{
    buffer_add_text(out, "hutch: ");
    buffer_add_text(out, levels[level].prefix);
    buffer_add_text(out, message);
    if (count > 0) {
        buffer_add_text(out, " time=");
        json_write_time(out, timespec_of_us(wall_clock_us()), 3);
    }
    for (size_t i = 0; i < count; i++) {
        if (!fields[i].value)
            continue;
        buffer_add_text(out, " ");
        buffer_add_text(out, fields[i].name);
        buffer_add_text(out, "=");
        if (needs_quotes(fields[i].value))
            json_write_string(out, span_of(fields[i].value));
        else
            buffer_add_text(out, fields[i].value);
    }
    buffer_add_text(out, "\n");
}

static void write_as_json(struct buffer *out, enum log_level level, const char *message,
                          const struct log_field *fields, size_t count)
{
    buffer_add_text(out, "{");
    json_write_time_member(out, "time", timespec_of_us(wall_clock_us()), 3);
    json_write_text_member(out, "level", levels[level].name);
    json_write_text_member(out, "message", message);
    for (size_t i = 0; i < count; i++) {
        if (fields[i].value && fields[i].is_number) {
            json_write_key(out, fields[i].name);
            buffer_add_text(out, fields[i].value);
        } else if (fields[i].value) {
            json_write_text_member(out, fields[i].name, fields[i].value);
        }
    }
    buffer_add_text(out, "}\n");
}

static void write_line(struct buffer *out, enum log_level level, const char *message,
                       const struct log_field *fields, size_t count)
{
    if (logger.config.format == LOG_AS_JSON)
        write_as_json(out, level, message, fields, count);
    else
        write_as_text(out, level, message, fields, count);
}

static void emit(enum log_level level, const char *message, const struct log_field *fields,
                 size_t count)
{
    AUTO(buffer_drop) struct buffer line = {0};
    (void)buffer_reserve(&line, 400);
    write_line(&line, level, message, fields, count);
    if (logger.sink)
        logger.sink(buffer_span(&line), count > 0);
    else
        (void)fputs(line.data, stderr);
}

void log_record(enum log_level level, const char *message, const struct log_field *fields,
                size_t count)
{
    if (log_wants(level))
        emit(level, message, fields, count);
}

void log_write_loss(struct buffer *out, uint64_t count)
{
    char message[96];
    (void)snprintf(message, sizeof message,
                   "%" PRIu64 " lines of this log were dropped, as nothing took them in time",
                   count);
    write_line(out, LOG_WARNINGS, message, NULL, 0);
}

static PRINTF(2, 0) void emit_message(enum log_level level, const char *format, va_list arguments)
{
    int saved_errno = errno;
    char message[1024];
    (void)vsnprintf(message, sizeof message, format, arguments);
    for (unsigned char *at = (unsigned char *)message; *at; at++) {
        /* Terminals also obey U+0080 to U+009F. */
        if (at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0)
            at[0] = at[1] = ' ';
        if (iscntrl(*at))
            *at = ' ';
    }
    emit(level, message, NULL, 0);
    errno = saved_errno;
}

#define DEFINE_LEVEL(name, level, is_wanted)                                                       \
    void name(const char *format, ...)                                                             \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        if (is_wanted)                                                                             \
            emit_message(level, format, arguments);                                                \
        va_end(arguments);                                                                         \
    }

DEFINE_LEVEL(log_announce, LOG_INFORMATION, true)
DEFINE_LEVEL(log_info, LOG_INFORMATION, log_wants(LOG_INFORMATION))
DEFINE_LEVEL(log_warning, LOG_WARNINGS, log_wants(LOG_WARNINGS))
DEFINE_LEVEL(log_error, LOG_ERRORS, true)
