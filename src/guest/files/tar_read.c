#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "guest/files/tar.h"

#define MAX_EXTENSION_SIZE (256 * KIB)

enum { PAX_LOCAL = 'x', PAX_GLOBAL = 'g' };

/* What extension headers have said about the next entry. */
struct overrides {
    bool has_size;
    uint64_t size;
    bool has_time;
    int64_t modified_s;
};

_Static_assert(sizeof(struct tar_header) == TAR_BLOCK, "a header is one block");

unsigned tar_checksum(const struct tar_header *header)
{
    struct tar_header blank = *header;
    memset(blank.checksum, ' ', sizeof blank.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof blank; i++)
        sum += ((const unsigned char *)&blank)[i];
    return sum;
}

static int malformed(struct error *err, const char *why)
{
    return error_set(err, EBADMSG, "not a usable tar archive: %s", why);
}

static bool read_number(const char *field, size_t size, uint64_t *out)
{
    bool binary = (unsigned char)field[0] == 0x80;
    size_t at = binary;
    while (!binary && at < size && field[at] == ' ')
        at++;
    for (*out = 0; at < size && (binary || (field[at] >= '0' && field[at] <= '7')); at++) {
        if (*out >> 54)
            return false;
        *out = binary ? *out << 8 | (unsigned char)field[at] : *out << 3 | (field[at] & 7U);
    }
    return at == size || field[at] == ' ' || field[at] == '\0';
}

/* Returns how many it read, which is fewer only at the source's end. */
static ssize_t fill(struct tar_reader *reader, void *bytes, size_t size, struct error *err)
{
    size_t have = 0;
    for (ssize_t got = 1; have < size && got > 0; have += (size_t)got)
        if ((got = reader->source.read(reader->source.context, (char *)bytes + have, size - have,
                                       err)) < 0)
            return got;
    return (ssize_t)have;
}

ssize_t tar_read(struct tar_reader *reader, void *bytes, size_t size, struct error *err)
{
    size = size < reader->unread ? size : (size_t)reader->unread;
    ssize_t got = fill(reader, bytes, size, err);
    if (got >= 0 && (size_t)got < size)
        return malformed(err, "it ends in the middle of a file");
    reader->unread -= got > 0 ? (uint64_t)got : 0;
    return got;
}

static int skip_contents(struct tar_reader *reader, struct error *err)
{
    char skipped[8 * TAR_BLOCK];
    reader->unread += reader->padding;
    reader->padding = 0;
    while (reader->unread > 0)
        if (tar_read(reader, skipped, sizeof skipped, err) < 0)
            return error_result(err);
    return 0;
}

static int skip_to_end(struct tar_reader *reader, struct error *err)
{
    char skipped[8 * TAR_BLOCK];
    ssize_t got = 0;
    while ((got = fill(reader, skipped, sizeof skipped, err)) == sizeof skipped)
        continue;
    return got < 0 ? error_result(err) : 0;
}

/* Returns 1, or 0 at the mark that ends the archive. */
static int read_header(struct tar_reader *reader, struct tar_header *header, struct error *err)
{
    *header = (struct tar_header){0};
    ssize_t got = skip_contents(reader, err) ?: fill(reader, header, sizeof *header, err);
    if (got < 0)
        return error_result(err);
    if (got == TAR_BLOCK && memcmp(header, &(struct tar_header){0}, sizeof *header) == 0)
        return skip_to_end(reader, err);
    uint64_t checksum = 0;
    if (got == TAR_BLOCK && read_number(header->checksum, sizeof header->checksum, &checksum) &&
        checksum == tar_checksum(header) &&
        read_number(header->size, sizeof header->size, &reader->unread)) {
        reader->padding = tar_padding(reader->unread);
        return 1;
    }
    if (memcmp(header->name, "\x1f\x8b", 2) == 0 || memcmp(header->name, "\x28\xb5\x2f", 3) == 0 ||
        memcmp(header->name, "PK\3\4", 4) == 0)
        return malformed(err, "it is compressed; send a plain tar");
    return malformed(err, got < TAR_BLOCK ? "it ends early" : "a header is damaged");
}

static void set_text(struct buffer *out, struct span text)
{
    buffer_truncate(out, 0);
    buffer_add(out, text.data, strnlen(text.data, text.size));
}

