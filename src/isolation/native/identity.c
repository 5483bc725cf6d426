#include "isolation/native/identity.h"

#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

#define MAPPED_IDS (1UL + MAX_SANDBOXES)
#define BLOCK_SIZE (MAPPED_IDS + 1)
#define SYSTEM_IDS 65536U

/* The calling process's own. */
struct id_maps {
    struct buffer uids;
    struct buffer gids;
};

static void id_maps_drop(struct id_maps *maps)
{
    buffer_drop(&maps->uids);
    buffer_drop(&maps->gids);
}

/* A kernel without user namespaces has none, and there every id may be used. */
static int read_map(const char *path, struct buffer *map, struct error *err)
{
    if (file_read(AT_FDCWD, path, MIB, map, err) == 0)
        return 0;
    if (err->code != ENOENT)
        return error_result(err);
    buffer_add_text(map, "0 0 4294967295\n");
    return 0;
}

static bool is_in_map(const struct buffer *map, unsigned long first, unsigned long count)
{
    struct span lines = buffer_span(map);
    for (struct span line; span_split(&lines, '\n', &line);) {
        char *rest = NULL;
        unsigned long start = strtoul(line.data, &rest, 10);
        (void)strtoul(rest, &rest, 10);
        if (start <= first && first + count <= start + strtoul(rest, NULL, 10))
            return true;
    }
    return false;
}

static bool is_mapped(const struct id_maps *maps, unsigned long first, unsigned long count)
{
    return is_in_map(&maps->uids, first, count) && is_in_map(&maps->gids, first, count);
}

int host_ids_choose(struct host_ids *ids, struct error *err)
{
    /* Far above accounts and /etc/subuid; failing that, the top of a container's 65536. */
    static const unsigned long candidates[] = {0x70000000, 65534 - BLOCK_SIZE};
    *ids = (struct host_ids){.uid = geteuid(), .gid = getegid(), .count = 1, .root_ids = {0, 1}};
    if (ids->uid != 0)
        return 0;
    AUTO(id_maps_drop) struct id_maps maps = {0};
    if (read_map("/proc/self/uid_map", &maps.uids, err) < 0 ||
        read_map("/proc/self/gid_map", &maps.gids, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT(candidates); i++) {
        if (!is_mapped(&maps, candidates[i], BLOCK_SIZE))
            continue;
        ids->uid = ids->gid = (uid_t)candidates[i];
        ids->count = MAPPED_IDS;
        if (i == 0 && is_mapped(&maps, candidates[i] + SYSTEM_IDS, SYSTEM_IDS))
            ids->root_ids = (struct id_range){SYSTEM_IDS, SYSTEM_IDS};
        return 0;
    }
    /* Root in name only, as under `unshare -r`: the kernel's own files belong to someone else. */
    if (faccessat(AT_FDCWD, "/proc/sys/kernel/core_pattern", W_OK, 0) < 0 && errno == EACCES)
        return 0;
    return error_set(
        err, EPERM,
        "running as root with no spare uids for guests; start Hutch as an ordinary user");
}

/* The start of the user's first range that is large enough, or zero. Sets err only at a fault. */
static unsigned find_subordinates(const char *file, const char *user, uid_t uid, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(string_drop) char *number = string_format("%u", uid);
    struct error why;
    if (file_read(AT_FDCWD, file, 16 * MIB, &text, &why) < 0) {
        if (why.code != ENOENT && why.code != EACCES)
            *err = why;
        return 0;
    }
    struct span lines = buffer_span(&text);
    for (struct span line, name, first; span_split(&lines, '\n', &line);)
        if (span_split(&line, ':', &name) && span_split(&line, ':', &first) && name.size > 0 &&
            (span_is(name, user) || span_is(name, number)) &&
            strtoul(line.data, NULL, 10) >= SYSTEM_IDS - 1)
            return (unsigned)strtoul(first.data, NULL, 10);
    return 0;
}

int host_ids_add_subordinates(struct host_ids *ids, const char *user, struct error *err)
{
    if (ids->count > 1)
        return 0;
    err->code = 0;
    uid_t uid = find_subordinates("/etc/subuid", user, ids->uid, err);
    gid_t gid = find_subordinates("/etc/subgid", user, ids->uid, err);
    if (uid == 0 || gid == 0)
        return -err->code;
    ids->subordinate_uid = uid;
    ids->subordinate_gid = gid;
    ids->root_ids.count = SYSTEM_IDS;
    return 0;
}

static int write_maps(pid_t pid, const char *uids, const char *gids, bool deny_setgroups,
                      struct error *err)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d", pid);
    AUTO(fd_drop) int process = open(path, O_PATH | O_CLOEXEC);
    if (process < 0)
        return error_errno(err, "open %s", path);
    if ((deny_setgroups && file_set(process, "setgroups", err, "deny") < 0) ||
        file_set(process, "uid_map", err, "%s", uids) < 0 ||
        file_set(process, "gid_map", err, "%s", gids) < 0)
        return error_context(err, "map a user namespace");
    return 0;
}

