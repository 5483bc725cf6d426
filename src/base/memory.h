/* Allocation. Every buffer has a limit, so running out of memory is fatal rather than handled. */
#pragma once

#include <stddef.h>

#include "base/macros.h"

__attribute__((returns_nonnull)) void *memory_zeroed(size_t size);
__attribute__((returns_nonnull)) void *memory_resize(void *memory, size_t size);
__attribute__((returns_nonnull)) PRINTF(1, 2) char *string_format(const char *format, ...);
/* NULL for NULL. */
char *string_copy(const char *string);

/* Suits AUTO(string_drop). */
void string_drop(char **string);

#define NEW(type) ((type *)memory_zeroed(sizeof(type)))

/* Grows an array by one element and yields that element, which the caller must assign. */
#define APPEND(array, count)                                                                       \
    (*((array) = memory_resize(array, ((count) + 1) * sizeof *(array)), &(array)[(count)++]))
