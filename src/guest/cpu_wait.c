#include "guest/cpu_wait.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"

static void folder_drop(DIR **folder)
{
    if (*folder)
        (void)closedir(*folder);
}

/* The next entry that is a number, or zero. */
static unsigned long next_id(DIR *folder)
{
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_name[0] >= '1' && entry->d_name[0] <= '9')
            return strtoul(entry->d_name, NULL, 10);
    return 0;
}

static void add_threads(struct cpu_wait *now, unsigned long pid)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%lu/task", pid);
    AUTO(folder_drop) DIR *threads = opendir(path);
    for (unsigned long id; now->thread_count < CPU_WAIT_MAX_THREADS && (id = next_id(threads));) {
        AUTO(buffer_drop) struct buffer text = {0};
        (void)snprintf(path, sizeof path, "%lu/schedstat", id);
        /* The time on a core, and then the time in a core's queue. */
        const char *second = file_read(dirfd(threads), path, 128, &text, &(struct error){0}) == 0
                                 ? strchr(buffer_text(&text), ' ')
                                 : NULL;
        if (second)
            now->threads[now->thread_count++] =
                (struct thread_wait){id, strtoull(second, NULL, 10)};
    }
}

static uint64_t earlier_wait(const struct cpu_wait *seen, unsigned long id)
{
    for (size_t i = 0; i < seen->thread_count; i++)
        if (seen->threads[i].id == id)
            return seen->threads[i].ns;
    return 0;
}

uint64_t cpu_wait_measure(struct cpu_wait *seen)
{
    struct cpu_wait now = {0};
    AUTO(folder_drop) DIR *processes = opendir("/proc");
    for (unsigned long pid; (pid = next_id(processes));)
        if (pid != 1)
            add_threads(&now, pid);
    uint64_t longest = 0;
    for (size_t i = 0; i < now.thread_count; i++) {
        uint64_t earlier = earlier_wait(seen, now.threads[i].id);
        if (now.threads[i].ns > earlier + longest)
            longest = now.threads[i].ns - earlier;
    }
    *seen = now;
    return longest;
}
