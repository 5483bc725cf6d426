/* For a context's branch. */
#pragma once

#include <sys/types.h>

/*
 * Forks a process whose parent exits at once, and copies the address space only once for that.
 * Returns zero in it; and in the caller the pid of that parent, to be reaped, or -1.
 */
pid_t orphan_fork(void);
