/* The calls that take a path. Those without "at" are the same, from the current folder. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "isolation/wasm/host/abi.h"
#include "isolation/wasm/host/host.h"

#define HERE ((union wt_slot){.number = ABI_AT_FDCWD})
#define WITH(...) ((const union wt_slot[]){__VA_ARGS__})
#define NUMBER(value) ((union wt_slot){.number = (value)})

static const struct {
    uint32_t mode;
    uint8_t type;
} looks[] = {
    [NODE_FILE] = {S_IFREG | 0644, ABI_DT_REG}, [NODE_FOLDER] = {S_IFDIR | 0755, ABI_DT_DIR},
    [NODE_LINK] = {S_IFLNK | 0777, ABI_DT_LNK}, [NODE_NULL] = {S_IFCHR | 0666, ABI_DT_CHR},
    [NODE_ZERO] = {S_IFCHR | 0666, ABI_DT_CHR}, [NODE_RANDOM] = {S_IFCHR | 0666, ABI_DT_CHR},
};

/* `pair` is a folder's descriptor and a path. */
static int locate(struct host *host, const union wt_slot *pair, bool follow, struct place *out)
{
    const char *path = machine_text(&host->machine, pair[1].address);
    struct node *start = host->folder;
    if (path[0] != '/' && pair[0].number != ABI_AT_FDCWD) {
        const struct description *folder = descriptor_get(host, pair[0].number);
        if (!folder || !folder->node)
            return folder ? -ENOTDIR : -EBADF;
        start = folder->node;
    }
    return tree_walk(&host->tree, start, path, follow, out);
}

static int find(struct host *host, const union wt_slot *pair, bool follow, struct place *out)
{
    return locate(host, pair, follow, out) ?: out->node ? 0 : -ENOENT;
}

