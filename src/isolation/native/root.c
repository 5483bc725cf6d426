/* Builds a realm's root from its plan, and enters it. */
#include "isolation/native/root.h"

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/mounts.h"
#include "isolation/native/overlay.h"

/* Any folder would do: it is covered only in this mount namespace. */
#define BUILDING_SITE "/tmp"

static int take_step(const struct root_step *step, struct error *err)
{
    const char *path = step->path + 1;
    if (step->kind >= STEP_MOUNT)
        return mount_attach(step->tree, path, err);
    if (file_make_parents(AT_FDCWD, path, 0755, err) < 0)
        return error_result(err);
    /* Of two packages with one name, the first stands. */
    if (step->kind == STEP_LINK && symlink(step->content.data, path) < 0 && errno != EEXIST)
        return error_errno(err, "link %s", step->path);
    if (step->kind != STEP_FILE)
        return 0;
    mode_t mode = path_is_within(step->path, GUEST_PROGRAMS) ? 0755 : 0644;
    AUTO(fd_drop) int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0 || fd_write_all(file, step->content.data, step->content.size) < 0)
        return error_errno(err, "write %s", step->path);
    return 0;
}

/* Both `require` and `import` look in /node_modules; only the first would heed NODE_PATH. */
static int link_node_modules(const char *folder, struct error *err)
{
    AUTO(fd_drop) int packages = file_open_within(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
    AUTO(buffer_drop) struct buffer listing = {0};
    if ((packages < 0 || folder_list(packages, &listing) < 0) && !path_was_absent() &&
        errno != EACCES)
        return error_errno(err, "list %s", folder);
    struct span names = buffer_span(&listing);
    for (struct span name; span_split(&names, '\0', &name);) {
        AUTO(string_drop) char *path = string_format("/node_modules/%s", name.data);
        AUTO(string_drop) char *target = string_format("%s/%s", folder, name.data);
        struct root_step link = {.kind = STEP_LINK, .path = path, .content = span_of(target)};
        if (take_step(&link, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* A second view of the root, taken before anything is mounted on it. */
static int prepare_layers(const struct root_plan *plan, struct error *err)
{
    AUTO(buffer_drop) struct buffer mounts = {0};
    buffer_add_entry(&mounts, "/dev");
    buffer_add_entry(&mounts, GUEST_PROGRAMS);
    for (size_t i = 0; i < plan->count; i++)
        if (plan->steps[i].kind == STEP_MOUNT && !path_is_within(plan->steps[i].path, "/dev"))
            buffer_add_entry(&mounts, plan->steps[i].path);
    AUTO(fd_drop) int top = mount_copy(".", MOUNT_READ_ONLY);
    if (top < 0)
        return error_errno(err, "take a second view of the root");
    const struct root_step steps[] = {
        {.kind = STEP_FOLDER, .path = LAYERS_FOLDER "/" SCRATCH_FOLDER "/"},
        {.kind = STEP_FOLDER, .path = LAYERS_FOLDER "/" STORAGE_FOLDER "/"},
        {.kind = STEP_FILE, .path = LAYERS_FOLDER "/" MOUNT_LIST, .content = buffer_span(&mounts)},
        {.kind = STEP_LAYER, .path = LAYERS_FOLDER "/" TOP_LAYER, .tree = top},
    };
    for (size_t i = 0; i < COUNT(steps); i++)
        if (take_step(&steps[i], err) < 0)
            return error_result(err);
    return 0;
}

int root_build(const struct builder_options *options, const struct root_plan *plan, unsigned owner,
               struct error *err)
{
    (void)umask(022);
    (void)setfsgid(owner);
    (void)setfsuid(owner);
    if (mount("root", BUILDING_SITE, "tmpfs", MS_NOSUID | MS_NODEV,
              "mode=0755,size=256m,nr_inodes=64k") < 0 ||
        chdir(BUILDING_SITE) < 0)
        return error_errno(err, "mount the root");
    if (*builder_options_first(options->words, OPTION_ROOT_GUESTS) && prepare_layers(plan, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < plan->count; i++)
        if (take_step(&plan->steps[i], err) < 0)
            return error_result(err);
    char **cursor = options->words;
    for (const char *folder; (folder = builder_options_next(&cursor, OPTION_NODE_MODULES));)
        if (link_node_modules(folder, err) < 0)
            return error_result(err);
    if (chmod("tmp", 01777) < 0)
        return error_errno(err, "open up /tmp");
    (void)setfsuid(0);
    (void)setfsgid(0);
    return mount_make_read_only(".", err);
}

bool root_has_user_xattrs(void)
{
    return getxattr(BUILDING_SITE, "user.absent", NULL, 0) < 0 && errno == ENODATA;
}

int root_enter(struct error *err)
{
    /* An inherited mount cannot become the root, but a copy of it can. */
    if (mount(BUILDING_SITE, BUILDING_SITE, NULL, MS_BIND | MS_REC, NULL) < 0 ||
        chdir(BUILDING_SITE) < 0)
        return error_errno(err, "take over the root");
    if (mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "mount /proc");
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(err, "pivot into the root");
    return 0;
}
