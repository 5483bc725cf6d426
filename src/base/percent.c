#include "base/percent.h"

#include <ctype.h>
#include <stdlib.h>

bool percent_decode(struct buffer *out, struct span text)
{
    bool is_sound = true;
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%' && text.size - i > 2 && isxdigit((unsigned char)text.data[i + 1]) &&
            isxdigit((unsigned char)text.data[i + 2])) {
            byte = (char)strtol((char[]){text.data[i + 1], text.data[i + 2], 0}, NULL, 16);
            i += 2;
        } else if (byte == '%') {
            is_sound = false;
        }
        buffer_add(out, &byte, 1);
    }
    return is_sound;
}