/* The descriptor that a name such as /dev/stdout stands for, or -1. */
static int descriptor_named(const char *path)
{
    static const char *const streams[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    for (size_t fd = 0; fd < COUNT(streams); fd++)
        if (strcmp(path, streams[fd]) == 0)
            return (int)fd;
    double number = -1;
    return span_starts_with(span_of(path), "/dev/fd/") &&
                   span_to_whole(span_of(path + strlen("/dev/fd/")), 0, INT32_MAX, &number)
               ? (int)number
               : -1;
}

static int check_opening(const struct node *node, uint32_t flags)
{
    if (node->kind == NODE_LINK)
        return -ELOOP;
    if (node->kind == NODE_FOLDER)
        return flags & (ABI_O_WRITE | ABI_O_CREAT) ? -EISDIR : 0;
    if (flags & ABI_O_DIRECTORY)
        return -ENOTDIR;
    return node->kind == NODE_FILE && flags & ABI_O_WRITE && !node->writable ? -EROFS : 0;
}

HOST_CALL(call_openat)
{
    const char *path = machine_text(&host->machine, arguments[1].address);
    if (strcmp(path, "/dev/tls") == 0)
        return descriptor_add_tls(host);
    int alias = descriptor_named(path);
    if (alias >= 0)
        return descriptor_duplicate(host, alias);
    uint32_t flags = arguments[2].address;
    bool exclusive = flags & ABI_O_CREAT && flags & ABI_O_EXCL;
    struct place place;
    int result = descriptors_are_full(host)
                     ? -EMFILE
                     : locate(host, arguments, !exclusive && !(flags & ABI_O_NOFOLLOW), &place);
    if (result == 0 && (exclusive || !place.node))
        result = flags & ABI_O_CREAT ? tree_create(&host->tree, &place, NODE_FILE) : -ENOENT;
    result = result ?: check_opening(place.node, flags);
    if (result == 0 && flags & ABI_O_TRUNC && place.node->kind == NODE_FILE)
        result = tree_resize(&host->tree, place.node, 0);
    flags &= ABI_O_READ | ABI_O_WRITE | ABI_O_APPEND | ABI_O_NONBLOCK;
    return result ?: descriptor_add(host, (struct description){.flags = flags, .node = place.node});
}

HOST_CALL(call_open)
{
    return call_openat(host, WITH(HERE, arguments[0], arguments[1]));
}

static struct abi_timespec time_for_guest(struct timespec time)
{
    return (struct abi_timespec){.seconds = time.tv_sec, .nanoseconds = (int32_t)time.tv_nsec};
}

void paths_describe(struct host *host, const struct node *node, uint32_t address)
{
    struct abi_stat status = {.device = 1,
                              .inode = node->number,
                              .links = node->links,
                              .mode = looks[node->kind].mode,
                              .size = (int64_t)node->size,
                              .block_size = 4 * KIB,
                              .blocks = (int64_t)(node->size + 511) / 512,
                              .accessed = time_for_guest(node->accessed),
                              .modified = time_for_guest(node->modified),
                              .changed = time_for_guest(node->modified)};
    machine_write(&host->machine, address, &status, sizeof status);
}

HOST_CALL(call_fstatat)
{
    struct place place;
    int result = find(host, arguments, !(arguments[3].number & ABI_AT_SYMLINK_NOFOLLOW), &place);
    if (result == 0)
        paths_describe(host, place.node, arguments[2].address);
    return result;
}

HOST_CALL(call_stat)
{
    return call_fstatat(host, WITH(HERE, arguments[0], arguments[1], NUMBER(0)));
}

HOST_CALL(call_lstat)
{
    return call_fstatat(host,
                        WITH(HERE, arguments[0], arguments[1], NUMBER(ABI_AT_SYMLINK_NOFOLLOW)));
}

HOST_CALL(call_faccessat)
{
    struct place place;
    int result = find(host, arguments, !(arguments[3].number & ABI_AT_SYMLINK_NOFOLLOW), &place);
    if (result == 0 && arguments[2].number & W_OK && !place.node->writable)
        return -EROFS;
    return result == 0 && arguments[2].number & X_OK && place.node->kind != NODE_FOLDER ? -EACCES
                                                                                        : result;
}

HOST_CALL(call_access)
{
    return call_faccessat(host, WITH(HERE, arguments[0], arguments[1], NUMBER(0)));
}

int paths_set_times(struct host *host, struct node *node, uint32_t times)
{
    struct abi_timespec wanted[] = {{.nanoseconds = ABI_UTIME_NOW}, {.nanoseconds = ABI_UTIME_NOW}};
    struct timespec *own[] = {&node->accessed, &node->modified};
    if (times)
        machine_read(&host->machine, times, wanted, sizeof wanted);
    for (size_t i = 0; node->writable && i < COUNT(own); i++)
        if (wanted[i].nanoseconds == ABI_UTIME_NOW)
            (void)clock_gettime(CLOCK_REALTIME, own[i]);
        else if (wanted[i].nanoseconds != ABI_UTIME_OMIT)
            *own[i] = (struct timespec){wanted[i].seconds, wanted[i].nanoseconds};
    return node->writable ? 0 : -EROFS;
}

HOST_CALL(call_utimensat)
{
    struct place place;
    return find(host, arguments, !(arguments[3].number & ABI_AT_SYMLINK_NOFOLLOW), &place)
               ?: paths_set_times(host, place.node, arguments[2].address);
}

/* Only SQLite calls it, to touch a lock. */
HOST_CALL(call_utimes)
{
    return arguments[1].address
               ? -ENOTSUP
               : call_utimensat(host, WITH(HERE, arguments[0], NUMBER(0), NUMBER(0)));
}

HOST_CALL(call_truncate)
{
    struct place place;
    return find(host, WITH(HERE, arguments[0]), true, &place)
               ?: check_opening(place.node, ABI_O_WRITE)
               ?: arguments[1].wide < 0 || place.node->kind != NODE_FILE
               ? -EINVAL
               : tree_resize(&host->tree, place.node, (uint64_t)arguments[1].wide);
}

HOST_CALL(call_mkdirat)
{
    struct place place;
    return locate(host, arguments, false, &place) ?: tree_create(&host->tree, &place, NODE_FOLDER);
}

HOST_CALL(call_mkdir)
{
    return call_mkdirat(host, WITH(HERE, arguments[0]));
}

HOST_CALL(call_unlinkat)
{
    struct place place;
    bool wants_folder = arguments[2].number & ABI_AT_REMOVEDIR;
    int result = find(host, arguments, false, &place);
    if (result == 0 && wants_folder != (place.node->kind == NODE_FOLDER))
        return wants_folder ? -ENOTDIR : -EISDIR;
    return result ?: tree_remove(&host->tree, &place);
}

HOST_CALL(call_unlink)
{
    return call_unlinkat(host, WITH(HERE, arguments[0], NUMBER(0)));
}

HOST_CALL(call_rmdir)
{
    return call_unlinkat(host, WITH(HERE, arguments[0], NUMBER(ABI_AT_REMOVEDIR)));
}

HOST_CALL(call_renameat)
{
    struct place from;
    struct place to;
    return find(host, arguments, false, &from)
               ?: locate(host, arguments + 2, false, &to) ?: tree_rename(&host->tree, &from, &to);
}

HOST_CALL(call_rename)
{
    return call_renameat(host, WITH(HERE, arguments[0], HERE, arguments[1]));
}

HOST_CALL(call_link)
{
    struct place from;
    struct place to;
    return find(host, WITH(HERE, arguments[0]), false, &from)
               ?: locate(host, WITH(HERE, arguments[1]), false, &to)
               ?: tree_link(&host->tree, &to, from.node);
}

HOST_CALL(call_symlinkat)
{
    struct span target = span_of(machine_text(&host->machine, arguments[0].address));
    if (target.size == 0 || target.size >= TREE_MAX_PATH)
        return target.size == 0 ? -ENOENT : -ENAMETOOLONG;
    struct place place;
    int result =
        locate(host, arguments + 1, false, &place) ?: tree_create(&host->tree, &place, NODE_LINK);
    if (result < 0 || tree_write(&host->tree, place.node, 0, target) == (int64_t)target.size)
        return result;
    (void)tree_remove(&host->tree, &place);
    return -ENOSPC;
}

HOST_CALL(call_symlink)
{
    return call_symlinkat(host, WITH(arguments[0], HERE, arguments[1]));
}

HOST_CALL(call_readlinkat)
{
    struct place place;
    int result = find(host, arguments, false, &place);
    if (result < 0 || place.node->kind != NODE_LINK)
        return result ?: -EINVAL;
    size_t size = place.node->size < arguments[3].address ? place.node->size : arguments[3].address;
    machine_write(&host->machine, arguments[2].address, place.node->data, size);
    return (int64_t)size;
}

HOST_CALL(call_readlink)
{
    return call_readlinkat(host, WITH(HERE, arguments[0], arguments[1], arguments[2]));
}

HOST_CALL(call_chdir)
{
    struct place place;
    int result = find(host, WITH(HERE, arguments[0]), true, &place);
    if (result < 0 || place.node->kind != NODE_FOLDER)
        return result ?: -ENOTDIR;
    place.node->holds++;
    tree_release(&host->tree, host->folder);
    host->folder = place.node;
    return 0;
}

HOST_CALL(call_getcwd)
{
    char path[TREE_MAX_PATH];
    int result = tree_path_of(&host->tree, host->folder, path);
    if (result < 0 || strlen(path) >= arguments[1].address)
        return result ?: -ERANGE;
    machine_write(&host->machine, arguments[0].address, path, strlen(path) + 1);
    return arguments[0].address;
}

/* A DIR pointer is its descriptor plus one. */
HOST_CALL(call_opendir)
{
    int64_t fd = call_open(host, WITH(arguments[0], NUMBER(ABI_O_READ | ABI_O_DIRECTORY)));
    return fd < 0 ? fd : fd + 1;
}

HOST_CALL(call_closedir)
{
    return descriptor_close(host, (int32_t)(arguments[0].address - 1));
}

HOST_CALL(call_readdir)
{
    struct description *listing = descriptor_get(host, (int32_t)(arguments[0].address - 1));
    if (!listing || !listing->node)
        return -EBADF;
    size_t index = tree_entry_after(listing->node, listing->last_listed ?: "");
    if (index == listing->node->entry_count)
        return 0;
    const struct entry *entry = &listing->node->entries[index];
    struct abi_dirent head = {.inode = entry->node->number, .type = looks[entry->node->kind].type};
    machine_write(&host->machine, MACHINE_SCRATCH, &head, sizeof head);
    machine_write(&host->machine, MACHINE_SCRATCH + sizeof head, entry->name,
                  strlen(entry->name) + 1);
    free(listing->last_listed);
    listing->last_listed = span_copy(span_of(entry->name));
    return MACHINE_SCRATCH;
}

/* CPython calls these only for files that it can do without, such as pyvenv.cfg. */
HOST_CALL(call_optional)
{
    return -ENOENT;
}

const struct host_call path_calls[] = {
    {.name = "access", .run = call_access},
    {.name = "chdir", .run = call_chdir},
    {.name = "closedir", .run = call_closedir},
    {.name = "faccessat", .run = call_faccessat},
    {.name = "fdopen", .run = call_optional, .fails_with_null = true},
    {.name = "fopen", .run = call_optional, .fails_with_null = true},
    {.name = "fstatat", .run = call_fstatat},
    {.name = "getcwd", .run = call_getcwd, .fails_with_null = true},
    {.name = "link", .run = call_link},
    {.name = "lstat", .run = call_lstat},
    {.name = "mkdir", .run = call_mkdir},
    {.name = "mkdirat", .run = call_mkdirat},
    {.name = "open", .run = call_open},
    {.name = "openat", .run = call_openat},
    {.name = "opendir", .run = call_opendir, .fails_with_null = true},
    {.name = "readdir", .run = call_readdir, .fails_with_null = true},
    {.name = "readlink", .run = call_readlink},
    {.name = "readlinkat", .run = call_readlinkat},
    {.name = "realpath", .run = call_optional, .fails_with_null = true},
    {.name = "rename", .run = call_rename},
    {.name = "renameat", .run = call_renameat},
    {.name = "rmdir", .run = call_rmdir},
    {.name = "stat", .run = call_stat},
    {.name = "symlink", .run = call_symlink},
    {.name = "symlinkat", .run = call_symlinkat},
    {.name = "truncate", .run = call_truncate},
    {.name = "unlink", .run = call_unlink},
    {.name = "unlinkat", .run = call_unlinkat},
    {.name = "utimensat", .run = call_utimensat},
    {.name = "utimes", .run = call_utimes},
    {0}};
