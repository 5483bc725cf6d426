#include "base/base64.h"

#include <stdint.h>

void base64_encode(struct buffer *out, struct span bytes)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const uint8_t *in = (const uint8_t *)bytes.data;
    size_t size = (bytes.size + 2) / 3 * 4;
    char *text = buffer_reserve(out, size);
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t left = bytes.size - at;
        uint32_t group = (uint32_t)in[at] << 16 | (left > 1 ? (uint32_t)in[at + 1] << 8 : 0) |
                         (left > 2 ? in[at + 2] : 0U);
        *text++ = alphabet[group >> 18];
        *text++ = alphabet[group >> 12 & 63];
        *text++ = (char)(left > 1 ? alphabet[group >> 6 & 63] : '=');
        *text++ = (char)(left > 2 ? alphabet[group & 63] : '=');
    }
    buffer_commit(out, size);
}

static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

bool base64_decode(struct buffer *out, struct span text)
{
    if (text.size % 4 != 0)
        return false;
    for (int pad = 0; pad < 2 && text.size > 0 && text.data[text.size - 1] == '='; pad++)
        text.size--;
    char *bytes = buffer_reserve(out, text.size / 4 * 3 + 2);
    size_t size = 0;
    uint32_t bits = 0;
    unsigned bit_count = 0;
    for (size_t at = 0; at < text.size; at++) {
        int value = digit_value(text.data[at]);
        if (value < 0) {
            buffer_commit(out, 0);
            return false;
        }
        bits = (bits << 6 | (uint32_t)value) & 0xFFFF;
        bit_count += 6;
        if (bit_count >= 8) {
            bit_count -= 8;
            bytes[size++] = (char)(bits >> bit_count);
        }
    }
    buffer_commit(out, size);
    return true;
}
