#include "isolation/native/mounts.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "guest/protocol.h"

/* The new mount interface, stated here because the headers we build with may predate it. */
enum {
    TREE_CLONE = 1,
    TREE_RECURSIVE = 0x8000,
    MOVE_FROM_DESCRIPTOR = 4,
    MOVE_TO_DESCRIPTOR = 0x40,
    ATTRIBUTE_READ_ONLY = 1,
    ATTRIBUTE_NO_SUID = 2,
    ATTRIBUTE_NO_DEVICES = 4,
};

struct mount_attributes {
    uint64_t set, clear, propagation, user_namespace;
};

static int copy_at(int folder, const char *path, enum mount_access access)
{
    static const uint64_t added[] = {
        [MOUNT_READ_ONLY] = ATTRIBUTE_NO_DEVICES | ATTRIBUTE_READ_ONLY,
        [MOUNT_DEVICE] = ATTRIBUTE_READ_ONLY,
        [MOUNT_WRITABLE] = ATTRIBUTE_NO_DEVICES,
        [MOUNT_AS_IT_IS] = 0,
    };
    struct mount_attributes attributes = {.set = ATTRIBUTE_NO_SUID | added[access]};
    AUTO(fd_drop)
    int tree = (int)syscall(SYS_open_tree, folder, path,
                            (*path ? 0 : AT_EMPTY_PATH) | TREE_CLONE | TREE_RECURSIVE | O_CLOEXEC);
    if (tree < 0 || syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH | TREE_RECURSIVE,
                            &attributes, sizeof attributes) < 0)
        return -1;
    return fd_take(&tree);
}

int mount_copy(const char *path, enum mount_access access)
{
    return copy_at(AT_FDCWD, path, access);
}

int mount_copy_of(int folder, enum mount_access access)
{
    return copy_at(folder, "", access);
}

int mount_attach_to(int tree, int target)
{
    return (int)syscall(SYS_move_mount, tree, "", target, "",
                        MOVE_FROM_DESCRIPTOR | MOVE_TO_DESCRIPTOR);
}

int mount_attach(int tree, const char *path, struct error *err)
{
    struct stat status;
    if (file_make_parents(AT_FDCWD, path, 0755, err) < 0)
        return error_result(err);
    if (fstat(tree, &status) < 0 ||
        ((S_ISDIR(status.st_mode) ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) < 0 &&
         errno != EEXIST) ||
        syscall(SYS_move_mount, tree, "", AT_FDCWD, path, MOVE_FROM_DESCRIPTOR) < 0)
        return error_errno(err, "mount %s", path);
    return 0;
}

int mount_make_read_only(const char *path, struct error *err)
{
    struct mount_attributes attributes = {.set = ATTRIBUTE_READ_ONLY};
    if (syscall(SYS_mount_setattr, AT_FDCWD, path, 0, &attributes, sizeof attributes) < 0)
        return error_errno(err, "make %s read-only", path);
    return 0;
}

/* The workspace comes last, because it covers the tmpfs that all three are cut from. */
static const struct {
    const char *source;
    const char *target;
    mode_t mode;
} scratch_parts[] = {
    {.source = GUEST_WORKSPACE "/tmp", .target = "/tmp", .mode = 01777},
    {.source = GUEST_WORKSPACE "/shm", .target = "/dev/shm", .mode = 01777},
    {.source = GUEST_WORKSPACE "/workspace", .target = GUEST_WORKSPACE, .mode = 0755},
};

int mount_limited_memory(const char *path, unsigned size_mb, struct error *err)
{
    char options[64];
    (void)snprintf(options, sizeof options, "size=%um,nr_inodes=%u", size_mb, 1024 + size_mb * 256);
    if (mount("scratch", path, "tmpfs", MS_NOSUID | MS_NODEV, options) < 0)
        return error_errno(err, "mount the scratch space");
    return 0;
}

static int mount_scratch(unsigned size_mb, struct error *err)
{
    if (mount_limited_memory(GUEST_WORKSPACE, size_mb, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT(scratch_parts); i++)
        if (mkdir(scratch_parts[i].source, 0) < 0 ||
            chmod(scratch_parts[i].source, scratch_parts[i].mode) < 0 ||
            mount(scratch_parts[i].source, scratch_parts[i].target, NULL, MS_BIND, NULL) < 0)
            return error_errno(err, "mount %s", scratch_parts[i].target);
    return 0;
}

static bool is_covered_by_scratch(const char *path)
{
    for (size_t i = 0; i < COUNT(scratch_parts); i++)
        if (path_is_within(path, scratch_parts[i].target))
            return true;
    return false;
}

/* An interpreter may live under /tmp or /workspace. Such a path is lifted over the new mounts. */
static int mount_scratch_beneath(char **cursor, unsigned size_mb, struct error *err)
{
    const char *path = NULL;
    do
        path = builder_options_next(&cursor, OPTION_HOST_PATH);
    while (path && !is_covered_by_scratch(path));
    if (!path)
        return mount_scratch(size_mb, err);
    AUTO(fd_drop) int tree = mount_copy(path, MOUNT_READ_ONLY);
    if (tree < 0)
        return error_errno(err, "take a copy of %s", path);
    if (mount_scratch_beneath(cursor, size_mb, err) < 0)
        return error_result(err);
    return mount_attach(tree, path, err);
}

int mounts_add_scratch(const struct builder_options *options, unsigned size_mb, struct error *err)
{
    return mount_scratch_beneath(options->words, size_mb, err);
}

/*
 * The kernel counts these per user, and sandboxes may share one. They are set through the sandbox's
 * own /proc: a shared one would cache an entry for every past sandbox, and search them all.
 */
static int cap_user_quotas(bool for_gvisor, struct error *err)
{
    AUTO(fd_drop) int quotas = open("/proc/sys/user", O_PATH | O_CLOEXEC);
    if (quotas < 0)
        return error_errno(err, "open /proc/sys/user");
    /* The sentry and the gofer may each have a user namespace. */
    if (file_set(quotas, "max_user_namespaces", err, for_gvisor ? "2" : "0") < 0 ||
        file_set(quotas, "max_inotify_instances", err, "8") < 0 ||
        file_set(quotas, "max_inotify_watches", err, "1024") < 0)
        return error_result(err);
    return 0;
}

int mounts_add_kernel_views(const struct builder_options *options, struct error *err)
{
    /* Readable by anyone, but about the host: its boot line, keys, devices and layout. */
    static const char *const masked[] = {"/proc/cmdline", "/proc/keys", "/proc/interrupts",
                                         "/proc/kallsyms"};
    const unsigned long inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    if (mount("proc", "/proc", "proc", inert, NULL) < 0)
        return error_errno(err, "mount /proc");
    if (cap_user_quotas(options->for_gvisor, err) < 0)
        return error_result(err);
    /* No guest sees this one. The kernel lets runsc mount more only while a whole one is there. */
    if (options->for_gvisor)
        return 0;
    if (mount(NULL, "/proc", NULL, MS_REMOUNT | MS_RDONLY | inert, NULL) < 0)
        return error_errno(err, "make /proc read-only");
    if (mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
              "newinstance,ptmxmode=0666,max=16") < 0)
        return error_errno(err, "mount /dev/pts");
    for (size_t i = 0; i < COUNT(masked); i++)
        if (mount("/dev/null", masked[i], NULL, MS_BIND, NULL) < 0 && errno != ENOENT)
            return error_errno(err, "mask %s", masked[i]);
    return 0;
}
