#include "guest/files/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

struct walk {
    const struct tree_visitor *visitor;
    struct buffer path;
    size_t top_size;
};

static int walk_folder(struct walk *walk, int folder, unsigned depth, struct error *err);

static int descend(struct walk *walk, int folder, const char *name, unsigned depth,
                   struct error *err)
{
    bool whole = walk->visitor->whole;
    if (depth >= walk->visitor->depth || walk->path.size + NAME_MAX + 2 > PATH_MAX)
        return whole
                   ? error_set(err, ENAMETOOLONG, "%.200s... is nested too deeply", walk->path.data)
                   : 0;
    AUTO(fd_drop) int inner = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0)
        return errno == ENOENT || (errno == EACCES && !whole)
                   ? 0
                   : error_errno(err, "%.300s", walk->path.data);
    buffer_add_text(&walk->path, "/");
    return walk_folder(walk, inner, depth + 1, err);
}

static int visit(struct walk *walk, int folder, const char *name, unsigned depth, struct error *err)
{
    const struct tree_visitor *visitor = walk->visitor;
    buffer_add_text(&walk->path, name);
    size_t size = walk->path.size;
    struct tree_entry entry = {.folder = folder,
                               .name = name,
                               .path = walk->path.data,
                               .relative = walk->path.data + walk->top_size};
    if (fstatat(folder, name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "%.300s", entry.path);
    int result = visitor->before ? visitor->before(visitor->context, &entry, err) : 0;
    if (result == 0 && S_ISDIR(entry.status.st_mode))
        result = descend(walk, folder, name, depth, err);
    buffer_truncate(&walk->path, size);
    if (result >= 0 && visitor->after)
        result = visitor->after(visitor->context, &entry, err);
    return result < 0 ? result : 0;
}

static int is_own_entry(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_name(const struct dirent **left, const struct dirent **right)
{
    return strcmp((*left)->d_name, (*right)->d_name);
}

static int walk_folder(struct walk *walk, int folder, unsigned depth, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_own_entry, by_name);
    if (count < 0)
        return depth > 1 && (errno == ENOENT || (errno == EACCES && !walk->visitor->whole))
                   ? 0
                   : error_errno(err, "%.300s", walk->path.data);
    size_t size = walk->path.size;
    int result = 0;
    for (int i = 0; i < count; i++) {
        if (result == 0)
            result = visit(walk, folder, entries[i]->d_name, depth, err);
        buffer_truncate(&walk->path, size);
        free(entries[i]);
    }
    free(entries);
    return result;
}

int tree_walk(const char *top, const struct tree_visitor *visitor, struct error *err)
{
    AUTO(fd_drop) int folder = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return error_errno(err, "%.300s", top);
    struct walk walk = {.visitor = visitor};
    /* Once and for all, so that an entry's path stays put. */
    (void)buffer_reserve(&walk.path, PATH_MAX + NAME_MAX + 2);
    buffer_add_text(&walk.path, top);
    if (!span_ends_with_any_case(span_of(top), "/"))
        buffer_add_text(&walk.path, "/");
    walk.top_size = walk.path.size;
    int result = walk_folder(&walk, folder, 1, err);
    buffer_drop(&walk.path);
    return result;
}

int sync_batch_add(struct sync_batch *batch, int fd, struct error *err)
{
    struct stat status;
    if (!batch)
        return 0;
    if (fstat(fd, &status) < 0)
        return error_errno(err, "write to the disk");
    for (size_t i = 0; i < batch->count; i++)
        if (batch->waiting[i].device == status.st_dev && batch->waiting[i].inode == status.st_ino)
            return 0;
    if (batch->count == COUNT(batch->waiting) && sync_batch_finish(batch, err) < 0)
        return error_result(err);
    int copy = S_ISDIR(status.st_mode) ? openat(fd, ".", O_RDONLY | O_CLOEXEC)
                                       : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) /* a folder that may be written but not read cannot be synced */
        return errno == EACCES ? 0 : error_errno(err, "write to the disk");
    batch->waiting[batch->count].fd = copy;
    batch->waiting[batch->count].device = status.st_dev;
    batch->waiting[batch->count++].inode = status.st_ino;
    return 0;
}

int sync_batch_finish(struct sync_batch *batch, struct error *err)
{
    int result = 0;
    for (size_t i = 0; batch && i < batch->count && result == 0; i++)
        if (fsync(batch->waiting[i].fd) < 0 && errno != EINVAL)
            result = error_errno(err, "write to the disk");
    sync_batch_drop(batch);
    return result;
}

void sync_batch_drop(struct sync_batch *batch)
{
    while (batch && batch->count > 0)
        fd_drop(&batch->waiting[--batch->count].fd);
}

int tree_make_folders(int base, struct span path, bool follow_links, struct sync_batch *batch,
                      struct error *err)
{
    int flags = O_PATH | O_DIRECTORY | O_CLOEXEC | (follow_links ? 0 : O_NOFOLLOW);
    AUTO(fd_drop) int folder = openat(base, span_starts_with(path, "/") ? "/" : ".", flags);
    if (folder < 0)
        return error_errno(err, "open the folder");
    struct span rest = path;
    for (struct span part; span_split(&rest, '/', &part);) {
        if (part.size == 0)
            continue;
        AUTO(string_drop) char *name = span_copy(part);
        int inner = openat(folder, name, flags);
        if (inner < 0 && errno == ENOENT && (mkdirat(folder, name, 0777) == 0 || errno == EEXIST)) {
            if (sync_batch_add(batch, folder, err) < 0)
                return error_result(err);
            inner = openat(folder, name, flags);
        }
        size_t size = (size_t)(part.data - path.data) + part.size;
        if (inner < 0)
            return error_errno(err, "%.*s", (int)(size < 300 ? size : 300), path.data);
        fd_drop(&folder);
        folder = inner;
    }
    return fd_take(&folder);
}

struct span path_parent(struct span path, struct span *name)
{
    const char *slash = memrchr(path.data, '/', path.size);
    size_t size = slash ? (size_t)(slash - path.data) + 1 : 0;
    *name = span_from(path, size);
    return (struct span){path.data, size};
}
