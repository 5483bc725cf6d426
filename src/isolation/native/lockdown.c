#include "isolation/native/lockdown.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "guest/protocol.h"
#include "syscall_filters.h"

/* Enough to install packages and to switch users; none of them reaches beyond files and uids. */
#define ROOT_CAPABILITIES                                                                          \
    (1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID |              \
     1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_KILL)

/* Landlock's interface, stated here because the headers we build with may predate it. */
enum {
    MAY_EXECUTE = 1 << 0,
    MAY_WRITE_FILE = 1 << 1,
    MAY_READ_FILE = 1 << 2,
    MAY_READ_FOLDER = 1 << 3,
    MAY_ALL_OF_ABI_1 = (1 << 13) - 1,
    MAY_ALL_OF_ABI_2 = (1 << 14) - 1,
    MAY_TRUNCATE = 1 << 14,          /* ABI 3 */
    MAY_CONNECT_TO_SOCKET = 1 << 16, /* ABI 9 */
    LANDLOCK_PATH_RULE = 1,
};

struct __attribute__((packed)) landlock_path_rule {
    uint64_t allowed;
    int32_t folder;
};

static int load_filter(const struct sock_filter *steps, size_t count, struct error *err)
{
    struct sock_fprog program = {.len = (unsigned short)count,
                                 .filter = (struct sock_filter *)steps};
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_errno(err, "load the seccomp filter");
    return 0;
}

int lockdown_outer(bool for_gvisor, struct error *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "set no_new_privs");
    if (for_gvisor)
        return load_filter(outer_filter_for_gvisor, COUNT(outer_filter_for_gvisor), err);
    return load_filter(outer_filter, COUNT(outer_filter), err);
}

static int apply_landlock(const struct confinement *confinement, struct error *err)
{
    int abi = confinement->landlock_abi;
    const struct {
        const char *path;
        uint64_t allowed;
    } rules[] = {
        {.path = "/",
         .allowed =
             confinement->as_root ? UINT64_MAX : MAY_EXECUTE | MAY_READ_FILE | MAY_READ_FOLDER},
        {.path = "/dev", .allowed = MAY_WRITE_FILE},
        {.path = "/dev/shm", .allowed = UINT64_MAX},
        {.path = "/tmp", .allowed = UINT64_MAX},
        {.path = GUEST_WORKSPACE, .allowed = UINT64_MAX},
    };
    uint64_t handled =
        MAY_ALL_OF_ABI_2 | (abi >= 3 ? MAY_TRUNCATE : 0) | (abi >= 9 ? MAY_CONNECT_TO_SOCKET : 0);
    AUTO(fd_drop)
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return error_errno(err, "create a Landlock ruleset");
    /* A writable root needs only the first rule: the other paths are then the guest's. */
    for (size_t i = 0; i < (confinement->as_root ? 1 : COUNT(rules)); i++) {
        AUTO(fd_drop) int folder = open(rules[i].path, O_PATH | O_CLOEXEC);
        struct landlock_path_rule rule = {.allowed = rules[i].allowed & handled, .folder = folder};
        if (folder < 0 || syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_PATH_RULE, &rule, 0) < 0)
            return error_errno(err, "add the Landlock rule for %s", rules[i].path);
    }
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return error_errno(err, "apply Landlock");
    return 0;
}

static int lower_rlimit(int resource, rlim_t value, struct error *err)
{
    /* EPERM: the host's own limit is lower, and stays. */
    if (setrlimit(resource, &(struct rlimit){value, value}) < 0 && errno != EPERM)
        return error_errno(err, "set resource limit %d", resource);
    return 0;
}

int lockdown_limit_open_files(const struct confinement *confinement, struct error *err)
{
    return lower_rlimit(RLIMIT_NOFILE, confinement->shape.open_files, err);
}

static int apply_rlimits(const struct confinement *confinement, struct error *err)
{
    const struct sandbox_shape *shape = &confinement->shape;
    const struct {
        int resource;
        rlim_t value;
    } limits[] = {

        /* Counted per user namespace. A cgroup does the same job and also records each refusal. */
        {.resource = RLIMIT_NPROC,
         .value = confinement->hard_limits ? RLIM_INFINITY : shape->processes + 1},
        /* Zero would let the kernel pipe a dump to the host's crash reporter; one does not. */
        {.resource = RLIMIT_CORE, .value = 1},
        /* Where the limit on a disk is only polled, at least no single file can jump it. gVisor's
           memory is one file, so its sentry applies this instead. */
        {.resource = RLIMIT_FSIZE,
         .value = confinement->on_disk && !confinement->for_gvisor ? shape->disk_mb * MIB
                                                                   : RLIM_INFINITY},
        {.resource = RLIMIT_SIGPENDING, .value = 256},
        {.resource = RLIMIT_MEMLOCK, .value = 64 * KIB},
        {.resource = RLIMIT_MSGQUEUE, .value = 0},
        {.resource = RLIMIT_NICE, .value = 0},
        {.resource = RLIMIT_RTPRIO, .value = 0},
    };
    for (size_t i = 0; i < COUNT(limits); i++)
        if (lower_rlimit(limits[i].resource, limits[i].value, err) < 0)
            return error_result(err);
    return 0;
}

