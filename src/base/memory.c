#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *require(void *memory)
{
    if (!memory) {
        (void)fputs("hutch: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *memory_zeroed(size_t size)
{
    return require(calloc(1, size ? size : 1));
}

void *memory_resize(void *memory, size_t size)
{
    return require(realloc(memory, size ? size : 1));
}

char *string_format(const char *format, ...)
{
    char *string = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&string, format, arguments);
    va_end(arguments);
    return require(length < 0 ? NULL : string);
}

char *string_copy(const char *string)
{
    return string ? require(strdup(string)) : NULL;
}

void string_drop(char **string)
{
    free(*string);
    *string = NULL;
}
