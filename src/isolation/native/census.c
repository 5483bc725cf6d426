#include "isolation/native/census.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/kernel.h"

/* A process may fork just before it stops. */
#define MAX_STOPPING_ROUNDS 50

static uint64_t cpu_ticks(int process)
{
    enum { FIRST_TIME_FIELD = 14, LAST_TIME_FIELD = 17 }; /* utime, stime, cutime, cstime */
    char text[1024];
    (void)file_peek(process, "stat", text, sizeof text);
    /* Field 2 is the name, which the guest chooses; the last bracket is the kernel's. */
    struct span fields = span_of(strrchr(text, ')'));
    uint64_t ticks = 0;
    struct span field;
    for (int number = 2; number <= LAST_TIME_FIELD && span_split(&fields, ' ', &field); number++)
        if (number >= FIRST_TIME_FIELD)
            ticks += strtoull(field.data, NULL, 10);
    return ticks;
}

/* A process whose first thread has exited shows its memory only under another thread. */
static uint64_t memory_kb(int process, bool exact)
{
    DIR *threads = fdopendir(openat(process, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    uint64_t total = 0;
    for (struct dirent *entry; threads && total == 0 && (entry = readdir(threads));) {
        char path[300];
        char text[4096];
        (void)snprintf(path, sizeof path, "%s/%s", entry->d_name,
                       exact ? "smaps_rollup" : "status");
        struct span report = file_peek(dirfd(threads), path, text, sizeof text);
        total = text_field(report, exact ? "Pss_Anon:" : "RssAnon:", 10) +
                text_field(report, exact ? "Pss_Shmem:" : "RssShmem:", 10) +
                text_field(report, exact ? "SwapPss:" : "VmSwap:", 10);
    }
    if (threads)
        (void)closedir(threads);
    return total;
}

static int open_processes(pid_t init)
{
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/%d/root/proc", init);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* Mapped or not: the guest's files in memory are there too. Zero unless this is the sentry. */
static uint64_t sentry_file_kb(int process)
{
    enum { EARLY_DESCRIPTORS = 64, BLOCK_SIZE = 512 };
    for (int fd = 0; fd < EARLY_DESCRIPTORS; fd++) {
        char path[16];
        char target[32] = "";
        struct stat status;
        (void)snprintf(path, sizeof path, "fd/%d", fd);
        if (readlinkat(process, path, target, sizeof target - 1) > 0 &&
            span_starts_with(span_of(target), "/memfd:runsc-memory") &&
            fstatat(process, path, &status, 0) == 0)
            return (uint64_t)status.st_blocks * BLOCK_SIZE / KIB;
    }
    return 0;
}

enum counting { COUNT_ROUGHLY, COUNT_EXACTLY, COUNT_GVISOR };

static struct census count(pid_t init, enum counting counting)
{
    struct census census = {0};
    uint64_t file_kb = 0;
    DIR *processes = fdopendir(open_processes(init));
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        if (!isdigit((unsigned char)entry->d_name[0]))
            continue;
        AUTO(fd_drop) int process = openat(dirfd(processes), entry->d_name, O_PATH | O_CLOEXEC);
        char text[4096];
        census.cpu_us += cpu_ticks(process) * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
        struct span status = file_peek(process, "status", text, sizeof text);
        if (counting == COUNT_GVISOR) {
            census.memory_kb += text_field(status, "RssAnon:", 10);
            file_kb = file_kb ?: sentry_file_kb(process);
        } else {
            census.memory_kb += memory_kb(process, counting == COUNT_EXACTLY);
        }
        if (strcmp(entry->d_name, "1") != 0)
            census.threads += text_field(status, "Threads:", 10);
    }
    census.memory_kb += file_kb;
    if (processes)
        (void)closedir(processes);
    return census;
}

struct census census_take(pid_t init, uint64_t exact_above_kb)
{
    struct census census = count(init, COUNT_ROUGHLY);
    return census.memory_kb > exact_above_kb ? count(init, COUNT_EXACTLY) : census;
}

struct census census_take_of_gvisor(pid_t init)
{
    return count(init, COUNT_GVISOR);
}

static int is_guest_process(const struct dirent *entry)
{
    return isdigit((unsigned char)entry->d_name[0]) && strcmp(entry->d_name, "1") != 0;
}

/* Returns how many were not yet stopped or dead. */
static unsigned signal_all(pid_t init, int signal)
{
    AUTO(fd_drop) int processes = open_processes(init);
    struct dirent **entries = NULL;
    int total = scandirat(processes, ".", &entries, is_guest_process, versionsort);
    unsigned awake = 0;
    for (int i = 0; i < total; i++) {
        struct dirent *entry = entries[signal == SIGSTOP ? i : total - 1 - i];
        AUTO(fd_drop)
        int process = openat(processes, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        char text[1024];
        const char *name_end = strrchr(file_peek(process, "stat", text, sizeof text).data, ')');
        awake += name_end && name_end[1] && !strchr("TZX", name_end[2]);
        (void)syscall(SYS_pidfd_send_signal, process, signal, NULL, 0);
        free(entry);
    }
    free(entries);
    return awake;
}

void census_stop_all(pid_t init)
{
    for (int round = 0; round < MAX_STOPPING_ROUNDS && signal_all(init, SIGSTOP) > 0; round++)
        (void)usleep(200);
}

void census_continue_all(pid_t init)
{
    (void)signal_all(init, SIGCONT);
}

void census_signal_sentry(pid_t init, int signal)
{
    DIR *processes = fdopendir(open_processes(init));
    for (struct dirent *entry; processes && (entry = readdir(processes));) {
        if (!is_guest_process(entry))
            continue;
        AUTO(fd_drop)
        int process = openat(dirfd(processes), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        char text[32];
        if (strcmp(file_peek(process, "cmdline", text, sizeof text).data, "runsc-sandbox") == 0) {
            (void)syscall(SYS_pidfd_send_signal, process, signal, NULL, 0);
            break;
        }
    }
    if (processes)
        (void)closedir(processes);
}
