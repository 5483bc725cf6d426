#include "guest/image/progress.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

static void print_line(FILE *stream, struct span text)
{
    while (text.size > 0) {
        size_t size = utf8_character_size(text);
        const unsigned char *bytes = (const unsigned char *)text.data;
        bool is_control = bytes[0] < ' ' || bytes[0] == 0x7f ||
                          (size == 2 && bytes[0] == 0xc2 && bytes[1] < 0xa0);
        if (size == 0 || is_control)
            fputc('?', stream);
        else
            fwrite(bytes, 1, size, stream);
        text = span_from(text, size ?: 1);
    }
    fputc('\n', stream);
    fflush(stream);
}

void progress(const char *format, ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    print_line(stdout, span_of(line));
}

void report_failure(const struct error *err)
{
    (void)setvbuf(stderr, NULL, _IOLBF, 0);
    print_line(stderr, span_of(err->text));
}
