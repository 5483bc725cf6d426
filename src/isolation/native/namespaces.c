#include "isolation/native/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>

#include "base/fd.h"

static const char *const names[NAMESPACE_COUNT] = {
    [NAMESPACE_USER] = "user", [NAMESPACE_MOUNT] = "mnt", [NAMESPACE_NETWORK] = "net",
    [NAMESPACE_IPC] = "ipc",   [NAMESPACE_UTS] = "uts",   [NAMESPACE_CGROUP] = "cgroup",
    [NAMESPACE_PID] = "pid"};

int namespaces_open(pid_t pid, struct packet_fds *fds, struct error *err)
{
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/%d/ns", pid);
    AUTO(fd_drop) int folder = open(path, O_PATH | O_CLOEXEC);
    for (int i = 0; i < NAMESPACE_COUNT; i++) {
        int opened = folder < 0 ? -1 : openat(folder, names[i], O_RDONLY | O_CLOEXEC);
        if (opened < 0)
            return error_errno(err, "open the sandbox's %s namespace", names[i]);
        fds->fd[fds->count++] = opened;
    }
    return 0;
}

int namespaces_join(const int namespaces[NAMESPACE_COUNT], struct error *err)
{
    for (int i = 0; i < NAMESPACE_PID; i++)
        if (setns(namespaces[i], 0) < 0)
            return error_errno(err, "join the sandbox's %s namespace", names[i]);
    return 0;
}
