/* Finds the cgroup that Hutch was started in, and makes a home for sandboxes beneath it. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/random.h"
#include "isolation/native/cgroup.h"

#define HOME_PREFIX "hutch-"
#define SERVER_LEAF "server"

static const char *const controller_names[CONTROLLER_COUNT] = {"memory", "pids", "cpu", "cpuacct"};

static struct span nth_word(struct span line, char separator, unsigned index)
{
    struct span word = {0};
    for (unsigned i = 0; i <= index; i++)
        if (!span_split(&line, separator, &word))
            return (struct span){0};
    return word;
}

/* Our cgroup's path within a v1 controller's hierarchy, or within v2's for NULL. */
static char *membership(struct span table, const char *controller)
{
    for (struct span line, id, controllers; span_split(&table, '\n', &line);) {
        if (!span_split(&line, ':', &id) || !span_split(&line, ':', &controllers))
            continue;
        if (controller ? span_list_has(controllers, ',', span_of(controller)) : span_is(id, "0"))
            return span_copy(line);
    }
    return NULL;
}

/* Where that cgroup is mounted; NULL if it is not. */
static char *locate(struct span memberships, struct span mounts, const char *controller)
{
    AUTO(string_drop) char *own = membership(memberships, controller);
    for (struct span line; own && span_split(&mounts, '\n', &line);) {
        const char *dash = memmem(line.data, line.size, " - ", 3);
        if (!dash)
            continue;
        struct span tail = span_from(line, (size_t)(dash - line.data) + 3);
        if (!span_is(nth_word(tail, ' ', 0), controller ? "cgroup" : "cgroup2") ||
            (controller && !span_list_has(nth_word(tail, ' ', 2), ',', span_of(controller))))
            continue;
        AUTO(string_drop) char *root = span_copy(nth_word(line, ' ', 3));
        AUTO(string_drop) char *mount_point = span_copy(nth_word(line, ' ', 4));
        if (path_is_within(own, root))
            return string_format("%s%s", mount_point, own + (root[1] ? strlen(root) : 0));
    }
    return NULL;
}

/* Returns a set of bits. A list that cannot be read must not pass for an empty one. */
static int read_controllers(int folder, const char *file, struct error *err)
{
    AUTO(buffer_drop) struct buffer list = {0};
    if (file_read(folder, file, MIB, &list, err) < 0)
        return error_result(err);
    int set = 0;
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        if (span_list_has(buffer_span(&list), ' ', span_of(controller_names[controller])))
            set |= 1 << controller;
    return set;
}

static bool has_essentials(int set)
{
    return set & 1 << CONTROLLER_MEMORY && set & 1 << CONTROLLER_PIDS;
}

static void remove_children(int folder, const char *spared);

static void remove_cgroup(int parent, const char *name)
{
    AUTO(fd_drop) int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    remove_children(folder, "");
    for (int tries = 0; tries < 200; tries++) {
        if (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno != EBUSY)
            break;
        (void)nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
    }
}

static void remove_children(int folder, const char *spared)
{
    DIR *listing = fdopendir(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && strcmp(entry->d_name, ".") != 0 &&
            strcmp(entry->d_name, "..") != 0 && strcmp(entry->d_name, spared) != 0)
            remove_cgroup(folder, entry->d_name);
    (void)closedir(listing);
}

