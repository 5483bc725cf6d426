/* Decides what a realm's root holds, and opens it. */
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/mounts.h"
#include "isolation/native/overlay.h"
#include "isolation/native/root.h"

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
    {.kind = STEP_LINK, .path = GUEST_COMMANDS "/npm", .content = TEXT("../hutch_npm_front.sh")},
    {.kind = STEP_LINK, .path = GUEST_SPARE_COMMANDS "/rock", .content = TEXT("../hutch-rock")},
    {.kind = STEP_FILE, .path = "/etc/hostname", .content = TEXT("sandbox\n")},
    /* Node 18 would try only ::1 for localhost, and the host's ports are lent at 127.0.0.1. */
    {.kind = STEP_FILE,
     .path = "/etc/hosts",
     .content = TEXT("127.0.0.1 localhost sandbox\n::1 ip6-localhost ip6-loopback\n")},
    {.kind = STEP_FILE, .path = "/etc/resolv.conf", .content = TEXT("nameserver 127.0.0.1\n")},
};

/* An image brings its own. */
static const struct root_step host_steps[] = {
    {.kind = STEP_FOLDER, .path = "/root/"},
    {.kind = STEP_LINK, .path = GUEST_STAND_INS "/sudo", .content = TEXT("../hutch_sudo.sh")},
    {.kind = STEP_LINK,
     .path = GUEST_SPARE_COMMANDS "/python",
     .content = TEXT("../hutch_python.sh")},
    {.kind = STEP_FILE, .path = "/etc/login.defs", .content = TEXT("USERGROUPS_ENAB yes\n")},
    {.kind = STEP_LINK, .path = "/etc/localtime", .content = TEXT("/usr/share/zoneinfo/UTC")},
    {.kind = STEP_FILE,
     .path = "/etc/passwd",
     .content = TEXT("root:x:0:0::/root:/bin/bash\nsandbox:x:1000:1000::/tmp:/bin/bash\n"
                     "nobody:x:65534:65534::/nonexistent:/bin/false\n")},
    {.kind = STEP_FILE,
     .path = "/etc/group",
     .content = TEXT("root:x:0:\nsandbox:x:1000:\nnogroup:x:65534:\n")},
    {.kind = STEP_FILE,
     .path = "/etc/nsswitch.conf",
     .content = TEXT("passwd: files\ngroup: files\nhosts: files dns\n")},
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

/* The operator's settings that live under /usr, and may hold a registry's login. */
static const char *const hidden_settings[] = {"/usr/etc/npmrc", "/usr/local/etc/npmrc"};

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

/* Of the last call's path. Guests could not open it either. */
static bool is_out_of_reach(void)
{
    return path_was_absent() || errno == EACCES;
}

static int plan_covers(struct root_plan *plan, struct error *err)
{
    for (size_t i = 0; i < COUNT(hidden_settings); i++) {
        AUTO(string_drop) char *path = realpath(hidden_settings[i], NULL);
        if (!path && !is_out_of_reach())
            return error_errno(err, "look for %s", hidden_settings[i]);
        if (!path || !path_is_within(path, "/usr"))
            continue;
        int tree = mount_copy("/dev/null", MOUNT_DEVICE);
        if (tree < 0)
            return error_errno(err, "hide %s", path);
        add_step(plan, (struct root_step){.kind = STEP_MOUNT, .path = path, .tree = tree});
    }
    return 0;
}

static int plan_system(struct root_plan *plan, struct error *err)
{
    for (size_t i = 0; i < COUNT(system_folders); i++) {
        char target[PATH_MAX];
        ssize_t size = readlink(system_folders[i], target, sizeof target);
        if (size < 0 && errno != EINVAL && !path_was_absent())
            return error_errno(err, "look at %s", system_folders[i]);
        if (size > 0)
            add_step(plan, (struct root_step){
                               .kind = STEP_LINK,
                               .path = system_folders[i],
                               .content = span_of(span_copy((struct span){target, (size_t)size}))});
        else if (plan_mount(plan, system_folders[i], MOUNT_READ_ONLY, err) < 0)
            return error_result(err);
    }
    for (size_t i = 0; i < COUNT(host_steps); i++)
        add_step(plan, host_steps[i]);
    /* Files are copied, since every mount is paid for again in each sandbox. */
    for (size_t i = 0; i < COUNT(shared_settings); i++) {
        const char *path = shared_settings[i];
        struct stat status;
        bool exists = stat(path, &status) == 0;
        if (!exists && !is_out_of_reach())
            return error_errno(err, "look at %s", path);
        if (!exists || !(status.st_mode & S_IROTH))
            continue;
        if ((S_ISDIR(status.st_mode) ? plan_mount(plan, path, MOUNT_READ_ONLY, err)
                                     : plan_copy(plan, path, path, err)) < 0)
            return error_result(err);
    }
    return plan_covers(plan, err);
}

static int plan_ca_bundle(const struct builder_options *options, struct root_plan *plan,
                          struct error *err)
{
    struct buffer bundle = {0};
    char **cursor = options->words;
    for (const char *path; (path = builder_options_next(&cursor, OPTION_CA_FILE));) {
        AUTO(buffer_drop) struct buffer part = {0};
        if (file_read(AT_FDCWD, path, 16 * MIB, &part, err) < 0)
            return error_result(err);
        buffer_add_span(&bundle, span_without_bom(buffer_span(&part)));
        buffer_add_text(&bundle, "\n");
    }
    add_step(plan, (struct root_step){.kind = STEP_FILE,
                                      .path = GUEST_CA_BUNDLE,
                                      .content = buffer_span(&bundle)});
    return 0;
}

int root_plan_programs(const struct builder_options *options, struct root_plan *plan,
                       struct error *err)
{
    AUTO(fd_drop) int folder = open(options->programs, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(buffer_drop) struct buffer listing = {0};
    if (folder < 0 || folder_list(folder, &listing) < 0)
        return error_errno(err, "open %s", options->programs);
    struct span names = buffer_span(&listing);
    for (struct span name; span_split(&names, '\0', &name);) {
        AUTO(string_drop) char *source = string_format("%s/%s", options->programs, name.data);
        AUTO(string_drop) char *path = string_format(GUEST_PROGRAMS "/%s", name.data);
        struct stat status;
        bool exists = stat(source, &status) == 0;
        if (!exists && !path_was_absent())
            return error_errno(err, "look at %s", source);
        if (exists && S_ISREG(status.st_mode) && plan_copy(plan, source, path, err) < 0)
            return error_result(err);
    }
    return plan_ca_bundle(options, plan, err);
}

/* What the operator has let realms show: on the command line, or by naming an interpreter. */
static void list_grants(const struct builder_options *options, struct buffer *grants)
{
    char **cursor = options->words;
    for (const char *path; (path = builder_options_next(&cursor, OPTION_GRANT));)
        buffer_add_entry(grants, path);
    AUTO(string_drop) char *path = string_format("%s/" INTERPRETERS_FOLDER, options->data_dir);
    AUTO(fd_drop) int folder = *options->data_dir ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(folder, &listing);
    struct span names = buffer_span(&listing);
    for (struct span name, record; span_split(&names, '\0', &name);) {
        AUTO(buffer_drop) struct buffer text = {0};
        if (file_read(folder, name.data, MIB, &text, &(struct error){0}) == 0 &&
            json_check(buffer_span(&text), &record, &(struct json_fault){0}))
            (void)json_read_entries(json_get(record, "host_paths"), grants);
    }
}

static int plan_host_paths(const struct builder_options *options, struct root_plan *plan,
                           struct error *err)
{
    AUTO(buffer_drop) struct buffer grants = {0};
    list_grants(options, &grants);
    char **cursor = options->words;
    for (const char *path; (path = builder_options_next(&cursor, OPTION_HOST_PATH));) {
        if (!span_has_entry(buffer_span(&grants), path))
            return error_set(err, EPERM, "the operator has not let guests see %s", path);
        if (plan_mount(plan, path, MOUNT_READ_ONLY, err) < 0)
            return error_result(err);
    }
    return 0;
}

static int plan_store_folder(const struct builder_options *options, const char *source,
                             enum mount_access access, struct root_step step,
                             struct root_plan *plan, struct error *err)
{
    AUTO(fd_drop) int folder = builder_options_open_in_store(options, source);
    step.tree = folder < 0 ? -1 : mount_copy_of(folder, access);
    if (step.tree < 0)
        return error_errno(err, "open %s in the store", source);
    add_step(plan, step);
    return 0;
}

/* Hidden names of Hutch's own, so that none can cover a program or climb out. */
static bool is_folder_target(const char *path)
{
    static const char targets[] =
        GUEST_DRAFT "\0" GUEST_PREVIOUS "\0" GUEST_PYTHON_PACKAGES "\0" GUEST_NODE_PACKAGES;
    return span_has_entry((struct span){targets, sizeof targets}, path);
}

static int plan_folders(const struct builder_options *options, const char *option,
                        enum mount_access access, struct root_plan *plan, struct error *err)
{
    char **cursor = options->words;
    for (const char *pair; (pair = builder_options_next(&cursor, option));) {
        const char *colon = strchr(pair, ':');
        if (!colon || !is_folder_target(colon + 1))
            return error_set(err, EINVAL, "%s is not a folder for guests", pair);
        AUTO(string_drop) char *source = span_copy((struct span){pair, (size_t)(colon - pair)});
        if (plan_store_folder(options, source, access,
                              (struct root_step){.kind = STEP_MOUNT, .path = colon + 1}, plan,
                              err) < 0)
            return error_result(err);
    }
    return 0;
}

static int plan_image(const struct builder_options *options, bool single_uid,
                      struct root_plan *plan, struct error *err)
{
    char **cursor = options->words;
    unsigned count = 0;
    for (const char *layer; (layer = builder_options_next(&cursor, OPTION_LAYER));) {
        AUTO(string_drop) char *path = string_format(LAYERS_FOLDER "/%u", count++);
        if (plan_store_folder(options, layer, MOUNT_READ_ONLY,
                              (struct root_step){.kind = STEP_LAYER, .path = path}, plan, err) < 0)
            return error_result(err);
    }
    /* apt heeds no variable for its CAs, and cannot switch to its own user without that uid. */
    const char *settings = string_format("Acquire::https::CaInfo \"" GUEST_CA_BUNDLE "\";\n%s",
                                         single_uid ? "APT::Sandbox::User \"root\";\n" : "");
    add_step(plan, (struct root_step){.kind = STEP_FILE,
                                      .path = "/etc/apt/apt.conf.d/00hutch",
                                      .content = span_of(settings)});
    add_step(plan, (struct root_step){.kind = STEP_LINK,
                                      .path = "/etc/profile.d/00hutch.sh",
                                      .content = span_of(GUEST_PROGRAMS "/hutch_profile.sh")});
    add_step(plan, (struct root_step){.kind = STEP_LINK,
                                      .path = GUEST_SPARE_COMMANDS "/sudo",
                                      .content = span_of("../hutch_sudo.sh")});
    return 0;
}

static int plan_gvisor(const struct builder_options *options, struct root_plan *plan,
                       struct error *err)
{
    const char *setup_dir = builder_options_first(options->words, OPTION_SETUP_DIR);
    AUTO(string_drop) char *source = string_format("%s/" GVISOR_FOLDER, setup_dir);
    if (!*setup_dir)
        return error_set(err, ENOENT, "there is no set-up folder");
    int tree = mount_copy(source, MOUNT_READ_ONLY);
    if (tree < 0)
        return error_errno(err, "run `hutch setup gvisor`, as %s cannot be opened", source);
    add_step(plan, (struct root_step){
                       .kind = STEP_MOUNT, .path = GUEST_PROGRAMS "/" GVISOR_FOLDER, .tree = tree});
    return 0;
}

int root_plan_realm(const struct builder_options *options, bool single_uid, struct root_plan *plan,
                    struct error *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "detach from the host's mounts");
    for (size_t i = 0; i < COUNT(fixed_steps); i++)
        add_step(plan, fixed_steps[i]);
    for (size_t i = 0; i < COUNT(devices); i++)
        if (plan_mount(plan, devices[i], MOUNT_DEVICE, err) < 0)
            return error_result(err);
    bool is_image = *builder_options_first(options->words, OPTION_LAYER);
    if ((is_image ? plan_image(options, single_uid, plan, err) : plan_system(plan, err)) < 0 ||
        (options->for_gvisor && plan_gvisor(options, plan, err) < 0) ||
        plan_host_paths(options, plan, err) < 0 ||
        plan_folders(options, OPTION_FOLDER, MOUNT_READ_ONLY, plan, err) < 0)
        return error_result(err);
    return plan_folders(options, OPTION_WRITABLE_FOLDER, MOUNT_WRITABLE, plan, err);
}
