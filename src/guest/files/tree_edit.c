#include "guest/files/tree_edit.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/random.h"
#include "guest/file_protocol.h"
#include "guest/files/replacement.h"
#include "guest/files/tree.h"

static int remove_entry(UNUSED void *context, const struct tree_entry *entry, struct error *err)
{
    if (unlinkat(entry->folder, entry->name, S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0) <
            0 &&
        errno != ENOENT)
        return error_errno(err, "%.300s", entry->path);
    return 0;
}

int tree_remove(const char *path, bool recursive, struct error *err)
{
    struct tree_entry top = {.folder = AT_FDCWD, .name = path, .path = path};
    struct tree_visitor visitor = {.after = remove_entry, .depth = FILE_MAX_DEPTH, .whole = true};
    if (lstat(path, &top.status) < 0)
        return error_errno(err, "%.300s", path);
    if (recursive && S_ISDIR(top.status.st_mode) && tree_walk(path, &visitor, err) < 0)
        return error_result(err);
    return remove_entry(NULL, &top, err);
}

struct copier {
    struct buffer path; /* of the copy at hand */
    size_t top_size;
    struct sync_batch batch;
};

static const char *path_of_copy(struct copier *copier, const struct tree_entry *entry)
{
    buffer_truncate(&copier->path, copier->top_size);
    if (*entry->relative)
        buffer_printf(&copier->path, "/%s", entry->relative);
    return copier->path.data;
}

/* These two set errno. */
static int copy_file(const struct tree_entry *entry, const char *path)
{
    AUTO(fd_drop)
    int from = openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO(fd_drop)
    int to = from < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent = to < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(to, from, NULL, 64 * MIB);
    return (int)sent;
}

static int copy_symlink(const struct tree_entry *entry, const char *path)
{
    char target[PATH_MAX] = "";
    return readlinkat(entry->folder, entry->name, target, sizeof target - 1) < 0
               ? -1
               : symlink(target, path);
}

static int begin_copy(void *copier, const struct tree_entry *entry, struct error *err)
{
    const char *path = path_of_copy(copier, entry);
    mode_t mode = entry->status.st_mode;
    int result = S_ISDIR(mode)   ? mkdir(path, 0700)
                 : S_ISREG(mode) ? copy_file(entry, path)
                 : S_ISLNK(mode) ? copy_symlink(entry, path)
                                 : mknod(path, mode, entry->status.st_rdev);
    return result < 0 ? error_errno(err, "copy %.200s", entry->path) : 0;
}

static int finish_copy(void *context, const struct tree_entry *entry, struct error *err)
{
    struct copier *copier = context;
    const char *path = path_of_copy(copier, entry);
    const struct stat *status = &entry->status;
    AUTO(fd_drop)
    int copy = S_ISDIR(status->st_mode) || S_ISREG(status->st_mode)
                   ? open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                   : -1;
    /* Only root can keep another's ownership. */
    bool owned = lchown(path, status->st_uid, status->st_gid) == 0;
    if ((!S_ISLNK(status->st_mode) && chmod(path, status->st_mode & (owned ? 07777 : 01777)) < 0) ||
        utimensat(AT_FDCWD, path, (struct timespec[]){status->st_atim, status->st_mtim},
                  AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "copy %.200s", entry->path);
    return copy < 0 ? 0 : sync_batch_add(&copier->batch, copy, err);
}

static int copy_aside(struct copier *copier, const char *source, struct error *err)
{
    struct tree_entry top = {.folder = AT_FDCWD, .name = source, .path = source, .relative = ""};
    struct tree_visitor visitor = {.before = begin_copy,
                                   .after = finish_copy,
                                   .context = copier,
                                   .depth = FILE_MAX_DEPTH,
                                   .whole = true};
    if (lstat(source, &top.status) < 0)
        return error_errno(err, "%.200s", source);
    if (begin_copy(copier, &top, err) < 0 ||
        (S_ISDIR(top.status.st_mode) && tree_walk(source, &visitor, err) < 0) ||
        finish_copy(copier, &top, err) < 0)
        return error_result(err);
    return sync_batch_finish(&copier->batch, err);
}

int tree_copy(const char *source, const char *destination, struct error *err)
{
    struct copier copier = {0};
    struct span name;
    struct error ignored;
    buffer_add_span(&copier.path, path_parent(span_of(destination), &name));
    buffer_add_text(&copier.path, ASIDE_NEW_PREFIX);
    random_add_hex(&copier.path, 16);
    copier.top_size = copier.path.size;
    int result = copy_aside(&copier, source, err);
    buffer_truncate(&copier.path, copier.top_size);
    if (result == 0 && rename(copier.path.data, destination) < 0)
        result = error_errno(err, "put the copy in place");
    if (result < 0)
        (void)tree_remove(copier.path.data, true, &ignored);
    sync_batch_drop(&copier.batch);
    buffer_drop(&copier.path);
    return result;
}
