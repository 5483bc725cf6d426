#include "guest/image/decompress.h"

#include <archive.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/memory.h"

struct decompressor {
    const struct format *format; /* NULL for plain bytes */
    struct blob rest;
    struct archive *filter;
    z_stream gzip;
    bool in_gzip_member;
    struct error input_error;
    char input[CHUNK_SIZE];
    char output[CHUNK_SIZE];
};

static const struct format {
    const char *name;
    struct span magic;
    int (*enable)(struct archive *);
} formats[] = {
    /* Read with zlib, since libarchive does not check gzip's CRC. */
    {.name = "gzip", .magic = {"\x1f\x8b\x08", 3}},
    {.name = "zstd", .magic = {"\x28\xb5\x2f\xfd", 4}, .enable = archive_read_support_filter_zstd},
    /* pzstd starts with a skippable frame. */
    {.name = "zstd", .magic = {"\x50\x2a\x4d\x18", 4}, .enable = archive_read_support_filter_zstd},
    {.name = "xz", .magic = {"\xfd\x37zXZ", 6}, .enable = archive_read_support_filter_xz},
    {.name = "bzip2", .magic = {"BZh", 3}, .enable = archive_read_support_filter_bzip2},
};

static const struct format *find_format(struct blob blob)
{
    char start[8] = {0};
    struct error ignored;
    (void)blob_take(&blob, start, sizeof start, &ignored);
    for (size_t i = 0; i < COUNT(formats); i++)
        if (memcmp(start, formats[i].magic.data, formats[i].magic.size) == 0)
            return &formats[i];
    return NULL;
}

bool blob_is_compressed(struct blob blob)
{
    return find_format(blob) != NULL;
}

struct decompressor *decompressor_open(struct blob blob)
{
    struct decompressor *decompressor = NEW(struct decompressor);
    decompressor->format = find_format(blob);
    decompressor->rest = blob;
    if (inflateInit2(&decompressor->gzip, 16 + MAX_WBITS) != Z_OK)
        abort();
    return decompressor;
}

void decompressor_drop(struct decompressor **decompressor)
{
    if (!*decompressor)
        return;
    (void)inflateEnd(&(*decompressor)->gzip);
    (void)archive_read_free((*decompressor)->filter);
    free(*decompressor);
    *decompressor = NULL;
}

static int damaged(const struct decompressor *self, const char *detail, struct error *err)
{
    return error_set(err, EBADMSG, "its %s data is truncated or corrupt (%s)", self->format->name,
                     detail ?: "it ends too soon");
}

static ssize_t next_from_gzip(struct decompressor *self, struct error *err)
{
    z_stream *gzip = &self->gzip;
    gzip->next_out = (Bytef *)self->output;
    gzip->avail_out = sizeof self->output;
    while (gzip->avail_out == sizeof self->output) {
        if (gzip->avail_in == 0) {
            ssize_t got = blob_take(&self->rest, self->input, sizeof self->input, err);
            if (got < 0 || (got == 0 && !self->in_gzip_member))
                return got;
            gzip->next_in = (Bytef *)self->input;
            gzip->avail_in = (uInt)got;
        }
        /* Members may follow one another, and be padded with zeros. */
        if (!self->in_gzip_member && *gzip->next_in == 0) {
            gzip->next_in++;
            gzip->avail_in--;
            continue;
        }
        int status = inflate(gzip, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return damaged(self, gzip->msg, err);
        self->in_gzip_member = status == Z_OK;
        if (status == Z_STREAM_END)
            (void)inflateReset(gzip);
    }
    return (ssize_t)(sizeof self->output - gzip->avail_out);
}

static la_ssize_t feed_filter(UNUSED struct archive *filter, void *context, const void **bytes)
{
    struct decompressor *self = context;
    *bytes = self->input;
    ssize_t got = blob_take(&self->rest, self->input, sizeof self->input, &self->input_error);
    return got < 0 ? ARCHIVE_FATAL : got;
}

static bool start_filter(struct decompressor *self)
{
    struct archive_entry *entry;
    self->filter = archive_read_new();
    if (!self->filter)
        abort();
    return self->format->enable(self->filter) == ARCHIVE_OK &&
           archive_read_support_format_raw(self->filter) == ARCHIVE_OK &&
           archive_read_open(self->filter, self, NULL, feed_filter, NULL) == ARCHIVE_OK &&
           archive_read_next_header(self->filter, &entry) == ARCHIVE_OK;
}

static ssize_t next_from_filter(struct decompressor *self, struct error *err)
{
    ssize_t got = -1;
    if (self->filter || start_filter(self))
        got = archive_read_data(self->filter, self->output, sizeof self->output);
    if (got >= 0)
        return got;
    *err = self->input_error;
    return err->code ? error_result(err) : damaged(self, archive_error_string(self->filter), err);
}

int decompressor_next(struct decompressor *self, struct span *out, struct error *err)
{
    ssize_t got = !self->format          ? blob_take(&self->rest, self->output, CHUNK_SIZE, err)
                  : self->format->enable ? next_from_filter(self, err)
                                         : next_from_gzip(self, err);
    if (got < 0)
        return error_result(err);
    *out = (struct span){self->output, (size_t)got};
    return 0;
}
