#include "isolation/native/overlay.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/mounts.h"
#include "isolation/native/storage.h"

#define SHARED_MEMORY SCRATCH_FOLDER "/shm"
#define NEW_ROOT SCRATCH_FOLDER "/root"

static const char *home_of_layer(struct overlay_plan plan)
{
    return plan.storage < 0 ? SCRATCH_FOLDER : STORAGE_FOLDER "/" STORAGE_DISK;
}

static int make_folders(struct overlay_plan plan, struct error *err)
{
    if (mount_limited_memory(SCRATCH_FOLDER,
                             plan.storage < 0 ? plan.shape.disk_mb : plan.shape.memory_mb, err) < 0)
        return error_result(err);
    if (mkdir(NEW_ROOT, 0755) < 0 || mkdir(SHARED_MEMORY, 0) < 0 || chmod(SHARED_MEMORY, 01777) < 0)
        return error_errno(err, "make the sandbox's folders");
    AUTO(fd_drop) int tree = plan.storage < 0 ? -1 : storage_receive(plan.storage, err);
    if (plan.storage >= 0 && (tree < 0 || mount_attach(tree, STORAGE_FOLDER, err) < 0))
        return error_result(err);
    /* A disk that has been used has these already. Its guest has seen only what is in the first. */
    AUTO(fd_drop) int home = open(home_of_layer(plan), O_PATH | O_CLOEXEC);
    if ((mkdirat(home, DISK_FILES, 0755) < 0 && errno != EEXIST) ||
        (mkdirat(home, "work", 0755) < 0 && errno != EEXIST))
        return error_errno(err, "make the sandbox's own layer");
    /* A whiteout, only for tidiness. A full disk must still start, so that it can be emptied. */
    if (mknodat(home, DISK_FILES LAYERS_FOLDER, S_IFCHR, 0) < 0 && errno != EEXIST &&
        errno != ENOSPC && errno != EDQUOT && errno != EPERM)
        return error_errno(err, "hide " LAYERS_FOLDER " with a whiteout");
    return 0;
}

/* Sets errno. */
static bool has_snapshot_layer(unsigned index)
{
    char path[64];
    (void)snprintf(path, sizeof path, STORAGE_FOLDER "/" STORAGE_LAYER, index);
    return access(path, F_OK) == 0;
}

static int mount_layers(const struct builder_options *options, struct overlay_plan plan,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer settings = {0};
    const char *home = home_of_layer(plan);
    buffer_printf(&settings, "%suserxattr,upperdir=%s/" DISK_FILES ",workdir=%s/work,lowerdir=",
                  plan.storage >= 0 && plan.throw_away ? "volatile," : "", home, home);
    unsigned count = 0;
    while (has_snapshot_layer(count))
        count++;
    if (!path_was_absent())
        return error_errno(err, "look for the sandbox's snapshots");
    while (count > 0)
        buffer_printf(&settings, STORAGE_FOLDER "/" STORAGE_LAYER ":", --count);
    buffer_add_text(&settings, TOP_LAYER);
    for (char **cursor = options->words; builder_options_next(&cursor, OPTION_LAYER);)
        count++;
    while (count > 0)
        buffer_printf(&settings, ":%u", --count);
    if (mount("root", NEW_ROOT, "overlay", MS_NOSUID | MS_NODEV, settings.data) < 0)
        return error_errno(err, "mount the sandbox's own layer with overlayfs%s",
                           plan.storage < 0 ? "" : ", which needs the data folder on a local disk");
    /* What overlayfs does, without failing, when it cannot make its working folder. */
    struct statvfs mounted;
    if (statvfs(NEW_ROOT, &mounted) < 0)
        return error_errno(err, "look at the sandbox's root");
    if (mounted.f_flag & ST_RDONLY)
        return error_set(err, EROFS,
                         "the sandbox's own layer cannot be written; free some space on the data "
                         "folder's disk");
    return 0;
}

/* A guest may have had these layers before, so no link in them is followed. */
static int bind_into(int root, const char *source, const char *path, struct error *err)
{
    AUTO(fd_drop) int tree = mount_copy(source, MOUNT_AS_IT_IS);
    AUTO(fd_drop) int target = tree < 0 ? -1 : file_open_beneath(root, path + 1, O_PATH);
    if (target < 0 || mount_attach_to(tree, target) < 0)
        return error_errno(err, "mount %s", path);
    return 0;
}

static int repeat_mounts(int root, struct error *err)
{
    AUTO(buffer_drop) struct buffer list = {0};
    if (file_read(AT_FDCWD, MOUNT_LIST, MIB, &list, err) < 0)
        return error_result(err);
    struct span paths = buffer_span(&list);
    for (struct span path; span_split(&paths, '\0', &path);)
        if (bind_into(root, path.data, path.data, err) < 0)
            return error_result(err);
    return bind_into(root, SHARED_MEMORY, "/dev/shm", err);
}

