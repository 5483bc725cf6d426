#include "isolation/native/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"

#define MAPPED_IDS (1UL + MAX_SANDBOXES)
#define BLOCK_SIZE (MAPPED_IDS + 1)

static bool is_mapped(const char *map_file, unsigned long first, unsigned long count,
                      unsigned long *outside)
{
    char text[4096];
    struct span lines = file_peek(AT_FDCWD, map_file, text, sizeof text);
    for (struct span line; span_split(&lines, '\n', &line);) {
        char *rest = NULL;
        unsigned long start = strtoul(line.data, &rest, 10);
        *outside = strtoul(rest, &rest, 10);
        if (start <= first && first + count <= start + strtoul(rest, NULL, 10))
            return true;
    }
    return false;
}

int host_ids_choose(struct host_ids *ids, struct error *err)
{
    /* Far above accounts and /etc/subuid; failing that, the top of a container's 65536. */
    static const unsigned long candidates[] = {0x70000000, 65534 - BLOCK_SIZE};
    unsigned long outside = 0;
    *ids = (struct host_ids){.uid = geteuid(), .gid = getegid(), .count = 1};
    if (ids->uid != 0)
        return 0;
    for (size_t i = 0; i < COUNT(candidates); i++) {
        if (is_mapped("/proc/self/uid_map", candidates[i], BLOCK_SIZE, &outside) &&
            is_mapped("/proc/self/gid_map", candidates[i], BLOCK_SIZE, &outside)) {
            *ids = (struct host_ids){(uid_t)candidates[i], (gid_t)candidates[i], MAPPED_IDS};
            return 0;
        }
    }
    /* Root in name only, as under `unshare -r`: the kernel's own files belong to someone else. */
    if (faccessat(AT_FDCWD, "/proc/sys/kernel/core_pattern", W_OK, 0) < 0 && errno == EACCES)
        return 0;
    return error_set(
        err, EPERM,
        "running as root with no spare uids for guests; start Hutch as an ordinary user");
}

int host_ids_map(pid_t pid, unsigned inside_id, const struct host_ids *ids, bool deny_setgroups,
                 struct error *err)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d", pid);
    AUTO(fd_drop) int process = open(path, O_PATH | O_CLOEXEC);
    if (process < 0)
        return error_errno(err, "open %s", path);
    if ((deny_setgroups && file_set(process, "setgroups", err, "deny") < 0) ||
        file_set(process, "uid_map", err, "%u %u %u", inside_id, ids->uid, ids->count) < 0 ||
        file_set(process, "gid_map", err, "%u %u %u", inside_id, ids->gid, ids->count) < 0)
        return error_context(err, "map a user namespace");
    return 0;
}

int host_ids_shed_root(struct error *err)
{
    struct host_ids ids;
    if (host_ids_choose(&ids, err) < 0)
        return error_result(err);
    uid_t id = ids.uid + ids.count;
    if (ids.count > 1 &&
        (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0))
        return error_errno(err, "give up root");
    return 0;
}
