#include "isolation/native/overlay.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "isolation/native/mounts.h"

#define UPPER SCRATCH_FOLDER "/upper"
#define WORK SCRATCH_FOLDER "/work"
#define SHARED_MEMORY SCRATCH_FOLDER "/shm"
#define NEW_ROOT SCRATCH_FOLDER "/root"

static int make_scratch(unsigned size_mb, struct error *err)
{
    static const char *const folders[] = {UPPER, WORK, SHARED_MEMORY, NEW_ROOT};
    if (mount_limited_memory(SCRATCH_FOLDER, size_mb, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT(folders); i++)
        if (mkdir(folders[i], 0755) < 0)
            return error_errno(err, "make the folder %s", folders[i]);
    return chmod(SHARED_MEMORY, 01777) < 0 ? error_errno(err, "open up /dev/shm") : 0;
}

static int mount_layers(const struct builder_options *options, struct error *err)
{
    AUTO(buffer_drop) struct buffer settings = {0};
    unsigned count = 0;
    for (char **cursor = options->words; builder_options_next(&cursor, OPTION_LAYER);)
        count++;
    buffer_add_text(&settings, "userxattr,upperdir=" UPPER ",workdir=" WORK ",lowerdir=" TOP_LAYER);
    while (count > 0)
        buffer_printf(&settings, ":%u", --count);
    if (mount("root", NEW_ROOT, "overlay", MS_NOSUID | MS_NODEV, settings.data) < 0)
        return error_errno(err, "mount the sandbox's own layer with overlayfs");
    return 0;
}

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

int overlay_enter(const struct builder_options *options, unsigned size_mb, struct error *err)
{
    if (chdir(LAYERS_FOLDER) < 0)
        return error_errno(err, "enter " LAYERS_FOLDER);
    if (make_scratch(size_mb, err) < 0 || mount_layers(options, err) < 0)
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
    if (mounts_add_kernel_views(err) < 0)
        return error_result(err);
    return umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ? error_errno(err, "leave the old root")
                                                          : 0;
}
