#include "isolation/native/template/fork_server.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/packet.h"
#include "guest/protocol.h"
#include "isolation/native/lockdown.h"
#include "isolation/native/namespaces.h"
#include "isolation/native/template/huge_pages.h"
#include "isolation/native/template/inheritance.h"

#define ORDERS_EVENT UINT64_MAX
#define FORK_DOOR_FD TEMPLATE_ORDERS_FD

enum { ORDER_DOOR = NAMESPACE_COUNT, ORDER_FIRST_CGROUP };

struct fork_server {
    const struct fork_method *method;
    struct inheritance inheritance;
    int events;
    int own_pid_namespace;
    size_t live_forks;
    bool closing;
};

/* A fork is remembered in its epoll entry alone. */
union watched_fork {
    uint64_t packed;
    struct {
        int pidfd;
        int door;
    };
};

static void complain_at_door(int door, const struct error *err)
{
    struct door_message message = {.type = DOOR_FAILED};
    (void)snprintf(message.text, sizeof message.text, "%.255s", err->text);
    (void)packet_send(door, &message, sizeof message, NULL);
}

static int enter_sandbox(const struct fork_order *order, const struct packet_fds *fds,
                         struct error *err)
{
    if (lockdown_enter_cgroups(fds->fd + ORDER_FIRST_CGROUP, fds->count - ORDER_FIRST_CGROUP, err) <
        0)
        return error_result(err);
    if (namespaces_join(fds->fd, err) < 0)
        return error_result(err);
    if (order->late_door[0] && setns(fds->fd[NAMESPACE_PID], CLONE_NEWPID) < 0)
        return error_errno(err, "join the sandbox's pid namespace");
    return lockdown_become_guest(&order->confinement, err);
}

/* Leaves the fork its new streams and the door; ours are then init's ends, above the door. */
static int replace_streams(int *door, struct packet_fds *ours, struct error *err)
{
    enum { PARKED = FORK_DOOR_FD + 1 };
    static const int numbers[STREAM_COUNT] = {0, 1, 2, RUNTIME_CHANNEL_FD};
    int theirs[STREAM_COUNT];
    if (fd_arrange(door, (int[]){FORK_DOOR_FD}, 1) < 0)
        return error_errno(err, "close the template's descriptors");
    *door = FORK_DOOR_FD;
    if (streams_create(theirs, ours->fd) < 0)
        return error_errno(err, "create the program's streams");
    for (ours->count = 0; ours->count < STREAM_COUNT; ours->count++) {
        ours->fd[ours->count] = fcntl(ours->fd[ours->count], F_DUPFD, PARKED);
        theirs[ours->count] = fcntl(theirs[ours->count], F_DUPFD, PARKED);
    }
    if (fd_close_range(0, FORK_DOOR_FD - 1) < 0)
        return error_errno(err, "close the spare descriptors");
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (ours->fd[stream] < 0 || dup2(theirs[stream], numbers[stream]) < 0 ||
            close(theirs[stream]) < 0)
            return error_errno(err, "number the program's streams");
    return 0;
}

static void settle_fork(const struct fork_server *server, const struct fork_order *order,
                        const struct packet_fds *fds)
{
    AUTO(packet_fds_drop) struct packet_fds ours = {0};
    AUTO(fd_drop) int door = fds->fd[ORDER_DOOR];
    struct error err;
    if (enter_sandbox(order, fds, &err) < 0 || replace_streams(&door, &ours, &err) < 0 ||
        inheritance_renew(&server->inheritance, &err) < 0 ||
        lockdown_finish(&order->confinement, &err) < 0 ||
        (server->method->resume && server->method->resume(&err) < 0)) {
        complain_at_door(door, &err);
        _exit(EXIT_FAILURE);
    }
    /* As any fresh process is, or /proc/self would be closed to it. */
    struct door_message joined = {.type = DOOR_JOINED};
    if (prctl(PR_SET_DUMPABLE, 1) < 0 || packet_send(door, &joined, sizeof joined, &ours) < 0 ||
        lockdown_limit_open_files(&order->confinement, &err) < 0)
        _exit(EXIT_FAILURE);
}

/* Returns only in the child. */
static int hand_down(const struct fork_server *server, struct error *err)
{
    pid_t pid = server->method->fork();
    if (pid > 0)
        _exit(EXIT_SUCCESS);
    return pid < 0 ? error_errno(err, "fork within the sandbox") : 0;
}

