#include "guest/image/layer.h"

#include <stdio.h>

#include "base/fd.h"
#include "guest/image/decompress.h"
#include "guest/image/entry.h"
#include "guest/image/tree.h"

#define UNFINISHED "unfinished"

struct feed {
    struct decompressor *decompressor;
    EVP_MD_CTX *hash;
    struct budget *budget;
    struct error error; /* the real cause of what libarchive will call a short archive */
};

static void feed_drop(struct feed *feed)
{
    decompressor_drop(&feed->decompressor);
    hash_drop(&feed->hash);
}

static la_ssize_t feed_next(UNUSED struct archive *tar, void *context, const void **bytes)
{
    struct feed *feed = context;
    struct span next;
    if (feed->error.code || decompressor_next(feed->decompressor, &next, &feed->error) < 0 ||
        budget_spend_tar(feed->budget, next.size, &feed->error) < 0)
        return ARCHIVE_FATAL;
    hash_add(feed->hash, next.data, next.size);
    *bytes = next.data;
    return (la_ssize_t)next.size;
}

static int write_entries(int root, struct feed *feed, struct error *err)
{
    AUTO(tar_drop) struct archive *tar = tar_new();
    if (archive_read_open(tar, feed, NULL, feed_next, NULL) != ARCHIVE_OK)
        return tar_damaged(tar, err);
    AUTO(entry_writer_drop)
    struct entry_writer writer = {.root = root, .budget = feed->budget, .folder = -1};
    struct archive_entry *entry;
    int status;
    while ((status = tar_next(tar, &entry, err)) > 0)
        if (entry_write(&writer, tar, entry, err) < 0)
            return error_context(err, "%.120s", archive_entry_pathname(entry));
    return status;
}

static int fill(int draft, struct feed *feed, const struct digest *digest, struct error *err)
{
    AUTO(fd_drop) int root = folder_claim(draft, UNFINISHED, err);
    if (root < 0)
        return error_result(err);
    int status = write_entries(root, feed, err);
    /* The digest also covers whatever follows the last entry. */
    for (const void *bytes; status == 0 && feed_next(NULL, feed, &bytes) > 0;)
        continue;
    if (feed->error.code)
        *err = feed->error;
    if (status < 0 || feed->error.code)
        return error_result(err);
    struct digest found = hash_finish(feed->hash);
    if (digest_check(&found, digest, err) < 0)
        return error_context(err, "once uncompressed");
    /* The server, another user, can move only a folder that it may write. */
    if (fchmod(root, 0777) < 0 || renameat(draft, UNFINISHED, draft, digest->hex) < 0)
        return error_errno(err, "name its folder");
    return 0;
}

int layer_unpack(int draft, struct blob blob, const struct digest *digest, struct budget *budget,
                 struct error *err)
{
    AUTO(feed_drop)
    struct feed feed = {
        .decompressor = decompressor_open(blob), .hash = hash_start(), .budget = budget};
    if (fill(draft, &feed, digest, err) == 0)
        return 0;
    struct error ignored;
    (void)entry_remove(draft, UNFINISHED, &ignored);
    return error_result(err);
}
