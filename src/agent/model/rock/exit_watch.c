#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "agent/model/rock/rock.h"
#include "base/fd.h"
#include "base/kernel.h"

#define LOOK_INTERVAL_MS 10

static bool is_alive(pid_t pid)
{
    char path[32];
    char text[512];
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    (void)file_peek(AT_FDCWD, path, text, sizeof text);
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] && !strchr("ZX", name_end[2]);
}

int exit_watch_open(pid_t pid, struct error *err)
{
    int process = kernel_pidfd_open(pid);
    if (process >= 0)
        return process;
    /* It is gone already, or the kernel is gVisor's, which has no pidfds. */
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "watch process %d", pid);
    AUTO(fd_drop) int reader = ends[0];
    AUTO(fd_drop) int writer = ends[1];
    pid_t looker = is_alive(pid) ? fork() : 1;
    if (looker < 0)
        return error_errno(err, "watch process %d", pid);
    if (looker > 0)
        return fd_take(&reader);
    if (fd_arrange(&writer, &(int){STDOUT_FILENO}, 1) == 0)
        while (is_alive(pid) &&
               poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, LOOK_INTERVAL_MS) < 1) {
        }
    _exit(0);
}