static int knock(const char *door, const struct packet_fds *streams, struct error *err)
{
    struct sockaddr_un address;
    socklen_t size = door_address(door, &address);
    AUTO(fd_drop) int caller = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    for (int waited_ms = 0; connect(caller, (const struct sockaddr *)&address, size) < 0;
         waited_ms++) {
        if (errno != ECONNREFUSED || waited_ms == DOOR_PATIENCE_MS)
            return error_errno(err, "find init's door");
        (void)usleep(1000);
    }
    return packet_offer(caller, "+", 1, streams) < 0 ? error_errno(err, "reach init") : 0;
}

/*
 * The sandbox holds hostile processes already. So the first fork stays in the template's pid
 * namespace, where none of them can name it, until it is locked down and has closed the template's
 * descriptors. Its child is born in the sandbox; and that one's, once orphaned, belongs to init.
 * The template therefore never waits for a process that a guest can stop, nor reports on one.
 */
static void settle_late_fork(const struct fork_server *server, const struct fork_order *order,
                             const struct packet_fds *fds)
{
    AUTO(packet_fds_drop) struct packet_fds ours = {0};
    AUTO(fd_drop) int report = fds->fd[ORDER_DOOR];
    struct error err;
    if (enter_sandbox(order, fds, &err) < 0 || replace_streams(&report, &ours, &err) < 0 ||
        lockdown_confine(&order->confinement, &err) < 0 || hand_down(server, &err) < 0 ||
        hand_down(server, &err) < 0 || (setsid() < 0 && error_errno(&err, "start a session") < 0) ||
        inheritance_renew(&server->inheritance, &err) < 0 ||
        (server->method->resume && server->method->resume(&err) < 0) ||
        knock(order->late_door, &ours, &err) < 0 ||
        lockdown_limit_open_files(&order->confinement, &err) < 0) {
        complain_at_door(report, &err);
        _exit(EXIT_FAILURE);
    }
    struct door_message joined = {.type = DOOR_JOINED};
    if (packet_send(report, &joined, sizeof joined, NULL) < 0)
        _exit(EXIT_FAILURE);
    fd_drop(&report);
    if (prctl(PR_SET_DUMPABLE, 1) < 0)
        _exit(EXIT_FAILURE);
}

/* Takes over the door. */
static int watch_fork(struct fork_server *server, pid_t pid, int *door, struct error *err)
{
    AUTO(fd_drop) int pidfd = kernel_pidfd_open(pid);
    union watched_fork watched = {.pidfd = pidfd, .door = *door};
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = watched.packed};
    if (pidfd < 0 || epoll_ctl(server->events, EPOLL_CTL_ADD, pidfd, &event) < 0) {
        (void)error_errno(err, "watch the fork");
        (void)kill(pid, SIGKILL);
        (void)waitpid(pid, NULL, 0);
        return error_result(err);
    }
    (void)fd_take(&pidfd);
    (void)fd_take(door);
    server->live_forks++;
    return 0;
}

static void report_exit(struct fork_server *server, union watched_fork watched)
{
    enum { BY_PIDFD = 3 };
    siginfo_t death = {0};
    struct rusage usage;
    /* The raw call, since only it yields the resource usage. */
    if (syscall(SYS_waitid, BY_PIDFD, watched.pidfd, &death, WEXITED, &usage) < 0)
        _exit(EXIT_FAILURE);
    int status = death.si_code == CLD_EXITED ? W_EXITCODE(death.si_status, 0) : death.si_status;
    struct door_message message = {.type = DOOR_EXITED, .end = frame_end_from_wait(status, &usage)};
    (void)packet_send(watched.door, &message, sizeof message, NULL);
    /* A newborn sibling may still hold the pidfd open, and so keep it in the set. */
    (void)epoll_ctl(server->events, EPOLL_CTL_DEL, watched.pidfd, NULL);
    (void)close(watched.pidfd);
    (void)close(watched.door);
    server->live_forks--;
}

