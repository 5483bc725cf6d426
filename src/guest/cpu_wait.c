#include "guest/cpu_wait.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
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

static bool read_of_thread(DIR *threads, unsigned long id, const char *name, struct buffer *out)
{
    char path[64];
    (void)snprintf(path, sizeof path, "%lu/%s", id, name);
    return file_read(dirfd(threads), path, 2 * KIB, out, &(struct error){0}) == 0;
}

/* Whether it wants a core now, or is held up inside the kernel. */
static bool is_ready(DIR *threads, unsigned long id)
{
    AUTO(buffer_drop) struct buffer text = {0};
    const char *name_end =
        read_of_thread(threads, id, "stat", &text) ? strrchr(buffer_text(&text), ')') : NULL;
    return name_end && name_end[1] && (name_end[2] == 'R' || name_end[2] == 'D');
}

static struct thread_times earlier_times(const struct cpu_wait *seen, unsigned long id)
{
    for (size_t i = 0; i < seen->thread_count; i++)
        if (seen->threads[i].id == id)
            return seen->threads[i];
    return (struct thread_times){0};
}

/* Adds the process's threads to `now`, and returns the longest wait among them. */
static double measure_process(const struct cpu_wait *seen, struct cpu_wait *now, unsigned long pid)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%lu/task", pid);
    AUTO(folder_drop) DIR *threads = opendir(path);
    double longest_ns = 0;
    for (unsigned long id; now->thread_count < CPU_WAIT_MAX_THREADS && (id = next_id(threads));) {
        /* The kernel adds a wait to its count only when that is over. */
        bool may_be_waiting = is_ready(threads, id);
        AUTO(buffer_drop) struct buffer text = {0};
        if (!read_of_thread(threads, id, "schedstat", &text))
            continue;
        char *rest = NULL;
        struct thread_times times = {.id = id, .ran_ns = strtoull(buffer_text(&text), &rest, 10)};
        times.waited_ns = strtoull(rest, NULL, 10);
        now->threads[now->thread_count++] = times;
        struct thread_times earlier = earlier_times(seen, id);
        double waited_ns = may_be_waiting ? (now->measured_ms - seen->measured_ms) * 1e6 -
                                                ((double)times.ran_ns - (double)earlier.ran_ns)
                                          : (double)times.waited_ns - (double)earlier.waited_ns;
        longest_ns = waited_ns > longest_ns ? waited_ns : longest_ns;
    }
    return longest_ns;
}

uint64_t cpu_wait_advance(struct cpu_wait *seen)
{
    struct cpu_wait now = {.measured_ms = clock_ms()};
    AUTO(folder_drop) DIR *processes = opendir("/proc");
    double longest_ns = 0;
    for (unsigned long pid; (pid = next_id(processes));) {
        double waited_ns = pid == 1 ? 0 : measure_process(seen, &now, pid);
        longest_ns = waited_ns > longest_ns ? waited_ns : longest_ns;
    }
    double counted_ns = (now.measured_ms - seen->measured_ms) * 1e6 - longest_ns;
    double most_ns = CPU_WAIT_INTERVAL_MS * 1e6;
    *seen = now;
    return counted_ns < 0 ? 0 : (uint64_t)(counted_ns < most_ns ? counted_ns : most_ns);
}
