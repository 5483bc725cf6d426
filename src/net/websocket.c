#include "net/websocket.h"

#include <openssl/sha.h>
#include <stdint.h>
#include <string.h>

#include "base/base64.h"
#include "base/random.h"
#include "base/utf8.h"

enum { FINAL = 0x80, RESERVED = 0x70, OPCODE = 0x0F, CONTROL = 0x08, MASKED = 0x80 };
enum { MAX_SHORT_SIZE = 125, SIZE_IN_2_BYTES = 126, SIZE_IN_8_BYTES = 127, MASK_SIZE = 4 };

static void apply_mask(char *bytes, size_t size, const char *mask)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(bytes[i] ^ mask[i % MASK_SIZE]);
}

void websocket_add_frame(struct buffer *out, enum websocket_opcode opcode, struct span payload,
                         bool masked)
{
    size_t size_bytes = payload.size <= MAX_SHORT_SIZE ? 0 : payload.size <= UINT16_MAX ? 2 : 8;
    size_t size_code = size_bytes == 0   ? payload.size
                       : size_bytes == 2 ? SIZE_IN_2_BYTES
                                         : SIZE_IN_8_BYTES;
    buffer_add(out,
               (uint8_t[]){(uint8_t)(FINAL | opcode), (uint8_t)((masked ? MASKED : 0) | size_code)},
               2);
    while (size_bytes-- > 0)
        buffer_add(out, &(uint8_t){(uint8_t)((uint64_t)payload.size >> 8 * size_bytes)}, 1);
    char mask[MASK_SIZE];
    if (masked) {
        random_fill(mask, sizeof mask);
        buffer_add(out, mask, sizeof mask);
    }
    buffer_add_span(out, payload);
    if (masked)
        apply_mask(out->data + out->size - payload.size, payload.size, mask);
}

void websocket_add_close(struct buffer *out, enum websocket_status status, bool masked)
{
    char bytes[] = {(char)(status >> 8), (char)(status & 0xFF)};
    websocket_add_frame(out, WEBSOCKET_CLOSE, (struct span){bytes, sizeof bytes}, masked);
}

static bool is_allowed(const struct websocket_reader *reader, const uint8_t head[2])
{
    unsigned opcode = head[0] & OPCODE;
    if ((head[0] & RESERVED) || ((head[1] & MASKED) != 0) != reader->masked)
        return false;
    if (opcode & CONTROL)
        return opcode <= WEBSOCKET_PONG && (head[0] & FINAL) &&
               (head[1] & ~MASKED) <= MAX_SHORT_SIZE;
    return opcode <= WEBSOCKET_BINARY &&
           (opcode == WEBSOCKET_CONTINUATION) == (reader->fragmented != 0);
}

/* Returns as websocket_next does. */
static int next_frame(struct websocket_reader *reader, struct websocket_message *out, bool *final)
{
    size_t have = reader->inbox.size - reader->taken;
    if (have < 2)
        return 0;
    char *frame = reader->inbox.data + reader->taken;
    const uint8_t *head = (const uint8_t *)frame;
    if (!is_allowed(reader, head))
        return -WEBSOCKET_PROTOCOL_ERROR;
    uint64_t size = head[1] & ~MASKED;
    size_t size_bytes = size == SIZE_IN_2_BYTES ? 2 : size == SIZE_IN_8_BYTES ? 8 : 0;
    size_t start = 2 + size_bytes + (reader->masked ? MASK_SIZE : 0);
    if (have < start)
        return 0;
    for (size_t i = 0; i < size_bytes; i++)
        size = (i > 0 ? size << 8 : 0) | head[2 + i];
    if (!(head[0] & CONTROL) && size > WEBSOCKET_MAX_MESSAGE - reader->fragments.size)
        return -WEBSOCKET_TOO_BIG;
    if (have - start < size)
        return 0;
    if (reader->masked)
        apply_mask(frame + start, size, frame + start - MASK_SIZE);
    *out = (struct websocket_message){head[0] & OPCODE, {frame + start, size}};
    *final = head[0] & FINAL;
    reader->taken += start + size;
    return 1;
}

int websocket_next(struct websocket_reader *reader, struct websocket_message *out)
{
    if (!reader->fragmented)
        buffer_drop(&reader->fragments);
    bool final = false;
    while (!final) {
        int found = next_frame(reader, out, &final);
        if (found <= 0) {
            buffer_consume(&reader->inbox, reader->taken);
            reader->taken = 0;
            return found;
        }
        if (final && out->opcode != WEBSOCKET_CONTINUATION)
            break;
        buffer_add_span(&reader->fragments, out->payload);
        *out = (struct websocket_message){reader->fragmented ?: out->opcode,
                                          buffer_span(&reader->fragments)};
        reader->fragmented = final ? 0 : out->opcode;
    }
    return out->opcode == WEBSOCKET_TEXT && !utf8_is_valid(out->payload) ? -WEBSOCKET_BAD_TEXT : 1;
}

void websocket_reader_drop(struct websocket_reader *reader)
{
    buffer_drop(&reader->inbox);
    buffer_drop(&reader->fragments);
}

void websocket_add_accept(struct buffer *out, struct span key)
{
    AUTO(buffer_drop) struct buffer text = {0};
    unsigned char digest[SHA_DIGEST_LENGTH];
    buffer_add_span(&text, key);
    buffer_add_text(&text, "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    (void)SHA1((const unsigned char *)text.data, text.size, digest);
    base64_encode(out, (struct span){(const char *)digest, sizeof digest});
}
