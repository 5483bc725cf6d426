#include "isolation/native/template/orphan.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#if __has_include(<sys/rseq.h>)
#include <sys/rseq.h>

/* The kernel forgets the C library's registration in a child that shares memory. */
static void register_rseq(void)
{
    char *area = (char *)__builtin_thread_pointer() + __rseq_offset;
    if (__rseq_size > 0)
        (void)syscall(SYS_rseq, area, __rseq_size < 32 ? 32 : __rseq_size, 0, RSEQ_SIG);
}
#else
static void register_rseq(void)
{
}
#endif

/*
 * The middle process borrows our memory, in which the C library's fork takes and releases its locks
 * just as if we had called it. Its child has a copy of everything, this frame included.
 */
pid_t orphan_fork(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, &before);
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t middle = vfork();
    if (middle == 0 && fork() != 0)
        _exit(EXIT_SUCCESS);
    if (middle == 0)
        register_rseq();
    (void)sigprocmask(SIG_SETMASK, &before, NULL);
    return middle;
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
}
