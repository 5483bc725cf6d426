#include "isolation/wasm/bare.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "guest/protocol.h"
#include "isolation/wasm/briefing.h"

#define REAP_INTERVAL_MS 10

struct bare_process {
    struct bare_processes *all;
    pid_t pid; /* stays ours until it is reaped */
    uint64_t peak_memory_kb;
    struct event *reaper;
    LIST_ENTRY(bare_process) entry;
};

/* Returns an errno. */
static int spawn(int programs, int stream, pid_t *out)
{
    /* A server that has given up root may no longer reach the folder by its name. */
    AUTO(string_drop) char *path = string_format("/proc/self/fd/%d/" WASM_PROGRAM, programs);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawnattr_init(&attributes);
    int failure = posix_spawn_file_actions_adddup2(&actions, stream, INIT_SERVER_FD)
                      ?: posix_spawnattr_setsigmask(&attributes, &none)
                      ?: posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK)
                      ?: posix_spawn(out, path, &actions, &attributes,
                                     (char *[]){WASM_PROGRAM, NULL}, (char *[]){NULL});
    (void)posix_spawn_file_actions_destroy(&actions);
    (void)posix_spawnattr_destroy(&attributes);
    return failure;
}

struct bare_process *bare_start(struct bare_processes *all, int programs, int *stream,
                                struct error *err)
{
    int pair[2];
    pid_t pid = 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        (void)error_errno(err, "create a sandbox's socket");
        return NULL;
    }
    AUTO(fd_drop) int ours = pair[0];
    AUTO(fd_drop) int theirs = pair[1];
    errno = spawn(programs, theirs, &pid);
    if (errno != 0) {
        (void)error_errno(err, "start " WASM_PROGRAM);
        return NULL;
    }
    (void)fd_set_nonblocking(ours);
    *stream = fd_take(&ours);
    struct bare_process *process = NEW(struct bare_process);
    *process = (struct bare_process){.all = all, .pid = pid};
    return process;
}

struct sandbox_usage bare_measure(struct bare_process *process, struct sandbox_shape shape)
{
    clockid_t clock = 0;
    struct timespec spent = {0};
    if (clock_getcpuclockid(process->pid, &clock) == 0)
        (void)clock_gettime(clock, &spent);
    char text[4 * KIB];
    AUTO(string_drop) char *path = string_format("/proc/%d/status", process->pid);
    uint64_t memory_kb = text_field(file_peek(AT_FDCWD, path, text, sizeof text), "RssAnon:", 10);
    if (memory_kb > process->peak_memory_kb)
        process->peak_memory_kb = memory_kb;
    return (struct sandbox_usage){.cpu_us = (uint64_t)spent.tv_sec * 1000000 +
                                            (uint64_t)spent.tv_nsec / 1000,
                                  .memory_kb = memory_kb,
                                  .peak_memory_kb = process->peak_memory_kb,
                                  .out_of_memory = process->peak_memory_kb > shape.memory_mb * KIB};
}

static void reap(struct bare_process *process, int flags)
{
    if (TEMP_FAILURE_RETRY(waitpid(process->pid, NULL, flags)) == 0) {
        timer_arm(process->reaper, REAP_INTERVAL_MS);
        return;
    }
    LIST_REMOVE(process, entry);
    event_free(process->reaper);
    free(process);
}

static void on_reaper(UNUSED evutil_socket_t fd, UNUSED short what, void *process)
{
    reap(process, WNOHANG);
}

void bare_release(struct bare_process *process)
{
    (void)kill(process->pid, SIGKILL);
    LIST_INSERT_HEAD(&process->all->dying, process, entry);
    process->reaper = evtimer_new(process->all->loop, on_reaper, process);
    timer_arm(process->reaper, REAP_INTERVAL_MS);
}

void bare_await_all(struct bare_processes *all)
{
    for (struct bare_process *next, *process = LIST_FIRST(&all->dying); process; process = next) {
        next = LIST_NEXT(process, entry);
        reap(process, 0);
    }
}
