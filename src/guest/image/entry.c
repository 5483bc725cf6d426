#include "guest/image/entry.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/image/tree.h"

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARK ".wh..wh..opq"
#define AUFS_PREFIX ".wh..wh."
#define LAST_ID 65535
#define NOBODY 65534

void entry_writer_drop(struct entry_writer *writer)
{
    if (writer->folder >= 0)
        (void)futimens(writer->folder, writer->folder_times);
    fd_drop(&writer->folder);
    buffer_drop(&writer->folder_path);
}

static int enter_folder(struct entry_writer *writer, struct span path, struct error *err)
{
    if (writer->folder >= 0 && span_equals(path, buffer_span(&writer->folder_path)))
        return 0;
    entry_writer_drop(writer);
    AUTO(fd_drop) int folder = tree_make_folder(writer->root, path, writer->budget, err);
    struct stat status;
    if (folder < 0)
        return error_result(err);
    if (fstat(folder, &status) < 0)
        return error_errno(err, "examine its folder");
    writer->folder = fd_take(&folder);
    writer->folder_times[0] = status.st_atim;
    writer->folder_times[1] = status.st_mtim;
    buffer_add_span(&writer->folder_path, path);
    return 0;
}

static const char *last_part(const struct buffer *path)
{
    const char *slash = strrchr(buffer_text(path), '/');
    return slash ? slash + 1 : buffer_text(path);
}

static unsigned narrow_id(la_int64_t id)
{
    return id >= 0 && id <= LAST_ID ? (unsigned)id : NOBODY;
}

/* The name was just made as the entry's type, so only a symbolic link's could be followed. */
static int set_attributes(int folder, const char *name, struct archive_entry *entry,
                          struct error *err)
{
    /* EINVAL is an id that this namespace lacks, which leaves the file root's. */
    if (fchownat(folder, name, narrow_id(archive_entry_uid(entry)),
                 narrow_id(archive_entry_gid(entry)), AT_SYMLINK_NOFOLLOW) < 0 &&
        errno != EINVAL)
        return error_errno(err, "set its owner");
    /* After the owner, whose change clears the set-id bits. */
    if (archive_entry_filetype(entry) != AE_IFLNK &&
        fchmodat(folder, name, archive_entry_perm(entry) & 07777, 0) < 0)
        return error_errno(err, "set its mode");
    struct timespec time = {archive_entry_mtime(entry), archive_entry_mtime_nsec(entry)};
    if (utimensat(folder, name, (struct timespec[]){time, time}, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "set its time");
    return 0;
}

static int make_file(int folder, const char *name, struct archive *tar, la_int64_t size,
                     struct error *err)
{
    AUTO(fd_drop) int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "create it");
    la_int64_t end = 0;
    for (;;) {
        const void *bytes;
        size_t count;
        la_int64_t offset;
        int status = archive_read_data_block(tar, &bytes, &count, &offset);
        if (status == ARCHIVE_EOF)
            break;
        if (status != ARCHIVE_OK)
            return tar_damaged(tar, err);
        if (offset < 0 || offset > size || count > (uint64_t)(size - offset))
            return error_set(err, EBADMSG, "it is corrupt: it has data beyond its size");
        if ((offset != end && lseek(fd, offset, SEEK_SET) < 0) ||
            fd_write_all(fd, bytes, count) < 0)
            return error_errno(err, "write it");
        end = offset + (la_int64_t)count;
    }
    return end < size && ftruncate(fd, size) < 0 ? error_errno(err, "write it") : 0;
}

static int make_hard_link(struct entry_writer *writer, const char *name, const char *target,
                          struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    if (path_append(&path, span_of(target), err) < 0)
        return error_context(err, "a hard link to %.120s", target);
    AUTO(fd_drop) int folder = tree_find_folder(writer->root, path_folder(buffer_span(&path)), err);
    struct stat wanted;
    struct stat present;
    if (folder < 0 || fstatat(folder, last_part(&path), &wanted, AT_SYMLINK_NOFOLLOW) < 0 ||
        is_whiteout(&wanted) || S_ISDIR(wanted.st_mode))
        return error_set(err, ENOENT, "it is a hard link to %.120s, which is no file of its layer",
                         target);
    /* tar writes a file that it was given twice as a link to itself. */
    if (fstatat(writer->folder, name, &present, AT_SYMLINK_NOFOLLOW) == 0 &&
        present.st_ino == wanted.st_ino)
        return 0;
    if (entry_remove(writer->folder, name, err) < 0)
        return error_result(err);
    if (linkat(folder, last_part(&path), writer->folder, name, 0) < 0)
        return error_errno(err, "link it to %.120s", target);
    return 0;
}

static int make_whiteout(int folder, const char *mark, struct error *err)
{
    if (strcmp(mark, OPAQUE_MARK) == 0)
        return folder_make_opaque(folder, err);
    const char *name = mark + strlen(WHITEOUT_PREFIX);
    if (!name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return error_set(err, EINVAL, "it is a whiteout that names no file");
    return entry_white_out(folder, name, err);
}

static int make_node(int folder, const char *name, struct archive *tar, struct archive_entry *entry,
                     struct error *err)
{
    mode_t type = archive_entry_filetype(entry);
    if (type == AE_IFDIR) {
        AUTO(fd_drop) int made = folder_claim(folder, name, err);
        return made < 0 ? error_result(err) : 0;
    }
    if (entry_remove(folder, name, err) < 0)
        return error_result(err);
    if (type == AE_IFLNK)
        return symlinkat(archive_entry_symlink(entry) ?: "", folder, name) < 0
                   ? error_errno(err, "make the symbolic link")
                   : 0;
    if (type == AE_IFIFO)
        return mkfifoat(folder, name, 0600) < 0 ? error_errno(err, "make the pipe") : 0;
    return make_file(folder, name, tar, archive_entry_size(entry), err);
}

static bool is_left_out(const struct buffer *path, struct archive_entry *entry)
{
    /* The layer's own folder stays root's and open, or the store could not move it. */
    if (path->size == 0)
        return true;
    if (span_starts_with(buffer_span(path), AUFS_PREFIX))
        return !span_is(buffer_span(path), OPAQUE_MARK);
    mode_t type = archive_entry_filetype(entry);
    return (type == AE_IFCHR || type == AE_IFBLK || type == AE_IFSOCK) &&
           !span_starts_with(span_of(last_part(path)), WHITEOUT_PREFIX);
}

int entry_write(struct entry_writer *writer, struct archive *tar, struct archive_entry *entry,
                struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    if (budget_spend_entry(writer->budget, err) < 0 ||
        path_append(&path, span_of(archive_entry_pathname(entry)), err) < 0)
        return error_result(err);
    if (is_left_out(&path, entry))
        return 0;
    if (budget_spend_disk(writer->budget, (uint64_t)archive_entry_size(entry), err) < 0 ||
        enter_folder(writer, path_folder(buffer_span(&path)), err) < 0)
        return error_result(err);

    const char *name = last_part(&path);
    if (span_starts_with(span_of(name), WHITEOUT_PREFIX))
        return make_whiteout(writer->folder, name, err);
    if (archive_entry_hardlink(entry))
        return make_hard_link(writer, name, archive_entry_hardlink(entry), err);
    if (make_node(writer->folder, name, tar, entry, err) < 0)
        return error_result(err);
    return set_attributes(writer->folder, name, entry, err);
}