/* A live keeper holds a lock on its home, so one that can be locked was left by a killed keeper. */
static void remove_abandoned_homes(int start)
{
    DIR *listing = fdopendir(openat(start, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        struct span name = span_of(entry->d_name);
        if (!span_starts_with(name, HOME_PREFIX) || name.size != strlen(HOME_PREFIX) + 12 ||
            strspn(name.data + strlen(HOME_PREFIX), "0123456789abcdef") != 12)
            continue;
        AUTO(fd_drop) int home = openat(start, name.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (home >= 0 && flock(home, LOCK_EX | LOCK_NB) == 0)
            remove_cgroup(start, name.data);
    }
    (void)closedir(listing);
}

/* Takes over start_path. Returns the hierarchy's place in the tree. */
static int add_hierarchy(struct cgroup_home *home, char *start_path, uid_t owner, struct error *err)
{
    AUTO(string_drop) char *path = start_path;
    for (int i = 0; i < home->tree.count; i++)
        if (strcmp(home->start[i], path) == 0)
            return i;
    AUTO(fd_drop) int start = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (start < 0 || faccessat(start, ".", W_OK, 0) < 0)
        return error_errno(err, "this user may not create cgroups in %s", path);
    /* Keepers that start together take turns, or one could sweep the other's new home. */
    for (int tries = 0; flock(start, LOCK_EX | LOCK_NB) < 0 && tries < 1000; tries++)
        (void)nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    remove_abandoned_homes(start);
    if (mkdirat(start, home->name, 0755) < 0)
        return error_errno(err, "create a cgroup in %s", path);

    int index = home->tree.count++;
    int folder = openat(start, home->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    home->start[index] = string_format("%s", path);
    home->tree.folder[index] = folder;
    if (folder < 0 || flock(folder, LOCK_EX | LOCK_NB) < 0 ||

        fchownat(folder, "cgroup.procs", owner, (gid_t)-1, 0) < 0)
        return error_errno(err, "take over %s/%s", path, home->name);
    return index;
}

static bool is_withheld(int code)
{
    return code == ENOENT || code == EACCES || code == EPERM || code == EROFS;
}

static int open_v1(struct cgroup_home *home, struct span memberships, struct span mounts,
                   uid_t owner, struct error *err)
{
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++) {
        char *path = locate(memberships, mounts, controller_names[controller]);
        int index =
            path ? add_hierarchy(home, path, owner, err)
                 : error_set(err, ENOENT, "the %s controller is not available to this process",
                             controller_names[controller]);
        if (index < 0 && (controller <= CONTROLLER_PIDS || !is_withheld(err->code)))
            return index;
        home->tree.index[controller] = index < 0 ? -1 : index;
    }
    home->tree.version = 1;
    return 0;
}

static int check_alone(int start, const char *path, pid_t server, struct error *err)
{
    AUTO(buffer_drop) struct buffer list = {0};
    if (file_read(start, "cgroup.procs", 64 * MIB, &list, err) < 0)
        return error_result(err);
    struct span members = buffer_span(&list);
    for (struct span line; span_split(&members, '\n', &line);) {
        long pid = strtol(line.data, NULL, 10);
        if (pid != server && pid != getpid())
            return error_set(err, EBUSY, "other processes share the cgroup %s", path);
    }
    return 0;
}

static int move_hutch(const struct cgroup_home *home, int folder, const char *file,
                      struct error *err)
{
    /* The server may be gone by the time we move back. */
    if (getppid() == home->server && file_set(folder, file, err, "%d", home->server) < 0)
        return error_result(err);
    return file_set(folder, file, err, "0");
}

static int switch_controllers(int folder, char sign, struct error *err)
{
    int available = read_controllers(folder, "cgroup.controllers", err);
    if (available < 0)
        return available;
    bool has_cpu = available & 1 << CONTROLLER_CPU;
    return file_set(folder, "cgroup.subtree_control", err,
                    has_cpu ? "%cmemory %cpids %ccpu" : "%cmemory %cpids", sign, sign, sign);
}

static int open_v2(struct cgroup_home *home, int start, const char *path, uid_t owner,
                   struct error *err)
{
    int enabled = read_controllers(start, "cgroup.subtree_control", err);
    if (enabled < 0)
        return enabled;
    /* Only the root cgroup can both hold processes and already offer controllers to children. */
    bool offered = has_essentials(enabled);
    if ((!offered && check_alone(start, path, home->server, err) < 0) ||
        add_hierarchy(home, string_format("%s", path), owner, err) < 0)
        return error_result(err);
    int folder = home->tree.folder[0];
    if (mkdirat(folder, SERVER_LEAF, 0755) < 0)
        return error_errno(err, "create a cgroup in %s", path);
    home->moved = true;
    home->enabled_controllers = !offered;
    if (move_hutch(home, folder, SERVER_LEAF "/cgroup.procs", err) < 0 ||
        (!offered && switch_controllers(start, '+', err) < 0) ||
        switch_controllers(folder, '+', err) < 0)
        return error_context(err, "delegate %s", path);
    for (enum controller controller = 0; controller < CONTROLLER_COUNT; controller++)
        home->tree.index[controller] = 0;
    int available = read_controllers(folder, "cgroup.controllers", err);
    if (available < 0)
        return available;
    if (!(available & 1 << CONTROLLER_CPU))
        home->tree.index[CONTROLLER_CPU] = -1;
    /* Busy guests must not slow down the processes that time them out. Absent without the
     * controller. */
    (void)file_set(folder, SERVER_LEAF "/cpu.weight", err, "2000");
    home->tree.version = 2;
    return 0;
}

static int open_either(struct cgroup_home *home, uid_t owner, struct error *err)
{
    AUTO(buffer_drop) struct buffer memberships = {0};
    AUTO(buffer_drop) struct buffer mounts = {0};
    if (file_read(AT_FDCWD, "/proc/self/cgroup", MIB, &memberships, err) < 0 ||
        file_read(AT_FDCWD, "/proc/self/mountinfo", 64 * MIB, &mounts, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *unified = locate(buffer_span(&memberships), buffer_span(&mounts), NULL);
    AUTO(fd_drop) int start = unified ? open(unified, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct error unread;
    int available = !unified    ? 0
                    : start < 0 ? error_errno(&unread, "open %s", unified)
                                : read_controllers(start, "cgroup.controllers", &unread);
    if (available >= 0 && has_essentials(available))
        return open_v2(home, start, unified, owner, err);
    /* A host may have both. */
    int result = open_v1(home, buffer_span(&memberships), buffer_span(&mounts), owner, err);
    if (result < 0 && err->code == ENOENT && available < 0)
        *err = unread;
    return result < 0 ? error_result(err) : 0;
}

int cgroup_home_open(struct cgroup_home *home, pid_t server, uid_t owner, struct error *err)
{
    AUTO(buffer_drop) struct buffer suffix = {0};
    random_add_hex(&suffix, 12);
    *home = (struct cgroup_home){.server = server};
    (void)snprintf(home->name, sizeof home->name, HOME_PREFIX "%s", suffix.data);
    if (open_either(home, owner, err) == 0)
        return 0;
    cgroup_home_close(home);
    return error_result(err);
}

int cgroup_home_add_branch(const struct cgroup_home *home, const char *name, uid_t owner,
                           struct error *err)
{
    for (int i = 0; i < home->tree.count; i++) {
        AUTO(fd_drop) int branch = -1;
        if (mkdirat(home->tree.folder[i], name, 0755) < 0 ||
            (branch = openat(home->tree.folder[i], name, O_RDONLY | O_CLOEXEC)) < 0 ||
            fchown(branch, owner, (gid_t)-1) < 0 ||
            /* So that a template's fork may move from one leaf of the branch to another. */
            fchownat(branch, "cgroup.procs", owner, (gid_t)-1, 0) < 0)
            return error_errno(err, "create a cgroup for the builder");
        if (home->tree.version == 2 && switch_controllers(branch, '+', err) < 0)
            return error_result(err);
    }
    return 0;
}

void cgroup_home_remove_branch(const struct cgroup_home *home, const char *name)
{
    for (int i = 0; i < home->tree.count; i++)
        remove_cgroup(home->tree.folder[i], name);
}

void cgroup_home_close(struct cgroup_home *home)
{
    struct error ignored;
    for (int i = 0; i < home->tree.count; i++) {
        remove_children(home->tree.folder[i], home->moved ? SERVER_LEAF : "");
        AUTO(fd_drop) int start = open(home->start[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (home->moved) {
            (void)switch_controllers(home->tree.folder[i], '-', &ignored);
            if (home->enabled_controllers)
                (void)switch_controllers(start, '-', &ignored);
            (void)move_hutch(home, start, "cgroup.procs", &ignored);
            remove_children(home->tree.folder[i], "");
        }
        (void)unlinkat(start, home->name, AT_REMOVEDIR);
        fd_drop(&home->tree.folder[i]);
        string_drop(&home->start[i]);
    }
    *home = (struct cgroup_home){0};
}
