/*
 * The last steps before a process may see a request, shared by init and by a template's fork.
 * Nothing here allocates or takes a lock, and each call affects the calling thread only, which
 * must be the process's only one.
 */
#pragma once

#include "base/kernel.h"
#include "isolation/native/orders.h"

/* The guest's uid and gid in its own namespace, unless it is root there. */
#define GUEST_ID 1000

/* For the builder: no_new_privs and the allow-list that all its descendants inherit. */
int lockdown_outer(bool for_gvisor, struct error *err);

/*
 * Before a template's exec. Its packages run before any sandbox exists, so it keeps only the power
 * to join those that it is shown: it cannot mount, make namespaces, or reach into the builder.
 */
int lockdown_template(struct error *err);

/* Zero where Landlock is missing, switched off or filtered out; -1 with errno after a fault. */
static inline int lockdown_landlock_version(void)
{
    enum { ASK_VERSION = 1 };
    long abi = syscall(SYS_landlock_create_ruleset, NULL, 0, ASK_VERSION);
    bool is_absent = errno == ENOSYS || errno == EOPNOTSUPP || errno == EPERM || errno == EACCES;
    return abi < 0 && is_absent ? 0 : (int)abi;
}

/* Zero too where it is so old that it would forbid moving files between folders. */
static inline int lockdown_landlock_abi(void)
{
    int abi = lockdown_landlock_version();
    return abi == 1 ? 0 : abi;
}

int lockdown_enter_cgroups(const int *entrances, size_t count, struct error *err);
int lockdown_become_guest(const struct confinement *confinement, struct error *err);
/*
 * Rlimits, Landlock, no capabilities but a root guest's few, and the inner filter. It opens no path
 * that a guest could have replaced, so it is safe in a sandbox that is already running.
 */
int lockdown_confine(const struct confinement *confinement, struct error *err);
/* Instead of that. runsc needs its capabilities to set up, and then confines its own processes. */
int lockdown_around_gvisor(const struct confinement *confinement, struct error *err);
/* Enters the workspace of a new sandbox, and then does the same. */
int lockdown_finish(const struct confinement *confinement, struct error *err);
/*
 * Last of all. This limit also caps the descriptors that a user may have in flight on sockets,
 * so under it a sibling with the same uid could stop a fork from sending init its streams.
 */
int lockdown_limit_open_files(const struct confinement *confinement, struct error *err);

/* The only flags with which hutch-wasm can open anything once it is locked down. */
#define WASM_OPEN_FLAGS (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
/*
 * For hutch-wasm, in a native sandbox or not. It keeps a few dozen system calls, and where there is
 * Landlock it can read only beneath those open folders.
 */
int lockdown_wasm(const int *folders, size_t count, struct error *err);