struct host_folders {
    struct buffer targets;
    int trees[MAX_HOST_MOUNTS];
    unsigned count;
};

static int take_host_folders(struct host_folders *folders, struct error *err)
{
    if (file_read(AT_FDCWD, STORAGE_FOLDER "/" STORAGE_TARGETS, MIB, &folders->targets, err) < 0)
        return error_result(err);
    struct span targets = buffer_span(&folders->targets);
    for (struct span target;
         folders->count < MAX_HOST_MOUNTS && span_split(&targets, '\0', &target);) {
        AUTO(string_drop)
        char *path = string_format(STORAGE_FOLDER "/" STORAGE_MOUNT, folders->count);
        if ((folders->trees[folders->count++] = mount_copy(path, MOUNT_AS_IT_IS)) < 0)
            return error_errno(err, "take the folder for %s", target.data);
    }
    return 0;
}

/* An earlier guest may have removed the folder, or replaced it with what is now set aside. */
static int claim_child(int root, int parent, const char *path, const char *name, int flags)
{
    int folder = file_open_within(root, path, O_PATH | O_DIRECTORY | flags);
    if (folder >= 0 || !(path_was_absent() || errno == EACCES || errno == EXDEV))
        return folder;
    AUTO(string_drop) char *aside = string_format("%s.old", name);
    if (renameat(parent, name, parent, aside) < 0 && errno != ENOENT) {
        bool has_no_place = errno == EISDIR || errno == ENOSPC || errno == EDQUOT;
        if (!has_no_place || unlinkat(parent, name, 0) < 0)
            return -1;
    }
    return mkdirat(parent, name, 0755) < 0 ? -1
                                           : file_open_within(root, path, O_PATH | O_DIRECTORY);
}

/* Links are followed, as images have them, but not those in /proc to our own descriptors. */
static int claim_folder(int root, const char *path, int last_flags)
{
    AUTO(fd_drop) int folder = file_open_within(root, "/", O_PATH | O_DIRECTORY);
    AUTO(buffer_drop) struct buffer walked = {0};
    for (struct span rest = span_of(path + 1), name;
         folder >= 0 && span_split(&rest, '/', &name);) {
        AUTO(fd_drop) int parent = folder;
        buffer_printf(&walked, "/%.*s", (int)name.size, name.data);
        folder = claim_child(root, parent, walked.data, walked.data + walked.size - name.size,
                             rest.size == 0 ? last_flags : 0);
    }
    return fd_take(&folder);
}

/* The builder counts and stops processes through /proc, so no link may lead a mount over that. */
static bool is_in_proc(int folder)
{
    struct statfs system;
    return fstatfs(folder, &system) < 0 || system.f_type == PROC_SUPER_MAGIC;
}

/* Only once the old root is gone, so that wherever these paths lead is within the sandbox. */
static int place_host_folders(int root, const struct host_folders *folders, struct error *err)
{
    struct span targets = buffer_span(&folders->targets);
    struct span target;
    for (unsigned i = 0; i < folders->count && span_split(&targets, '\0', &target); i++) {
        AUTO(fd_drop) int site = claim_folder(root, target.data, O_NOFOLLOW);
        if (site >= 0 && is_in_proc(site))
            return error_set(err, EPERM, "mount %s: a link leads from there into /proc",
                             target.data);
        if (site < 0 || mount_attach_to(folders->trees[i], site) < 0)
            return error_errno(err, "mount %s", target.data);
    }
    return 0;
}

int overlay_enter(const struct builder_options *options, struct overlay_plan plan,
                  struct error *err)
{
    static struct host_folders folders;
    if (chdir(LAYERS_FOLDER) < 0)
        return error_errno(err, "enter " LAYERS_FOLDER);
    if (make_folders(plan, err) < 0 || mount_layers(options, plan, err) < 0 ||
        (plan.storage >= 0 && take_host_folders(&folders, err) < 0))
        return error_result(err);
    AUTO(fd_drop) int root = open(NEW_ROOT, O_PATH | O_CLOEXEC);
    AUTO(fd_drop) int proc = file_open_beneath(root, "proc", O_PATH | O_DIRECTORY);
    if (proc < 0)
        return error_errno(err, "find /proc in the sandbox's root");
    if (repeat_mounts(root, err) < 0)
        return error_result(err);
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0)
        return error_errno(err, "pivot into the sandbox's root");
    /* The kernel mounts a new /proc only while the old one is still there. */
    if (mounts_add_kernel_views(options, err) < 0)
        return error_result(err);
    if (umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(err, "leave the old root");
    AUTO(fd_drop) int workspace = claim_folder(root, GUEST_WORKSPACE, 0);
    if (workspace < 0)
        return error_errno(err, "make " GUEST_WORKSPACE);
    return place_host_folders(root, &folders, err);
}
