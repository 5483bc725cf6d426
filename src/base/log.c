#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

static PRINTF(2, 0) void write_line(const char *level, const char *format, va_list arguments)
{
    char line[1024];
    (void)vsnprintf(line, sizeof line, format, arguments);
    for (unsigned char *at = (unsigned char *)line; *at; at++) {
        /* Terminals also obey U+0080 to U+009F. */
        if (at[0] == 0xC2 && at[1] >= 0x80 && at[1] < 0xA0)
            at[0] = at[1] = ' ';
        if (iscntrl(*at))
            *at = ' ';
    }
    (void)fprintf(stderr, "hutch: %s%s\n", level, line);
}

#define DEFINE_LEVEL(name, level)                                                                  \
    void name(const char *format, ...)                                                             \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        write_line(level, format, arguments);                                                      \
        va_end(arguments);                                                                         \
    }

DEFINE_LEVEL(log_info, "")
DEFINE_LEVEL(log_warning, "warning: ")
DEFINE_LEVEL(log_error, "error: ")
