#include "api/e2b/wire.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/percent.h"

#define FRAME_HEAD_SIZE 5

int connect_frame_next(struct span *rest, struct span *message, struct error *err)
{
    uint32_t size = 0;
    if (rest->size < FRAME_HEAD_SIZE)
        return 0;
    memcpy(&size, rest->data + 1, sizeof size);
    size = ntohl(size);
    if (rest->data[0] == CONNECT_COMPRESSED)
        return error_set(err, ENOTSUP, "compressed frames are not supported; send them plain");
    if (rest->data[0] != CONNECT_MESSAGE)
        return error_set(err, EBADMSG, "a frame must begin with a zero byte and its length");
    if (size > CONNECT_MAX_MESSAGE)
        return error_set(err, E2BIG, "a frame is over %zu MiB; send smaller ones",
                         CONNECT_MAX_MESSAGE / MIB);
    if (rest->size - FRAME_HEAD_SIZE < size)
        return 0;
    *message = (struct span){rest->data + FRAME_HEAD_SIZE, size};
    *rest = span_from(*rest, FRAME_HEAD_SIZE + (size_t)size);
    return 1;
}

void connect_frame_add(struct buffer *out, enum connect_flag flag, struct span message)
{
    uint32_t size = htonl((uint32_t)message.size);
    buffer_add(out, &(uint8_t){flag}, 1);
    buffer_add(out, &size, sizeof size);
    buffer_add_span(out, message);
}

bool e2b_read_basic_user(struct span header, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer decoded = {0};
    struct span scheme;
    struct span name = {0};
    if (!span_split(&header, ' ', &scheme) || !span_is_any_case(scheme, "Basic"))
        return true;
    if (!base64_decode(&decoded, span_trim(header)))
        return false;
    struct span pair = buffer_span(&decoded);
    if (span_has_nul(pair) || !span_contains(pair, ":") || !span_split(&pair, ':', &name))
        return false;
    buffer_add_span(out, name);
    return true;
}

/* The SDKs encode each side, and then make a form of the results. */
static bool decode_twice(struct span text, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer once = {0};
    AUTO(buffer_drop) struct buffer spaced = {0};
    size_t start = out->size;
    for (size_t i = 0; i < text.size; i++)
        buffer_add(&spaced, text.data[i] == '+' ? " " : &text.data[i], 1);
    return percent_decode(&once, buffer_span(&spaced)) && percent_decode(out, buffer_span(&once)) &&
           !span_has_nul(span_from(buffer_span(out), start));
}

bool e2b_read_metadata_filter(struct span argument, struct buffer *out)
{
    for (struct span pair, key = {0}; span_split(&argument, '&', &pair);) {
        if (!span_contains(pair, "=") || !span_split(&pair, '=', &key) || !decode_twice(key, out))
            return false;
        buffer_add_text(out, "=");
        if (!decode_twice(pair, out))
            return false;
        buffer_add_entry(out, "");
    }
    return true;
}

bool e2b_read_time(struct span text, uint64_t *us)
{
    AUTO(string_drop) char *copy = span_copy(text);
    struct tm clock = {0};
    struct tm zone = {0};
    const char *rest = span_has_nul(text) ? NULL : strptime(copy, "%Y-%m-%dT%H:%M:%S", &clock);
    if (!rest)
        return false;
    int64_t fraction_us = 0;
    if (*rest == '.')
        for (int64_t worth = 100000; isdigit((unsigned char)*++rest); worth /= 10)
            fraction_us += (*rest - '0') * worth;
    rest = strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return false;
    int64_t seconds = timegm(&clock) - zone.tm_gmtoff;
    *us = seconds < 0 ? 0 : (uint64_t)(seconds * 1000000 + fraction_us);
    return true;
}

void e2b_write_signature(struct buffer *out, const struct signed_terms *terms, const char *token)
{
    AUTO(buffer_drop) struct buffer text = {0};
    unsigned char digest[SHA256_DIGEST_LENGTH];
    buffer_add_span(&text, terms->path);
    buffer_printf(&text, ":%s:", terms->operation);
    buffer_add_span(&text, terms->user);
    buffer_printf(&text, ":%s%s", token, terms->expiry.size > 0 ? ":" : "");
    buffer_add_span(&text, terms->expiry);
    if (!SHA256((const unsigned char *)text.data, text.size, digest))
        abort();
    buffer_add_text(out, "v1_");
    base64_encode(out, (struct span){(const char *)digest, sizeof digest});
    buffer_truncate(out, out->size - strlen("="));
}

void e2b_write_line(struct buffer *out, struct span json)
{
    static const struct {
        const char *character;
        const char *escape;
    } breaks[] = {
        {"\xC2\x85", "\\u0085"}, {"\xE2\x80\xA8", "\\u2028"}, {"\xE2\x80\xA9", "\\u2029"}};
    size_t copied = 0;
    for (size_t at = 0; at < json.size; at++)
        for (size_t i = 0; (unsigned char)json.data[at] >= 0xC2 && i < COUNT(breaks); i++)
            if (span_starts_with(span_from(json, at), breaks[i].character)) {
                buffer_add(out, json.data + copied, at - copied);
                buffer_add_text(out, breaks[i].escape);
                copied = at + strlen(breaks[i].character);
            }
    buffer_add_span(out, span_from(json, copied));
    buffer_add_text(out, "\n");
}
