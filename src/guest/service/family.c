#include "guest/service/family.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"

/* A family that forks faster than it is stopped is killed as it stands after this many looks. */
#define MAX_FREEZING_ROUNDS 32

#define ITEMS(type, buffer) ((type *)(void *)(buffer)->data)
#define ITEM_COUNT(type, buffer) ((buffer)->size / sizeof(type))

static void list_pids(struct buffer *pids)
{
    AUTO(fd_drop) int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[4 * KIB];
    for (ssize_t size; (size = getdents64(proc, entries, sizeof entries)) > 0;)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            if (pid > 1)
                buffer_add(pids, &pid, sizeof pid);
            at += entry->d_reclen;
        }
}

void family_mark(struct family *family)
{
    family->pursues_offspring = false;
    buffer_drop(&family->pursued);
    buffer_truncate(&family->marked, 0);
    list_pids(&family->marked);
}

static bool read_relative(pid_t pid, struct relative *out)
{
    enum { PARENT = 4, SESSION = 6, BORN = 22 }; /* as proc(5) numbers the fields */
    char path[32];
    char text[1024];
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    /* The name, which is field 2, may hold anything. */
    struct span rest = span_of(strrchr(file_peek(AT_FDCWD, path, text, sizeof text).data, ')'));
    *out = (struct relative){.pid = pid};
    struct span field;
    for (int number = 2; span_split(&rest, ' ', &field); number++) {
        uint64_t value = strtoull(field.data, NULL, 10);
        if (number == PARENT)
            out->parent = (pid_t)value;
        if (number == SESSION)
            out->session = (pid_t)value;
        if (number == BORN) {
            out->born = value;
            return true;
        }
    }
    return false;
}

static int by_pid(const void *left, const void *right)
{
    return ((const struct relative *)left)->pid - ((const struct relative *)right)->pid;
}

static void list_everyone(struct buffer *everyone)
{
    AUTO(buffer_drop) struct buffer pids = {0};
    list_pids(&pids);
    (void)buffer_reserve(everyone, 0);
    struct relative relative;
    for (size_t i = 0; i < ITEM_COUNT(pid_t, &pids); i++)
        if (read_relative(ITEMS(pid_t, &pids)[i], &relative))
            buffer_add(everyone, &relative, sizeof relative);
    qsort(everyone->data, ITEM_COUNT(struct relative, everyone), sizeof relative, by_pid);
}

static struct relative *find(const struct buffer *sorted, pid_t pid)
{
    return sorted->size == 0
               ? NULL
               : bsearch(&(struct relative){.pid = pid}, sorted->data,
                         ITEM_COUNT(struct relative, sorted), sizeof(struct relative), by_pid);
}

static bool is_pursued(const struct family *family, const struct relative *relative)
{
    const struct relative *known = find(&family->pursued, relative->pid);
    return known && known->born == relative->born;
}

static bool is_marked(const struct family *family, pid_t pid)
{
    for (size_t i = 0; i < ITEM_COUNT(pid_t, &family->marked); i++)
        if (ITEMS(pid_t, &family->marked)[i] == pid)
            return true;
    return false;
}

static void choose_descendants(struct buffer *everyone)
{
    struct relative *all = ITEMS(struct relative, everyone);
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < ITEM_COUNT(struct relative, everyone); i++) {
            const struct relative *parent = all[i].chosen ? NULL : find(everyone, all[i].parent);
            if (parent && parent->chosen)
                grew = all[i].chosen = true;
        }
    }
}

/* Makes `pursued` the family as it is now. Returns whether it has a new member. */
static bool pursue(struct family *family, pid_t head, bool whole)
{
    AUTO(buffer_drop) struct buffer everyone = {0};
    list_everyone(&everyone);
    struct relative *all = ITEMS(struct relative, &everyone);
    size_t count = ITEM_COUNT(struct relative, &everyone);
    for (size_t i = 0; i < count; i++)
        all[i].chosen = is_pursued(family, &all[i]) ||
                        (whole ? all[i].pid == head || all[i].session == head
                               : all[i].parent == head && !is_marked(family, all[i].pid));
    choose_descendants(&everyone);

    struct buffer members = {0};
    bool grew = false;
    for (size_t i = 0; i < count; i++)
        if (all[i].chosen && (whole || all[i].pid != head)) {
            grew |= !is_pursued(family, &all[i]);
            buffer_add(&members, &all[i], sizeof all[i]);
        }
    buffer_drop(&family->pursued);
    family->pursued = members;
    return grew;
}

static void signal_pursued(const struct family *family, int signal)
{
    for (size_t i = 0; i < ITEM_COUNT(struct relative, &family->pursued); i++)
        (void)kill(ITEMS(struct relative, &family->pursued)[i].pid, signal);
}

void family_signal(struct family *family, pid_t head, int signal, bool whole)
{
    family->pursues_offspring = !whole;
    (void)pursue(family, head, whole);
    /* The stopped cannot fork, and keep their children where the next look finds them. */
    for (int round = 0; signal == SIGKILL && round < MAX_FREEZING_ROUNDS; round++) {
        signal_pursued(family, SIGSTOP);
        if (!pursue(family, head, whole))
            break;
    }
    signal_pursued(family, signal);
    /* Even when we are out of descriptors, and cannot read /proc. */
    if (whole && signal == SIGKILL) {
        (void)kill(-head, SIGKILL);
        (void)kill(head, SIGKILL);
    }
}

void family_drop(struct family *family)
{
    buffer_drop(&family->marked);
    buffer_drop(&family->pursued);
}