/* Returns true in the fork. */
static bool take_order(struct fork_server *server, bool *rehearse)
{
    struct fork_order order;
    struct packet_fds fds;
    ssize_t size = packet_receive(TEMPLATE_ORDERS_FD, &order, sizeof order, &fds);
    if (size == 0 || (size < 0 && errno != EMSGSIZE && errno != ENOMEM)) {
        server->closing = true;
        (void)epoll_ctl(server->events, EPOLL_CTL_DEL, TEMPLATE_ORDERS_FD, NULL);
    }
    if (size != sizeof order || fds.count < ORDER_FIRST_CGROUP) {
        packet_fds_drop(&fds);
        return false;
    }

    /* A process is born into a pid namespace; the others it can join later. */
    bool is_late = order.late_door[0];
    pid_t pid =
        !is_late && setns(fds.fd[NAMESPACE_PID], CLONE_NEWPID) < 0 ? -1 : server->method->fork();
    if (pid == 0) {
        (is_late ? settle_late_fork : settle_fork)(server, &order, &fds);
        *rehearse = order.rehearse;
        return true;
    }
    struct error err;
    if ((pid < 0 ? error_errno(&err, "fork the template")
                 : watch_fork(server, pid, &fds.fd[ORDER_DOOR], &err)) < 0)
        complain_at_door(fds.fd[ORDER_DOOR], &err);
    if (setns(server->own_pid_namespace, CLONE_NEWPID) < 0)
        _exit(EXIT_FAILURE);
    packet_fds_drop(&fds);
    return false;
}

static int open_server(struct fork_server *server, struct span modules, struct error *err)
{
    if (inheritance_check_mappings(err) < 0 ||
        (server->method->prepare && server->method->prepare(err) < 0) ||
        inheritance_survey(&server->inheritance, err) < 0)
        return error_result(err);
    huge_pages_take_code();
    server->own_pid_namespace = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    server->events = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event orders = {.events = EPOLLIN, .data.u64 = ORDERS_EVENT};
    if (server->own_pid_namespace < 0 || server->events < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        epoll_ctl(server->events, EPOLL_CTL_ADD, TEMPLATE_ORDERS_FD, &orders) < 0 ||
        fd_write_all(TEMPLATE_READY_FD, modules.data, modules.size) < 0 ||
        fd_write_all(TEMPLATE_READY_FD, "\n", 1) < 0)
        return error_errno(err, "open the template for orders");
    (void)close(TEMPLATE_READY_FD);
    return 0;
}

typedef int openssl_reseed(void);

/* OpenSSL notices a fork by its pid, but a pid in a new namespace may equal the template's. */
static openssl_reseed *find_openssl_reseed(void)
{
    static const char *const libraries[] = {NULL, "libcrypto.so.3", "libcrypto.so.1.1"};
    for (size_t i = 0; i < COUNT(libraries); i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        void *function = library ? dlsym(library, "RAND_poll") : NULL;
        if (function)
            return (openssl_reseed *)function;
    }
    return NULL;
}

int fork_server_run(const struct fork_method *method, struct span modules, bool *rehearse,
                    struct error *err)
{
    static struct fork_server server;
    server.method = method;
    /* Once here too, so that forks do not each pay for setting the generator up. */
    openssl_reseed *reseed = find_openssl_reseed();
    if (reseed && reseed() != 1)
        return error_set(err, EIO, "OpenSSL's generator cannot be reseeded");
    if (open_server(&server, modules, err) < 0)
        return error_result(err);

    while (!server.closing || server.live_forks > 0) {
        struct epoll_event event;
        if (epoll_wait(server.events, &event, 1, -1) != 1)
            continue;
        if (event.data.u64 != ORDERS_EVENT) {
            report_exit(&server, (union watched_fork){.packed = event.data.u64});
        } else if (take_order(&server, rehearse)) {
            if (reseed && reseed() != 1)
                _exit(EXIT_FAILURE);
            return 0;
        }
    }
    _exit(EXIT_SUCCESS);
}

_Noreturn void fork_finish(struct span frames, int exit_code)
{
    (void)fflush(NULL);
    struct rusage own;
    struct rusage children;
    (void)getrusage(RUSAGE_SELF, &own);
    (void)getrusage(RUSAGE_CHILDREN, &children);
    struct {
        struct frame_header header;
        struct frame_end end;
    } farewell = {{FRAME_EXIT, sizeof farewell.end}, frame_end_from_wait(0, &own)};
    farewell.end.exit_code = exit_code & 0xFF;
    farewell.end.cpu_us += frame_end_from_wait(0, &children).cpu_us;

    sigset_t all;
    sigfillset(&all);
    (void)sigprocmask(SIG_SETMASK, &all, NULL);
    struct buffer report = {0};
    buffer_add_span(&report, frames);
    buffer_add(&report, &farewell, sizeof farewell);
    /* If the program closed the channel, the template reports the exit instead. */
    if (send(RUNTIME_CHANNEL_FD, "", 0, MSG_NOSIGNAL) == 0 &&
        fd_write_all(RUNTIME_CHANNEL_FD, report.data, report.size) == 0)
        (void)sleep(1);
    _exit(exit_code);
}
