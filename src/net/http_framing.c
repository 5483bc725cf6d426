#include "net/http_framing.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* So that neither base can overflow. */
#define MAX_DIGITS 15

/* Takes the digits off the front of *text. */
static bool take_number(struct span *text, unsigned base, uint64_t *out)
{
    size_t count = 0;
    for (*out = 0; count < text->size && count <= MAX_DIGITS; count++) {
        int byte = tolower((unsigned char)text->data[count]);
        if (!(base == 16 ? isxdigit(byte) : isdigit(byte)))
            break;
        *out = *out * base + (unsigned)(isdigit(byte) ? byte - '0' : byte - 'a' + 10);
    }
    *text = span_from(*text, count);
    return count > 0 && count <= MAX_DIGITS;
}

int http_framing_of(const struct http_head *head, struct http_framing *out, struct error *err)
{
    struct span length = http_head_get(head, "Content-Length");
    struct span coding = http_head_get(head, "Transfer-Encoding");
    struct http_framing framing = {.kind = coding.data    ? FRAMING_CHUNKED
                                           : length.data  ? FRAMING_LENGTH
                                           : head->status ? FRAMING_UNTIL_CLOSE
                                                          : FRAMING_NONE};
    if (http_head_count(head, "Content-Length") + http_head_count(head, "Transfer-Encoding") > 1 ||
        (coding.data && (head->is_1_0 || !span_is_any_case(coding, "chunked"))) ||
        (length.data && (!take_number(&length, 10, &framing.left) || length.size > 0)))
        return error_set(err, EBADMSG,
                         "the body needs one Content-Length of digits, or HTTP/1.1's "
                         "Transfer-Encoding: chunked alone");
    *out = framing;
    return 0;
}

void http_framing_write_header(const struct http_framing *framing, struct buffer *out)
{
    if (framing->kind == FRAMING_LENGTH)
        buffer_printf(out, "Content-Length: %" PRIu64 "\r\n", framing->left);
    if (framing->kind == FRAMING_CHUNKED)
        buffer_add_text(out, "Transfer-Encoding: chunked\r\n");
}

bool http_framing_is_done(const struct http_framing *framing)
{
    return framing->kind == FRAMING_NONE || framing->stage == CHUNKS_DONE ||
           (framing->kind == FRAMING_LENGTH && framing->left == 0);
}

static void pass_data(struct http_framing *framing, struct span *input, struct buffer *out)
{
    size_t size = input->size;
    if (framing->kind != FRAMING_UNTIL_CLOSE) {
        size = size < framing->left ? size : (size_t)framing->left;
        framing->left -= size;
    }
    buffer_add(out, input->data, size);
    *input = span_from(*input, size);
    if (framing->kind == FRAMING_CHUNKED && framing->left == 0)
        framing->stage = CHUNK_END;
}

static bool pass_line(struct http_framing *framing, struct span line, struct buffer *out)
{
    if (framing->stage == CHUNK_SIZE) {
        if (!take_number(&line, 16, &framing->left) ||
            (span_trim(line).size > 0 && !span_starts_with(span_trim(line), ";")))
            return false;
        framing->stage = framing->left > 0 ? CHUNK_DATA : CHUNK_TRAILERS;
        if (framing->left > 0 && !framing->unwraps)
            buffer_printf(out, "%" PRIx64 "\r\n", framing->left);
    } else if (framing->stage == CHUNK_END) {
        if (line.size > 0)
            return false;
        framing->stage = CHUNK_SIZE;
        buffer_add_text(out, framing->unwraps ? "" : "\r\n");
    } else if (line.size > 0) {
        framing->trailer_size += line.size + 2;
    } else {
        framing->stage = CHUNKS_DONE;
        buffer_add_text(out, framing->unwraps ? "" : "0\r\n\r\n");
    }
    return true;
}

int http_framing_pass(struct http_framing *framing, struct span *input, struct buffer *out,
                      struct error *err)
{
    while (input->size > 0 && !http_framing_is_done(framing)) {
        if (framing->kind != FRAMING_CHUNKED || framing->stage == CHUNK_DATA) {
            pass_data(framing, input, out);
            continue;
        }
        size_t room = HTTP_FRAMING_MAX_LINE - framing->trailer_size;
        const char *end = memchr(input->data, '\n', input->size < room ? input->size : room);
        if (!end && input->size < room)
            break;
        if (!end)
            return error_set(err, EBADMSG, "a chunk's size line or the trailers exceed %zu KiB",
                             HTTP_FRAMING_MAX_LINE / KIB);
        size_t size = (size_t)(end - input->data);
        if (size == 0 || memchr(input->data, '\r', size) != end - 1 ||
            !pass_line(framing, (struct span){input->data, size - 1}, out))
            return error_set(err, EBADMSG,
                             "a chunk is not a hexadecimal size, CRLF, that many bytes and CRLF");
        *input = span_from(*input, size + 1);
    }
    return 0;
}
