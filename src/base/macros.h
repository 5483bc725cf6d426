#pragma once

#define AUTO(release) __attribute__((cleanup(release)))
#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF(format_index, first_argument)                                                       \
    __attribute__((format(printf, format_index, first_argument)))
#define UNUSED __attribute__((unused))

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
