/*
 * gVisor runs inside a native sandbox, which gives it a root, a cgroup and a closed network.
 *
 *   hutch-gvisor     process 1 of the native sandbox: writes the OCI bundle and starts runsc
 *     gofer, sentry  gVisor's own; the sentry is the kernel that the guest sees
 *       init         process 1 under that kernel, with the server's stream as its standard input
 *
 * The server writes a briefing on the stream before the engine has it, and hutch-gvisor takes it
 * off. It may carry a checkpoint to restore instead of booting (see checkpoint.h).
 */
#pragma once

#include "isolation/isolation.h"

/* The two lists follow, each of NUL-terminated strings. No request has a part in them. */
struct briefing {
    struct sandbox_shape shape; /* the guest's; the native sandbox is roomier */
    bool as_root;
    bool on_disk;
    bool has_host_folders; /* which may change behind the sentry's back */
    /* It will serve no run. hutch-gvisor says READY itself, with the modules and any checkpoint. */
    bool is_trial;
    uint32_t arguments_size; /* of the interpreter that is to stand by, if any */
    uint32_t variables_size;
};

#define MAX_BRIEFED_SIZE (32 * KIB)
