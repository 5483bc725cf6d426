#include "guest/image/tar.h"

#include <stdlib.h>
#include <string.h>

struct archive *tar_new(void)
{
    struct archive *tar = archive_read_new();
    if (!tar || archive_read_support_format_tar(tar) != ARCHIVE_OK ||
        archive_read_support_format_empty(tar) != ARCHIVE_OK)
        abort();
    return tar;
}

void tar_drop(struct archive **tar)
{
    (void)archive_read_free(*tar);
    *tar = NULL;
}

int tar_damaged(struct archive *tar, struct error *err)
{
    return error_set(err, EBADMSG, "it is truncated, corrupt or not a tar archive (%s)",
                     archive_error_string(tar) ?: "it ends too soon");
}

int tar_next(struct archive *tar, struct archive_entry **entry, struct error *err)
{
    /*
     * In the C locale a name that is not ASCII draws a warning and keeps its bytes. In a UTF-8
     * locale libarchive would normalise it.
     */
    int status = archive_read_next_header(tar, entry);
    if (status == ARCHIVE_EOF)
        return 0;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
        return tar_damaged(tar, err);
    if (!archive_entry_pathname(*entry))
        return error_set(err, EBADMSG, "an entry has no name that can be read");
    return 1;
}

size_t path_depth(struct span path)
{
    size_t depth = 0;
    for (struct span part; span_split(&path, '/', &part);)
        depth++;
    return depth;
}

struct span path_folder(struct span path)
{
    const char *slash = path.size > 0 ? memrchr(path.data, '/', path.size) : NULL;
    return (struct span){path.data, slash ? (size_t)(slash - path.data) : 0};
}

int path_append(struct buffer *folder, struct span path, struct error *err)
{
    for (struct span part; span_split(&path, '/', &part);) {
        if (span_is(part, "..")) {
            if (folder->size == 0)
                return error_set(err, EINVAL, "it climbs out of the image's root");
            buffer_truncate(folder, path_folder(buffer_span(folder)).size);
        } else if (part.size > 0 && !span_is(part, ".")) {
            buffer_add_text(folder, folder->size > 0 ? "/" : "");
            buffer_add_span(folder, part);
        }
    }
    if (folder->size > MAX_PATH_SIZE || path_depth(buffer_span(folder)) > MAX_PATH_DEPTH)
        return error_set(err, ENAMETOOLONG,
                         "its path is over the limit of %d bytes or %d levels of folders",
                         MAX_PATH_SIZE, MAX_PATH_DEPTH);
    return 0;
}