/* Only the host's own set-uid helpers can map subordinate ids. */
static bool run_mapper(const char *program, pid_t pid, unsigned own, unsigned subordinate)
{
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, program);
    const unsigned numbers[] = {(unsigned)pid, 0, own, 1, 1, subordinate, SYSTEM_IDS - 1};
    for (size_t i = 0; i < COUNT(numbers); i++)
        buffer_printf(&words, "%u%c", numbers[i], 0);
    pid_t mapper = fork();
    if (mapper == 0) {
        if (fd_close_range(STDERR_FILENO + 1, ~0U) == 0)
            execve(program, buffer_entries(&words), (char *[]){NULL});
        _exit(EXIT_FAILURE);
    }
    int status = -1;
    return mapper > 0 && TEMP_FAILURE_RETRY(waitpid(mapper, &status, 0)) == mapper && status == 0;
}

/* The lines of a map that puts the outer namespace's ids at base and above. */
static char *block_at(const struct host_ids *ids, unsigned base)
{
    struct id_range root = ids->root_ids;
    if (root.first == 0)
        return string_format("0 %u %u", base, ids->count > root.count ? ids->count : root.count);
    return string_format("0 %u %u\n%u %u %u", base, ids->count, root.first, base + root.first,
                         root.count);
}

int host_ids_map(pid_t pid, struct host_ids *ids, struct error *err)
{
    if (ids->subordinate_uid &&
        run_mapper("/usr/bin/newuidmap", pid, ids->uid, ids->subordinate_uid))
        return run_mapper("/usr/bin/newgidmap", pid, ids->gid, ids->subordinate_gid)
                   ? 0
                   : error_set(err, EPERM, "newgidmap refused what /etc/subgid grants");
    if (ids->subordinate_uid)
        *ids = (struct host_ids){.uid = ids->uid, .gid = ids->gid, .count = 1, .root_ids = {0, 1}};
    AUTO(string_drop) char *uids = block_at(ids, ids->uid);
    AUTO(string_drop) char *gids = block_at(ids, ids->gid);
    return write_maps(pid, uids, gids, ids->count == 1, err);
}

int host_ids_map_again(pid_t pid, const struct host_ids *ids, struct error *err)
{
    /* Each line must lie within one line of the parent's map. */
    AUTO(string_drop)
    char *map =
        ids->subordinate_uid ? string_format("0 0 1\n1 1 %u", SYSTEM_IDS - 1) : block_at(ids, 0);
    return write_maps(pid, map, map, false, err);
}

int id_range_map(pid_t pid, unsigned inside_id, struct id_range range, struct error *err)
{
    char map[96];
    if (range.count == 1)
        (void)snprintf(map, sizeof map, "%u %u 1", inside_id, range.first);
    else /* In two lines, as the parent may have them. */
        (void)snprintf(map, sizeof map, "%u %u 1\n%u %u %u", inside_id, range.first, inside_id + 1,
                       range.first + 1, range.count - 1);
    return write_maps(pid, map, map, range.count == 1, err);
}

int host_ids_give_to_root_guest(const struct host_ids *ids, int folder)
{
    uid_t guest = ids->uid + ids->root_ids.first;
    return ids->count > 1 ? fchownat(folder, "", guest, guest, AT_EMPTY_PATH) : 0;
}

int host_ids_server(uid_t *out, struct error *err)
{
    struct host_ids ids;
    if (host_ids_choose(&ids, err) < 0)
        return error_result(err);
    *out = ids.count > 1 ? ids.uid + ids.count : (uid_t)-1;
    return 0;
}

int host_ids_shed_root(struct error *err)
{
    uid_t id = (uid_t)-1;
    if (host_ids_server(&id, err) < 0)
        return error_result(err);
    if (id != (uid_t)-1 &&
        (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0))
        return error_errno(err, "give up root");
    return 0;
}
