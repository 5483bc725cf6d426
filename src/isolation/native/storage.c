#include "isolation/native/storage.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/packet.h"
#include "isolation/native/mounts.h"
#include "isolation/native/quota.h"

/* Any folder would do: it is covered only in this process's own mount namespace. */
#define GATHERING_SITE "/tmp"

struct gathering {
    const struct builder_options *keeper;
    struct part {
        int tree;
        char *path;
    } * parts;
    size_t count;
    struct buffer targets;
    bool needs_locking;
};

static int enter_own_namespace(const struct host_ids *ids, struct error *err)
{
    bool is_root = ids->count > 1;
    if (unshare(is_root ? CLONE_NEWNS : CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return error_errno(err, "create a mount namespace");
    struct host_ids own = {.uid = ids->uid, .gid = ids->gid, .count = 1, .root_ids = {0, 1}};
    if (!is_root && host_ids_map(getpid(), &own, err) < 0)
        return error_result(err);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "detach from the host's mounts");
    return 0;
}

/* Takes over the path. */
static int add_part(struct gathering *gathering, int folder, enum mount_access access, char *path)
{
    int tree = folder < 0 ? -1 : mount_copy_of(folder, access);
    APPEND(gathering->parts, gathering->count) = (struct part){tree, path};
    gathering->needs_locking |= access == MOUNT_READ_ONLY;
    return tree;
}

static int add_disk(struct gathering *gathering, const struct host_ids *ids, const char *path,
                    struct error *err)
{
    AUTO(fd_drop) int disk = builder_options_open_in_store(gathering->keeper, path);
    if (disk < 0 || host_ids_give_to_root_guest(ids, disk) < 0 ||
        add_part(gathering, disk, MOUNT_WRITABLE, string_format(STORAGE_DISK)) < 0)
        return error_errno(err, "open the sandbox's disk");
    return 0;
}

/* The host will run what these hold. The folder itself is a mount so that it cannot be replaced. */
static int guard_repository(struct gathering *gathering, int folder, unsigned index)
{
    static const struct {
        const char *path;
        enum mount_access access;
    } guarded[] = {{".git", MOUNT_WRITABLE},
                   {".git/hooks", MOUNT_READ_ONLY},
                   {".git/config", MOUNT_READ_ONLY}};
    for (size_t i = 0; i < COUNT(guarded); i++) {
        AUTO(fd_drop) int part = file_open_beneath(folder, guarded[i].path, O_PATH);
        struct stat status;
        if (part < 0 && path_was_absent())
            continue;
        if (part < 0 || fstat(part, &status) < 0 ||
            add_part(gathering, part, S_ISDIR(status.st_mode) ? guarded[i].access : MOUNT_READ_ONLY,
                     string_format(STORAGE_MOUNT "/%s", index, guarded[i].path)) < 0)
            return -1;
    }
    return 0;
}

static int add_mount(struct gathering *gathering, const char *wanted, unsigned index,
                     struct error *err)
{
    struct host_mount asked;
    struct host_mount granted = {0};
    char **cursor = gathering->keeper->words;
    bool found = false;
    for (const char *grant; !found && host_mount_read(span_of(wanted), &asked) &&
                            (grant = builder_options_next(&cursor, OPTION_MOUNTABLE));)
        found = host_mount_read(span_of(grant), &granted) && span_equals(granted.name, asked.name);
    if (!found || (asked.writable && !granted.writable))
        return error_set(err, EPERM, "the operator no longer allows the mount %s", wanted);
    AUTO(string_drop) char *path = span_copy(granted.path);
    AUTO(fd_drop) int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (add_part(gathering, folder, asked.writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY,
                 string_format(STORAGE_MOUNT, index)) < 0 ||
        (asked.writable && guard_repository(gathering, folder, index) < 0))
        return error_errno(err, "open %s", path);
    buffer_printf(&gathering->targets, "%.*s%c", (int)asked.path.size, asked.path.data, 0);
    return 0;
}

static int open_parts(struct gathering *gathering, const struct host_ids *ids, char **words,
                      struct error *err)
{
    if (add_disk(gathering, ids, builder_options_first(words, OPTION_DISK), err) < 0)
        return error_result(err);
    char **cursor = words;
    unsigned index = 0;
    for (const char *path; (path = builder_options_next(&cursor, OPTION_LAYER));) {
        AUTO(fd_drop) int layer = builder_options_open_in_store(gathering->keeper, path);
        if (add_part(gathering, layer, MOUNT_READ_ONLY, string_format(STORAGE_LAYER, index++)) < 0)
            return error_errno(err, "open %s in the store", path);
    }
    cursor = words;
    index = 0;
    for (const char *wanted; (wanted = builder_options_next(&cursor, OPTION_MOUNT));)
        if (add_mount(gathering, wanted, index++, err) < 0)
            return error_result(err);
    return 0;
}

static int gather(const struct gathering *gathering, struct error *err)
{
    if (mount("storage", GATHERING_SITE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755,size=1m") < 0 ||
        chdir(GATHERING_SITE) < 0)
        return error_errno(err, "make a place for the sandbox's folders");
    AUTO(fd_drop) int targets = open(STORAGE_TARGETS, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (targets < 0 || fd_write_all(targets, gathering->targets.data, gathering->targets.size) < 0)
        return error_errno(err, "list the sandbox's mounts");
    for (size_t i = 0; i < gathering->count; i++)
        if (mount_attach(gathering->parts[i].tree, gathering->parts[i].path, err) < 0)
            return error_result(err);
    /* As in realm_start.h: passing into another user namespace fixes what is read-only. */
    if (gathering->needs_locking && unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return error_errno(err, "lock the sandbox's mounts");
    int tree = mount_copy(".", MOUNT_AS_IT_IS);
    return tree < 0 ? error_errno(err, "detach the sandbox's folders") : tree;
}

static void answer(int socket, const struct error *err, int tree)
{
    (void)packet_send(socket, err, sizeof *err,
                      &(struct packet_fds){.fd = {tree}, .count = tree >= 0});
}

static void send_tree(const struct builder_options *keeper, const struct host_ids *ids,
                      char **words, int socket)
{
    struct error err = {0};
    struct gathering gathering = {.keeper = keeper};
    bool opened =
        enter_own_namespace(ids, &err) == 0 && open_parts(&gathering, ids, words, &err) == 0;
    answer(socket, &err, opened ? gather(&gathering, &err) : -1);
}

/*
 * Mounting overlayfs creates files, so a full disk could never be started again, even to be
 * emptied. The limit is therefore off until the mount is made, which is before any guest runs.
 */
static int send_tree_under_quota(const struct builder_options *keeper, const struct host_ids *ids,
                                 char **words, unsigned quota_mb, int socket, struct error *err)
{
    AUTO(fd_drop)
    int disk = builder_options_open_in_store(keeper, builder_options_first(words, OPTION_DISK));
    if (disk < 0)
        return error_errno(err, "open the sandbox's disk");
    if (quota_apply(disk, QUOTA_UNLIMITED, err) < 0)
        return error_result(err);
    /* Gathering gives up the right to set quotas. */
    pid_t gatherer = fork();
    if (gatherer < 0)
        return error_errno(err, "start a process");
    if (gatherer == 0) {
        send_tree(keeper, ids, words, socket);
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    if (TEMP_FAILURE_RETRY(waitpid(gatherer, &status, 0)) < 0 || status != 0)
        return error_set(err, ESRCH, "the process that gathers the sandbox's folders died");
    (void)TEMP_FAILURE_RETRY(read(socket, &(char){0}, 1));
    return quota_apply(disk, quota_mb, err);
}

void storage_fetch(const struct builder_options *keeper, const struct host_ids *ids, char **words,
                   unsigned quota_mb, int socket)
{
    struct error err = {0};
    pid_t pid = fork();
    if (pid > 0)
        return;
    if (pid < 0)
        (void)error_errno(&err, "start a process");
    else if (quota_mb == 0)
        send_tree(keeper, ids, words, socket);
    else
        (void)send_tree_under_quota(keeper, ids, words, quota_mb, socket, &err);
    answer(socket, &err, -1);
    if (pid == 0)
        _exit(EXIT_SUCCESS);
}

int storage_receive(int socket, struct error *err)
{
    struct packet_fds fds;
    if (packet_receive(socket, err, sizeof *err, &fds) != sizeof *err)
        return error_set(err, ESRCH, "the keeper did not send the sandbox's disk");
    return fds.count == 1 ? fds.fd[0] : error_result(err);
}

int storage_await_limit(int socket, struct error *err)
{
    if (shutdown(socket, SHUT_WR) < 0 ||
        packet_receive(socket, err, sizeof *err, NULL) != sizeof *err)
        return error_set(err, ESRCH, "the keeper did not limit the sandbox's disk");
    return err->code != 0 ? error_result(err) : 0;
}
