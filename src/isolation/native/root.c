#include "isolation/native/root.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/mounts.h"

enum step_kind { STEP_FOLDER, STEP_FILE, STEP_LINK, STEP_MOUNT };

struct root_step {
    enum step_kind kind;
    const char *path;    /* a folder's ends in a slash */
    struct span content; /* a file's bytes, or where a link points */
    int tree;
};

#define TEXT(literal)                                                                              \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

static const struct root_step fixed_steps[] = {
    {.kind = STEP_FOLDER, .path = "/tmp/"},
    {.kind = STEP_FOLDER, .path = GUEST_WORKSPACE "/"},
    {.kind = STEP_FOLDER, .path = "/proc/"},
    {.kind = STEP_FOLDER, .path = "/dev/shm/"},
    {.kind = STEP_FOLDER, .path = "/dev/pts/"},
    {.kind = STEP_LINK, .path = "/dev/fd", .content = TEXT("/proc/self/fd")},
    {.kind = STEP_LINK, .path = "/dev/stdin", .content = TEXT("/proc/self/fd/0")},
    {.kind = STEP_LINK, .path = "/dev/stdout", .content = TEXT("/proc/self/fd/1")},
    {.kind = STEP_LINK, .path = "/dev/stderr", .content = TEXT("/proc/self/fd/2")},
    {.kind = STEP_LINK, .path = "/dev/ptmx", .content = TEXT("pts/ptmx")},

    {.kind = STEP_LINK, .path = "/etc/mtab", .content = TEXT("/proc/self/mounts")},
    {.kind = STEP_LINK, .path = "/etc/localtime", .content = TEXT("/usr/share/zoneinfo/UTC")},
    {.kind = STEP_FILE,
     .path = "/etc/passwd",
     .content = TEXT("root:x:0:0::/root:/bin/false\nsandbox:x:1000:1000::/tmp:/bin/bash\n"
                     "nobody:x:65534:65534::/nonexistent:/bin/false\n")},
    {.kind = STEP_FILE,
     .path = "/etc/group",
     .content = TEXT("root:x:0:\nsandbox:x:1000:\nnogroup:x:65534:\n")},
    {.kind = STEP_FILE, .path = "/etc/hostname", .content = TEXT("sandbox\n")},
    {.kind = STEP_FILE,
     .path = "/etc/hosts",
     .content = TEXT("127.0.0.1 localhost sandbox\n::1 localhost\n")},
    {.kind = STEP_FILE,
     .path = "/etc/nsswitch.conf",
     .content = TEXT("passwd: files\ngroup: files\nhosts: files\n")},
};

static const char *const devices[] = {"/dev/null",   "/dev/zero",    "/dev/full",
                                      "/dev/random", "/dev/urandom", "/dev/tty"};

/* Links on most systems, and folders on the rest. */
static const char *const system_folders[] = {"/usr",   "/bin",   "/sbin",  "/lib",
                                             "/lib32", "/lib64", "/libx32"};

/* What programs need from /etc, none of it secret or about this host. All optional. */
static const char *const shared_settings[] = {
    "/etc/alternatives",    "/etc/fonts",           "/etc/ld.so.cache",  "/etc/matplotlibrc",
    "/etc/mime.types",      "/etc/os-release",      "/etc/protocols",    "/etc/services",
    "/etc/ssl/certs",       "/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
    "/etc/crypto-policies",
};

static void add_step(struct root_plan *plan, struct root_step step)
{
    step.path = string_format("%s", step.path);
    APPEND(plan->steps, plan->count) = step;
}

static int plan_mount(struct root_plan *plan, const char *path, enum mount_access access,
                      struct error *err)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->steps[i].kind >= STEP_LINK && path_is_within(path, plan->steps[i].path))
            return 0;
    int tree = mount_copy(path, access);
    if (tree < 0)
        return errno == ENOENT ? 0 : error_errno(err, "take a read-only copy of %s", path);
    add_step(plan, (struct root_step){.kind = STEP_MOUNT, .path = path, .tree = tree});
    return 0;
}

