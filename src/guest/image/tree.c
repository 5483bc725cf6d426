#include "guest/image/tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/image/tar.h"

#define MAX_LINKS_FOLLOWED 40
#define STORE_ADVICE "; keep Hutch's data folder on a local file system such as ext4, XFS or Btrfs"

static int open_beneath(int folder, const char *path)
{
    struct open_how how = {
        .flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
    };
    return (int)syscall(SYS_openat2, folder, path[0] ? path : ".", &how, sizeof how);
}

bool is_whiteout(const struct stat *status)
{
    return S_ISCHR(status->st_mode);
}

int folder_make_opaque(int folder, struct error *err)
{
    if (fsetxattr(folder, "user.overlay.opaque", "y", 1, 0) == 0)
        return 0;
    return error_set(err, errno, "cannot set the extended attribute that replaces a folder (%s)%s",
                     strerror(errno), errno == EOPNOTSUPP ? STORE_ADVICE : "");
}

int entry_white_out(int parent, const char *name, struct error *err)
{
    struct stat status;
    if (mknodat(parent, name, S_IFCHR, 0) == 0)
        return 0;
    if (errno != EEXIST)
        return error_set(err, errno, "cannot make the whiteout that deletes a file (%s)%s",
                         strerror(errno),
                         errno == EPERM || errno == EOPNOTSUPP ? STORE_ADVICE : "");
    /* A whiteout spares its own layer. Only a folder would let lower ones show through. */
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISDIR(status.st_mode))
        return 0;
    AUTO(fd_drop) int folder = open_beneath(parent, name);
    return folder < 0 ? error_errno(err, "open the folder") : folder_make_opaque(folder, err);
}

static void listing_drop(DIR **listing)
{
    if (*listing)
        (void)closedir(*listing);
}

/* The recursion ends, since no folder is made deeper than MAX_PATH_DEPTH. */
int entry_remove(int parent, const char *name, struct error *err)
{
    if (unlinkat(parent, name, 0) == 0 || errno == ENOENT)
        return 0;
    AUTO(fd_drop) int folder = errno == EISDIR ? open_beneath(parent, name) : -1;
    AUTO(listing_drop) DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing)
        return error_errno(err, "make room for it");
    int listed = fd_take(&folder);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            entry_remove(listed, entry->d_name, err) < 0)
            return error_result(err);
    return unlinkat(parent, name, AT_REMOVEDIR) < 0 ? error_errno(err, "make room for it") : 0;
}

int folder_claim(int parent, const char *name, struct error *err)
{
    struct stat status;
    bool exists = fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    bool replaces = exists && !S_ISDIR(status.st_mode);
    if (replaces && entry_remove(parent, name, err) < 0)
        return error_result(err);
    if ((replaces || !exists) && mkdirat(parent, name, 0700) < 0)
        return error_errno(err, "make the folder");
    AUTO(fd_drop) int folder = open_beneath(parent, name);
    if (folder < 0)
        return error_errno(err, "open the folder");
    if (replaces && folder_make_opaque(folder, err) < 0)
        return error_result(err);
    return fd_take(&folder);
}

struct walk {
    int root;
    struct budget *budget; /* NULL makes nothing */
    struct buffer reached; /* a path of real folders */
    struct buffer ahead;
    unsigned links_followed;
};

static void walk_drop(struct walk *walk)
{
    buffer_drop(&walk->reached);
    buffer_drop(&walk->ahead);
}

static int follow_link(struct walk *walk, int parent, const char *name, struct error *err)
{
    if (++walk->links_followed > MAX_LINKS_FOLLOWED)
        return error_set(err, ELOOP, "its path goes through too many symbolic links");
    struct buffer ahead = {0};
    ssize_t size = readlinkat(parent, name, buffer_reserve(&ahead, PATH_MAX), PATH_MAX);
    buffer_commit(&ahead, size > 0 ? (size_t)size : 0);
    buffer_printf(&ahead, "/%s", buffer_text(&walk->ahead));
    buffer_drop(&walk->ahead);
    walk->ahead = ahead;
    if (size <= 0)
        return error_errno(err, "read the link %.80s", name);
    if (ahead.data[0] == '/')
        buffer_truncate(&walk->reached, 0);
    return 0;
}

static int make_omitted_folder(int parent, const char *name, struct error *err)
{
    struct stat before;
    if (fstat(parent, &before) < 0)
        return error_errno(err, "examine a folder");
    AUTO(fd_drop) int folder = folder_claim(parent, name, err);
    if (folder < 0)
        return error_result(err);
    /* A set-group-id parent would pass its group on. */
    if (fchown(folder, 0, 0) < 0 || fchmod(folder, 0755) < 0 ||
        futimens(parent, (struct timespec[]){before.st_atim, before.st_mtim}) < 0)
        return error_errno(err, "make the folder %.80s", name);
    return 0;
}

static int step(struct walk *walk, const char *name, struct error *err)
{
    if (!name[0] || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return walk->reached.size > 0 ? path_append(&walk->reached, span_of(name), err) : 0;
    AUTO(fd_drop) int parent = open_beneath(walk->root, buffer_text(&walk->reached));
    if (parent < 0)
        return error_errno(err, "open a folder on its path");
    struct stat status;
    bool exists = fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !is_whiteout(&status);
    if (exists && S_ISLNK(status.st_mode))
        return follow_link(walk, parent, name, err);
    if (path_append(&walk->reached, span_of(name), err) < 0)
        return error_result(err);
    if (exists)
        return S_ISDIR(status.st_mode) ? 0 : error_set(err, ENOTDIR, "%.80s is not a folder", name);
    if (!walk->budget)
        return error_set(err, ENOENT, "there is no folder %.80s", name);
    if (budget_spend_entry(walk->budget, err) < 0 || budget_spend_disk(walk->budget, 0, err) < 0)
        return error_result(err);
    return make_omitted_folder(parent, name, err);
}

int tree_make_folder(int root, struct span path, struct budget *budget, struct error *err)
{
    AUTO(walk_drop) struct walk walk = {.root = root, .budget = budget};
    buffer_add_span(&walk.ahead, path);
    int folder = open_beneath(root, buffer_text(&walk.ahead));
    if (folder >= 0)
        return folder;
    while (walk.ahead.size > 0) {
        size_t size = strcspn(walk.ahead.data, "/");
        AUTO(string_drop) char *name = span_copy((struct span){walk.ahead.data, size});
        buffer_consume(&walk.ahead, size < walk.ahead.size ? size + 1 : size);
        if (step(&walk, name, err) < 0)
            return error_result(err);
    }
    folder = open_beneath(root, buffer_text(&walk.reached));
    return folder < 0 ? error_errno(err, "open its folder") : folder;
}

int tree_find_folder(int root, struct span path, struct error *err)
{
    return tree_make_folder(root, path, NULL, err);
}
