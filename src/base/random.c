#include "base/random.h"

#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"

void random_fill(void *bytes, size_t size)
{
    if (TEMP_FAILURE_RETRY(getrandom(bytes, size, 0)) != (ssize_t)size)
        abort();
}

void random_add_hex(struct buffer *out, size_t digits)
{
    char *text = buffer_reserve(out, digits);
    random_fill(text, digits);
    for (size_t i = 0; i < digits; i++)
        text[i] = "0123456789abcdef"[text[i] & 15];
    buffer_commit(out, digits);
}
