#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buffer.h"

#define TEST(name) static void name(UNUSED void **state)
#define RUN_TESTS(...)                                                                             \
    int main(void)                                                                                 \
    {                                                                                              \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(tests, NULL, NULL);                                          \
    }

#define assert_text(buffer, expected) assert_string_equal(buffer_text(buffer), expected)

static inline void assert_mentions(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" does not mention \"%s\"", text, part);
}

/* Seeded, so that a failure repeats. */
static inline uint32_t draw(uint64_t *seed, size_t below)
{
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)((*seed >> 33) % below);
}

/* A few random edits of text, in memory of exactly its size so that a sanitizer sees overruns. */
static inline struct span mutate(uint64_t *seed, const char *text)
{
    static const char likely[] = "{}[]\",:\\ \n0123456789.-+eEutrfn\xC3\xA9\xED\xF4\x80";
    char draft[1024];
    size_t size = strlen(text);
    memcpy(draft, text, size + 1);
    for (uint32_t edits = draw(seed, 4); edits > 0 && size > 1; edits--) {
        size_t at = draw(seed, size);
        uint32_t kind = draw(seed, 3);
        if (kind == 0)
            memmove(draft + at, draft + at + 1, size-- - at);
        if (kind == 1)
            memmove(draft + at + 1, draft + at, size++ - at);
        if (kind > 0)
            draft[at] = likely[draw(seed, sizeof likely - 1)];
    }
    char *exact = malloc(size);
    if (!exact)
        abort();
    memcpy(exact, draft, size);
    return (struct span){exact, size};
}
