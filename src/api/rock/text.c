#include "api/rock/text.h"

#include <string.h>

#include "base/utf8.h"

#define ESCAPE '\x1B'

enum encoding encoding_named(const char *name)
{
    static const char *const names[ENCODING_COUNT] = {
        "utf-8 utf_8 utf8", "utf-8-sig utf_8_sig", "ascii us-ascii",
        "latin-1 latin_1 latin1 iso-8859-1 iso8859-1"};
    enum encoding encoding = 0;
    while (name && encoding < ENCODING_COUNT &&
           !span_list_has(span_of(names[encoding]), ' ', span_of(name)))
        encoding++;
    return encoding;
}

enum bad_bytes bad_bytes_named(const char *name)
{
    static const char *const names[BAD_BYTES_COUNT] = {"strict", "ignore", "replace",
                                                       "backslashreplace"};
    enum bad_bytes choice = 0;
    while (name && choice < BAD_BYTES_COUNT && strcmp(name, names[choice]) != 0)
        choice++;
    return choice;
}

/* How many bytes at the start are the same in UTF-8. */
static size_t plain_size(struct span bytes, enum encoding encoding)
{
    size_t size = 0;
    for (size_t next = 1; next > 0 && size < bytes.size; size += next)
        next = (unsigned char)bytes.data[size] < 0x80 ? 1
               : encoding <= ENCODING_UTF_8_SIG       ? utf8_character_size(span_from(bytes, size))
                                                      : 0;
    return size;
}

static int decode(struct buffer *out, struct span bytes, struct codec codec, struct error *err)
{
    for (size_t at = 0;; at++) {
        size_t size = plain_size(span_from(bytes, at), codec.encoding);
        buffer_add(out, span_from(bytes, at).data, size);
        at += size;
        if (at == bytes.size)
            return 0;
        unsigned char byte = (unsigned char)bytes.data[at];
        if (codec.encoding == ENCODING_LATIN_1)
            utf8_add(out, byte);
        else if (codec.bad_bytes == BAD_BYTES_REPLACE)
            utf8_add(out, 0xFFFD);
        else if (codec.bad_bytes == BAD_BYTES_ESCAPE)
            buffer_add(
                out,
                (char[]){'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]},
                4);
        else if (codec.bad_bytes == BAD_BYTES_FAIL)
            return error_set(err, EILSEQ,
                             "can't decode byte 0x%02x in position %zu; give its encoding, or "
                             "errors=\"replace\"",
                             byte, at);
    }
}

int rock_decode_file(struct buffer *out, struct span bytes, struct codec codec, struct error *err)
{
    size_t size = out->size;
    if (decode(out, codec.encoding == ENCODING_UTF_8_SIG ? span_without_bom(bytes) : bytes, codec,
               err) < 0)
        return error_result(err);
    bool follows_cr = false;
    for (size_t i = size; i < out->size; i++) {
        char byte = out->data[i];
        if (byte != '\n' || !follows_cr)
            out->data[size++] = (char)(byte == '\r' ? '\n' : byte);
        follows_cr = byte == '\r';
    }
    buffer_truncate(out, size);
    return 0;
}

void rock_decode_output(struct buffer *out, struct span bytes)
{
    (void)decode(out, bytes, (struct codec){.bad_bytes = BAD_BYTES_ESCAPE}, &(struct error){0});
}

static bool has_between(struct span text, size_t at, char first, char last)
{
    return at < text.size && text.data[at] >= first && text.data[at] <= last;
}

/* Of the control sequence that the text starts with, or zero. */
static size_t sequence_size(struct span text)
{
    if (text.data[0] != ESCAPE || !has_between(text, 1, '@', '_'))
        return 0;
    size_t size = 2;
    while (has_between(text, size, '0', '?'))
        size++;
    while (has_between(text, size, ' ', '/'))
        size++;
    return has_between(text, size, '@', '~') ? size + 1 : 0;
}

void rock_decode_terminal(struct buffer *out, struct span bytes)
{
    AUTO(buffer_drop) struct buffer shown = {0};
    char *room = buffer_reserve(&shown, 2 * bytes.size);
    size_t size = 0;
    while (bytes.size > 0) {
        size_t skipped = sequence_size(bytes);
        if (bytes.data[0] == '\n')
            room[size++] = '\r';
        if (skipped == 0)
            room[size++] = bytes.data[0];
        bytes = span_from(bytes, skipped ?: 1);
    }
    buffer_commit(&shown, size);
    rock_decode_output(out, span_trim(buffer_span(&shown)));
}

bool rock_read_size(struct span text, double *mebibytes)
{
    static const char *const units[] = {"b", "k kb ki kib", "m mb mi mib", "g gb gi gib",
                                        "t tb ti tib"};
    text = span_trim(text);
    struct span number = {text.data, 0};
    while (has_between(text, number.size, '0', '9') || has_between(text, number.size, '.', '.'))
        number.size++;
    struct span unit = span_trim(span_from(text, number.size));
    if (!span_to_number(number, mebibytes))
        return false;
    *mebibytes /= (double)MIB;
    for (size_t i = 0; i < COUNT(units); i++) {
        if (unit.size == 0 || span_list_has(span_of(units[i]), ' ', unit))
            return *mebibytes > 0;
        *mebibytes *= (double)KIB;
    }
    return false;
}