static int drop_capabilities(uint32_t kept, struct error *err)
{
    int capability = 0;
    while ((capability < 32 && kept >> capability & 1) ||
           prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
        capability++;
    if (errno != EINVAL || capability <= CAP_AUDIT_READ)
        return error_errno(err, "empty the capability bounding set");
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {
        {.effective = kept, .permitted = kept}};
    if (syscall(SYS_capset, &header, sets) < 0)
        return error_errno(err, "drop capabilities");
    return 0;
}

int lockdown_template(struct error *err)
{
    /* The filter fixes the core limit, so a fork could not set it. */
    if (lower_rlimit(RLIMIT_CORE, 1, err) < 0 || drop_capabilities(1U << CAP_SYS_ADMIN, err) < 0)
        return error_result(err);
    return load_filter(template_filter, COUNT(template_filter), err);
}

int lockdown_enter_cgroups(const int *entrances, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (write(entrances[i], "0", 1) != 1)
            return error_errno(err, "enter the sandbox's cgroup");
    return 0;
}

int lockdown_become_guest(const struct confinement *confinement, struct error *err)
{
    unsigned id = confinement->as_root || confinement->for_gvisor ? 0 : GUEST_ID;
    /* Raw calls: the C library's would signal threads that a fork has left behind. */
    if (syscall(SYS_setresgid, id, id, id) < 0 || syscall(SYS_setresuid, id, id, id) < 0)
        return error_errno(err, "become the sandbox's user");
    if (setsid() < 0)
        return error_errno(err, "start a session");
    return 0;
}

static int forgive_chown(const struct confinement *confinement, struct error *err)
{
    bool is_needed = confinement->as_root && confinement->single_uid;
    return is_needed ? load_filter(single_uid_filter, COUNT(single_uid_filter), err) : 0;
}

int lockdown_around_gvisor(const struct confinement *confinement, struct error *err)
{
    if (apply_rlimits(confinement, err) < 0 || lockdown_limit_open_files(confinement, err) < 0)
        return error_result(err);
    return forgive_chown(confinement, err);
}

int lockdown_finish(const struct confinement *confinement, struct error *err)
{
    if (chdir(GUEST_WORKSPACE) < 0)
        return error_errno(err, "enter " GUEST_WORKSPACE);
    return lockdown_confine(confinement, err);
}

int lockdown_confine(const struct confinement *confinement, struct error *err)
{
    if ((confinement->landlock_abi > 0 && apply_landlock(confinement, err) < 0) ||
        apply_rlimits(confinement, err) < 0 ||
        drop_capabilities(confinement->as_root ? ROOT_CAPABILITIES : 0, err) < 0 ||
        forgive_chown(confinement, err) < 0)
        return error_result(err);
    if (confinement->hard_limits)
        return load_filter(inner_filter, COUNT(inner_filter), err);
    return load_filter(inner_filter_for_soft_limits, COUNT(inner_filter_for_soft_limits), err);
}

static int allow_only_reading(const int *folders, size_t count, struct error *err)
{
    uint64_t handled = MAY_ALL_OF_ABI_1;
    AUTO(fd_drop)
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0)
        return error_errno(err, "create a Landlock ruleset");
    for (size_t i = 0; i < count; i++) {
        struct landlock_path_rule rule = {MAY_READ_FILE | MAY_READ_FOLDER, folders[i]};
        if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_PATH_RULE, &rule, 0) < 0)
            return error_errno(err, "add a Landlock rule");
    }
    return syscall(SYS_landlock_restrict_self, ruleset, 0) < 0 ? error_errno(err, "apply Landlock")
                                                               : 0;
}

int lockdown_wasm(const int *folders, size_t count, struct error *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "protect the process");
    if (lockdown_landlock_version() != 0 && allow_only_reading(folders, count, err) < 0)
        return error_result(err);
    return load_filter(wasm_filter, COUNT(wasm_filter), err);
}
