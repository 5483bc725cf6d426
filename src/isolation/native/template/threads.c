#include "isolation/native/template/threads.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <ucontext.h>

#include "base/fd.h"
#include "base/kernel.h"

#define MAX_THREADS 16
#define PARK_SIGNAL SIGRTMAX
#define PARK_WAIT_MS 5000

/* What the C library tells the kernel about each thread, and a new kernel thread must be told
 * again. */
struct thread_identity {
    void *tls;
    pid_t *tid;        /* the C library's copy of the thread's id */
    pid_t *exit_futex; /* cleared when the thread ends, to wake pthread_join */
    void *robust_list;
    size_t robust_list_size;
};

struct parked_thread {
    struct thread_identity identity;
    ucontext_t registers;
    volatile bool resumed;
    _Alignas(16) char first_stack[2048]; /* used only until the registers are restored */
};

/* Global, because a signal handler has no other way to reach it. */
static struct {
    size_t tid_offset;
    struct thread_identity main;
    atomic_uint arrived;
    atomic_uint parked;
    struct parked_thread threads[MAX_THREADS];
} lot;

static struct thread_identity own_identity(void)
{
    struct thread_identity identity = {
        .tls = __builtin_thread_pointer(),
        .tid = (pid_t *)(pthread_self() + lot.tid_offset), // NOLINT(performance-no-int-to-ptr)
    };
    (void)prctl(PR_GET_TID_ADDRESS, &identity.exit_futex);
    /* glibc keeps the list's head in the thread; only the kernel needs telling where. */
    (void)syscall(SYS_get_robust_list, 0, &identity.robust_list, &identity.robust_list_size);
    return identity;
}

static void adopt_identity(const struct thread_identity *identity)
{
    *identity->tid = (pid_t)syscall(SYS_set_tid_address, identity->exit_futex);
    if (identity->robust_list)
        (void)syscall(SYS_set_robust_list, identity->robust_list, identity->robust_list_size);
}

static void park(UNUSED int signal)
{
    int saved_errno = errno;
    struct parked_thread *self = &lot.threads[atomic_fetch_add(&lot.arrived, 1)];
    self->identity = own_identity();
    (void)getcontext(&self->registers);
    if (!self->resumed) {
        atomic_fetch_add(&lot.parked, 1);
        for (;;)
            (void)syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
    }
    errno = saved_errno;
}

static bool is_deaf(int tasks, const char *name)
{
    char path[300];
    char text[4096];
    (void)snprintf(path, sizeof path, "%s/status", name);
    return text_field(file_peek(tasks, path, text, sizeof text), "SigBlk:", 16) >>
               (PARK_SIGNAL - 1) &
           1;
}

/* Returns how many other threads must be parked. */
static int list_threads(pid_t tids[MAX_THREADS], struct error *err)
{
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        return error_errno(err, "list the threads");
    int count = 0;
    int deaf = 0;
    for (struct dirent *entry; count < MAX_THREADS && (entry = readdir(tasks));) {
        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (tid == 0 || tid == getpid())
            continue;
        if (is_deaf(dirfd(tasks), entry->d_name))
            deaf++;
        else
            tids[count++] = tid;
    }
    (void)closedir(tasks);
    /* The one thread that blocks signals only waits to open a debugger on SIGUSR1. Forks go
     * without. */
    if (count == MAX_THREADS || deaf > 1)
        return error_set(err, ENOTSUP, "a preload started threads that a fork cannot keep");
    return count;
}

static int locate_tid(struct error *err)
{
    /* glibc publishes this for debuggers: the field's size in bits, its count, and its offset. */
    const uint32_t *description = dlsym(RTLD_DEFAULT, "_thread_db_pthread_tid");
    lot.tid_offset = description ? description[2] : 0;
    lot.main = own_identity();
    if (!description || *lot.main.tid != getpid() || !lot.main.exit_futex)
        return error_set(
            err, ENOTSUP,
            "copying threads needs glibc 2.34 and a kernel with CONFIG_CHECKPOINT_RESTORE");
    return 0;
}

int threads_park(struct error *err)
{
    pid_t tids[MAX_THREADS] = {0};
    int count = locate_tid(err) < 0 ? -1 : list_threads(tids, err);
    if (count < 0)
        return error_result(err);
    struct sigaction action = {.sa_handler = park, .sa_flags = SA_RESTART};
    struct sigaction previous;
    sigfillset(&action.sa_mask);
    if (sigaction(PARK_SIGNAL, &action, &previous) < 0)
        return error_errno(err, "prepare to stop the threads");
    for (int i = 0; i < count; i++)
        (void)syscall(SYS_tgkill, getpid(), tids[i], PARK_SIGNAL);
    for (int waited = 0; atomic_load(&lot.parked) < (unsigned)count; waited++) {
        if (waited == PARK_WAIT_MS)
            return error_set(err, ETIMEDOUT, "a thread would not stop");
        (void)usleep(1000);
    }
    return sigaction(PARK_SIGNAL, &previous, NULL) < 0 ? error_errno(err, "restore a signal") : 0;
}

pid_t threads_fork(void)
{
    /* The C library's fork would hand the other threads' stacks out for reuse. */
    pid_t pid = kernel_clone(SIGCHLD);
    if (pid == 0)
        adopt_identity(&lot.main);
    return pid;
}

static int wake(void *argument)
{
    struct parked_thread *self = argument;
    adopt_identity(&self->identity);
    self->resumed = true;
    return setcontext(&self->registers);
}

int threads_resume(struct error *err)
{
    const int flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                      CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID;
    /* No signal may land on a first stack. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    if (sigprocmask(SIG_SETMASK, &all, &previous) < 0)
        return error_errno(err, "block signals");
    for (unsigned i = 0; i < atomic_load(&lot.parked); i++) {
        struct parked_thread *thread = &lot.threads[i];
        if (clone(wake, thread->first_stack + sizeof thread->first_stack, flags, thread,
                  thread->identity.tid, thread->identity.tls, NULL) < 0)
            return error_errno(err, "restart the interpreter's threads");
    }
    return sigprocmask(SIG_SETMASK, &previous, NULL) < 0 ? error_errno(err, "unblock signals") : 0;
}
