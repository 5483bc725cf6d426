#include "base/json.h"
#include "fuzz.h"
#include "guest/files/tar.h"

#include <jansson.h>
#include <sanitizer/common_interface_defs.h>
#include <stdlib.h>
#include <string.h>

void disprove(const char *claim, const char *file, int line)
{
    AUTO(string_drop) char *text = string_format("%s:%d: disproved: %s", file, line, claim);
    __sanitizer_report_error_summary(text);
    abort();
}

void prove_json(struct span text)
{
    struct span value;
    struct json_fault fault = {0};
    /* A reply wraps its users' values, which may be at the limit already. */
    if (!json_check(text, &value, &fault) && !strstr(fault.reason, "nest"))
        disprove(string_format("%s at byte %zu of %.*s", fault.reason, fault.offset, (int)text.size,
                               text.data),
                 __FILE__, __LINE__);
    json_error_t error;
    json_t *theirs = json_loadb(text.data, text.size,
                                JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    /* It refuses three things that RFC 8259 allows. */
    PROVE(theirs || json_error_code(&error) == json_error_numeric_overflow ||
          json_error_code(&error) == json_error_null_byte_in_key ||
          strstr(error.text, "invalid Unicode"));
    json_decref(theirs);
}

void prove_same(const struct buffer *left, const struct buffer *right)
{
    if (!span_equals(buffer_span(left), buffer_span(right)))
        disprove(string_format("these differ:\n%s\n%s", buffer_text(left), buffer_text(right)),
                 __FILE__, __LINE__);
}

struct span take_part(struct span *rest)
{
    static const char mark[] = "\n~\n";
    const char *end = memmem(rest->data, rest->size, mark, strlen(mark));
    struct span part = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = span_from(*rest, part.size + (end ? strlen(mark) : 0));
    return part;
}

struct cutter cutter_for(struct span stream)
{
    return (struct cutter){span_hash(stream) | 1};
}

bool cutter_next(struct cutter *cutter, struct span *rest, struct span *piece)
{
    *piece = *rest;
    if (cutter->state) {
        cutter->state = cutter->state * 6364136223846793005U + 2;
        size_t size = 1 + (cutter->state >> 32) % (cutter->state >> 63 ? 3 : 64);
        piece->size = size < rest->size ? size : rest->size;
    }
    *rest = span_from(*rest, piece->size);
    return piece->size > 0;
}

bool prove_cuts_harmless(struct span stream, bool (*read)(struct span stream, struct cutter cutter,
                                                          struct buffer *found))
{
    AUTO(buffer_drop) struct buffer whole = {0};
    AUTO(buffer_drop) struct buffer cut = {0};
    bool accepted = read(stream, (struct cutter){0}, &whole);
    PROVE(read(stream, cutter_for(stream), &cut) == accepted);
    if (accepted)
        prove_same(&whole, &cut);
    return accepted;
}

void mend_tar_checksums(struct buffer *archive)
{
    for (size_t at = 0; at + TAR_BLOCK <= archive->size; at += TAR_BLOCK) {
        struct tar_header *header = (struct tar_header *)(archive->data + at);
        if (memcmp(header->magic, "ustar", strlen("ustar")) != 0)
            continue;
        memset(header->checksum, ' ', sizeof header->checksum);
        unsigned sum = 0;
        for (size_t i = 0; i < TAR_BLOCK; i++)
            sum += (unsigned char)archive->data[at + i];
        (void)snprintf(header->checksum, sizeof header->checksum, "%06o", sum);
    }
}