static int plan_copy(struct root_plan *plan, const char *source, const char *path,
                     struct error *err)
{
    struct buffer content = {0};
    if (file_read(AT_FDCWD, source, 64 * MIB, &content, err) < 0)
        return error_result(err);
    add_step(plan,
             (struct root_step){.kind = STEP_FILE, .path = path, .content = buffer_span(&content)});
    return 0;
}

static int plan_system(struct root_plan *plan, struct error *err)
{
    for (size_t i = 0; i < COUNT(system_folders); i++) {
        char target[PATH_MAX];
        ssize_t size = readlink(system_folders[i], target, sizeof target);
        if (size > 0)
            add_step(plan, (struct root_step){
                               .kind = STEP_LINK,
                               .path = system_folders[i],
                               .content = span_of(span_copy((struct span){target, (size_t)size}))});
        else if (plan_mount(plan, system_folders[i], MOUNT_READ_ONLY, err) < 0)
            return error_result(err);
    }
    for (size_t i = 0; i < COUNT(devices); i++)
        if (plan_mount(plan, devices[i], MOUNT_DEVICE, err) < 0)
            return error_result(err);
    /* Files are copied, since every mount is paid for again in each sandbox. */
    for (size_t i = 0; i < COUNT(shared_settings); i++) {
        const char *path = shared_settings[i];
        struct stat status;
        if (stat(path, &status) < 0 || !(status.st_mode & S_IROTH))
            continue;
        if ((S_ISDIR(status.st_mode) ? plan_mount(plan, path, MOUNT_READ_ONLY, err)
                                     : plan_copy(plan, path, path, err)) < 0)
            return error_result(err);
    }
    return 0;
}

/* Copied too, so that rebuilding or upgrading Hutch cannot disturb a running server. */
static int plan_programs(struct root_plan *plan, const char *folder, struct error *err)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return error_errno(err, "open %s", folder);
    int result = 0;
    for (struct dirent *entry; result == 0 && (entry = readdir(listing));) {
        AUTO(string_drop) char *source = string_format("%s/%s", folder, entry->d_name);
        AUTO(string_drop) char *path = string_format(GUEST_PROGRAMS "/%s", entry->d_name);
        struct stat status;
        if (stat(source, &status) == 0 && S_ISREG(status.st_mode))
            result = plan_copy(plan, source, path, err);
    }
    (void)closedir(listing);
    return result;
}

/* Both `require` and `import` look in /node_modules; only the first would heed NODE_PATH. */
static void plan_node_modules(struct root_plan *plan, const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        AUTO(string_drop) char *path = string_format("/node_modules/%s", entry->d_name);
        if (entry->d_name[0] != '.')
            add_step(plan, (struct root_step){
                               .kind = STEP_LINK,
                               .path = path,
                               .content = span_of(string_format("%s/%s", folder, entry->d_name))});
    }
    (void)closedir(listing);
}

int root_plan(const struct builder_options *options, struct root_plan *plan, struct error *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "detach from the host's mounts");
    for (size_t i = 0; i < COUNT(fixed_steps); i++)
        add_step(plan, fixed_steps[i]);
    if (plan_system(plan, err) < 0 || plan_programs(plan, options->programs, err) < 0)
        return error_result(err);
    char **cursor = options->words;
    for (const char *path; (path = builder_options_next(&cursor, OPTION_HOST_PATH));)
        if (plan_mount(plan, path, MOUNT_READ_ONLY, err) < 0)
            return error_result(err);
    cursor = options->words;
    for (const char *folder; (folder = builder_options_next(&cursor, OPTION_NODE_MODULES));)
        plan_node_modules(plan, folder);
    return 0;
}

static int take_step(const struct root_step *step, struct error *err)
{
    const char *path = step->path + 1;
    if (step->kind == STEP_MOUNT)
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

int root_enter(const struct root_plan *plan, struct error *err)
{
    (void)umask(022);
    if (mount("root", "/tmp", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755") < 0 || chdir("/tmp") < 0)
        return error_errno(err, "mount the root");
    for (size_t i = 0; i < plan->count; i++)
        if (take_step(&plan->steps[i], err) < 0)
            return error_result(err);
    if (mount("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "mount /proc");
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return error_errno(err, "pivot into the root");
    return mount_make_read_only("/", err);
}