/* Records read "LENGTH key=value\n", and the length counts itself. */
static int read_pax(struct tar_reader *reader, struct span rest, struct overrides *overrides,
                    struct error *err)
{
    while (rest.size > 0) {
        char *end = NULL;
        unsigned long long size = strtoull(rest.data, &end, 10);
        size_t start = (size_t)(end - rest.data) + 1;
        if (*end != ' ' || size > rest.size || size <= start || rest.data[size - 1] != '\n')
            return malformed(err, "an extended header is damaged");
        struct span value = {rest.data + start, size - start - 1};
        struct span key = span_of("");
        (void)span_split(&value, '=', &key);
        rest = span_from(rest, size);
        if (span_is(key, "path")) {
            set_text(&reader->name, value);
        } else if (span_is(key, "linkpath")) {
            set_text(&reader->target, value);
        } else if (span_is(key, "size")) {
            overrides->has_size = true;
            overrides->size = strtoull(value.data, NULL, 10);
        } else if (span_is(key, "mtime")) {
            overrides->has_time = true;
            overrides->modified_s = strtoll(value.data, NULL, 10);
        } else if (span_starts_with(key, "GNU.sparse.")) {
            return malformed(err, "it holds a sparse file; make it without --sparse");
        }
    }
    return overrides->size >> 62 ? malformed(err, "a file's size is absurd") : 0;
}

static int read_extension(struct tar_reader *reader, char type, struct overrides *overrides,
                          struct error *err)
{
    if (reader->unread > MAX_EXTENSION_SIZE)
        return malformed(err, "an extended header is too large");
    AUTO(buffer_drop) struct buffer text = {0};
    size_t size = (size_t)reader->unread;
    if (tar_read(reader, buffer_reserve(&text, size), size, err) < 0)
        return error_result(err);
    buffer_commit(&text, size);
    if (type == TAR_LONG_NAME || type == TAR_LONG_TARGET)
        set_text(type == TAR_LONG_NAME ? &reader->name : &reader->target, buffer_span(&text));
    return type == PAX_LOCAL ? read_pax(reader, buffer_span(&text), overrides, err) : 0;
}

static int read_type(struct tar_reader *reader, char type, struct error *err)
{
    if (type == '\0' || type == TAR_FILE || type == '7')
        reader->type =
            span_ends_with_any_case(buffer_span(&reader->name), "/") ? TAR_FOLDER : TAR_FILE;
    else if (type == TAR_HARD_LINK || type == TAR_SYMLINK || type == TAR_FOLDER)
        reader->type = (enum tar_type)type;
    else if (type == '3' || type == '4' || type == TAR_SPECIAL)
        reader->type = TAR_SPECIAL;
    else
        return malformed(err, "it holds a sparse file or an unknown kind of entry");
    return 0;
}

static int read_entry(struct tar_reader *reader, const struct tar_header *header,
                      const struct overrides *overrides, struct error *err)
{
    if (reader->name.size == 0) {
        if (strncmp(header->magic, "ustar", sizeof header->magic) == 0 && *header->prefix)
            buffer_printf(&reader->name, "%.*s/", (int)sizeof header->prefix, header->prefix);
        buffer_printf(&reader->name, "%.*s", (int)sizeof header->name, header->name);
    }
    if (reader->target.size == 0)
        set_text(&reader->target, (struct span){header->target, sizeof header->target});
    if (reader->name.size >= PATH_MAX || reader->target.size >= PATH_MAX)
        return malformed(err, "a name is too long");
    uint64_t number = 0;
    reader->mode = read_number(header->mode, sizeof header->mode, &number) ? number & 07777 : 0644;
    if (!read_number(header->modified, sizeof header->modified, &number))
        number = 0;
    reader->modified_s = overrides->has_time ? overrides->modified_s : (int64_t)number;
    if (read_type(reader, header->type, err) < 0)
        return error_result(err);
    if (overrides->has_size)
        reader->unread = overrides->size;
    if (reader->type != TAR_FILE)
        reader->unread = 0;
    reader->padding = tar_padding(reader->unread);
    return 1;
}

int tar_next(struct tar_reader *reader, struct error *err)
{
    struct overrides overrides = {0};
    buffer_truncate(&reader->name, 0);
    buffer_truncate(&reader->target, 0);
    for (;;) {
        struct tar_header header;
        int found = read_header(reader, &header, err);
        if (found <= 0)
            return found;
        if (header.type != TAR_LONG_NAME && header.type != TAR_LONG_TARGET &&
            header.type != PAX_LOCAL && header.type != PAX_GLOBAL)
            return read_entry(reader, &header, &overrides, err);
        if (read_extension(reader, header.type, &overrides, err) < 0)
            return error_result(err);
    }
}

void tar_reader_drop(struct tar_reader *reader)
{
    buffer_drop(&reader->name);
    buffer_drop(&reader->target);
}
