#include "base/utf8.h"

static size_t size_from_lead(uint8_t lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

static bool is_continuation(uint8_t byte)
{
    return (byte & 0xC0) == 0x80;
}

size_t utf8_character_size(struct span text)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t size = text.size > 0 ? size_from_lead(bytes[0]) : 0;
    if (size <= 1)
        return size;
    if (size > text.size)
        return 0;
    uint32_t code_point = bytes[0] & (0xFFU >> (size + 1));
    for (size_t i = 1; i < size; i++) {
        if (!is_continuation(bytes[i]))
            return 0;
        code_point = code_point << 6 | (bytes[i] & 0x3FU);
    }
    bool overlong = (size == 3 && code_point < 0x800) || (size == 4 && code_point < 0x10000);
    bool surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    return overlong || surrogate || code_point > 0x10FFFF ? 0 : size;
}

bool utf8_is_valid(struct span text)
{
    for (size_t at = 0; at < text.size;) {
        size_t size = (uint8_t)text.data[at] < 0x80 ? 1 : utf8_character_size(span_from(text, at));
        if (size == 0)
            return false;
        at += size;
    }
    return true;
}

size_t utf8_complete_size(struct span text)
{
    for (size_t tail = 1; tail <= 3 && tail <= text.size; tail++) {
        uint8_t byte = (uint8_t)text.data[text.size - tail];
        if (!is_continuation(byte))
            return size_from_lead(byte) > tail ? text.size - tail : text.size;
    }
    return text.size;
}

void utf8_add_abridged(struct buffer *out, struct span text, size_t max_size)
{
    if (text.size <= max_size) {
        buffer_add_span(out, text);
        return;
    }
    size_t head_end = utf8_complete_size((struct span){text.data, max_size / 2});
    size_t tail_start = utf8_complete_size((struct span){text.data, text.size - max_size / 2});
    buffer_add(out, text.data, head_end);
    buffer_printf(out, "\n[... %zu bytes cut from the middle ...]\n", tail_start - head_end);
    buffer_add_span(out, span_from(text, tail_start));
}

void utf8_add(struct buffer *out, uint32_t code_point)
{
    static const uint8_t lead_marks[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    uint8_t bytes[4];
    for (size_t i = size - 1; i > 0; i--, code_point >>= 6)
        bytes[i] = (uint8_t)(0x80 | (code_point & 0x3F));
    bytes[0] = (uint8_t)(lead_marks[size] | code_point);
    buffer_add(out, bytes, size);
}

static uint32_t unit_at(struct span bytes, size_t at, bool big_endian)
{
    if (at + 1 >= bytes.size)
        return 0;
    return (uint32_t)(unsigned char)bytes.data[at + !big_endian] << 8 |
           (unsigned char)bytes.data[at + big_endian];
}

void utf8_from_saved_text(struct buffer *out, struct span bytes)
{
    bool big_endian = span_starts_with(bytes, "\xFE\xFF");
    if (!big_endian && !span_starts_with(bytes, "\xFF\xFE")) {
        buffer_add_span(out, span_without_bom(bytes));
        return;
    }
    for (size_t at = 2; at + 1 < bytes.size; at += 2) {
        uint32_t unit = unit_at(bytes, at, big_endian);
        uint32_t next = unit_at(bytes, at + 2, big_endian);
        bool is_pair = unit >> 10 == 0x36 && next >> 10 == 0x37;
        utf8_add(out, is_pair              ? 0x10000 + ((unit & 0x3FF) << 10 | (next & 0x3FF))
                      : unit >> 11 == 0x1B ? 0xFFFD
                                           : unit);
        at += is_pair ? 2 : 0;
    }
}
