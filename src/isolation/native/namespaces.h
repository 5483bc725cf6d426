/*
 * How a template is shown a sandbox. A pidfd would be fewer descriptors, but joining by one takes
 * the right to trace the process, and until its exec that process is a copy of the builder.
 */
#pragma once

#include "base/error.h"
#include "base/packet.h"

/* In the order of joining: the first gives the right to join the others. */
enum {
    NAMESPACE_USER,
    NAMESPACE_MOUNT,
    NAMESPACE_NETWORK,
    NAMESPACE_IPC,
    NAMESPACE_UTS,
    NAMESPACE_CGROUP,
    NAMESPACE_PID,
    NAMESPACE_COUNT
};

/* Appends those of that process, as /proc numbers it. */
int namespaces_open(pid_t pid, struct packet_fds *fds, struct error *err);
/* All but the pid namespace, which a process must be born into. */
int namespaces_join(const int namespaces[NAMESPACE_COUNT], struct error *err);
