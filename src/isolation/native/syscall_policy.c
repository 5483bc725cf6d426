/*
 * The system call policy, and the build-time program that compiles it to BPF.
 *
 * Loading a filter costs a JIT compilation, so there are two. The builder loads the long
 * allow-list once, and every template and sandbox inherits it. That list also admits the few
 * calls that making a sandbox needs; a short second filter, loaded in each sandbox, takes
 * those away. A template loads a like one, which leaves it setns. All come from the tables here,
 * so they cannot drift apart.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/macros.h"
#include "isolation/native/lockdown.h"

/* Names that an architecture lacks are passed over. Everything unlisted gets ENOSYS. */
static const char guest_calls[] =
    /* files */
    "access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync flock "
    "fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 ioctl lchown link linkat "
    "lseek lstat mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 "
    "preadv preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv rename "
    "renameat renameat2 rmdir sendfile splice stat statfs statx symlink symlinkat sync_file_range "
    "truncate umask unlink unlinkat utime utimensat utimes write writev "
    "getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr "
    "removexattr lremovexattr fremovexattr "
    /* waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 "
    "futex inotify_add_watch inotify_init inotify_init1 inotify_rm_watch poll ppoll pselect6 "
    "select "
    "signalfd signalfd4 timerfd_create timerfd_gettime timerfd_settime "
    /* memory */
    "brk madvise membarrier mlock mlock2 mlockall mmap mprotect mremap msync munlock munlockall "
    "munmap pkey_alloc pkey_free pkey_mprotect "
    /* processes */
    "arch_prctl capget capset clone execve execveat exit exit_group fork getcpu getpgid getpgrp "
    "getpid getppid getpriority getrlimit getrusage getsid gettid pidfd_open pidfd_send_signal "
    "prctl prlimit64 rseq sched_get_priority_max sched_get_priority_min sched_getaffinity "
    "sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity "
    "sched_setparam sched_setscheduler sched_yield get_robust_list set_robust_list set_tid_address "
    "setpgid "
    "setpriority setrlimit setsid vfork wait4 waitid "
    /* a guest may confine itself further */
    "landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp "
    /* identity */
    "getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid "
    "setgroups "
    "setregid setresgid setresuid setreuid setuid "
    /* signals and time */
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause "
    "restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn "
    "rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo setitimer sigaltstack tgkill time "
    "timer_create "
    "timer_delete timer_getoverrun timer_gettime timer_settime times tkill "
    /* sockets; socket and socketpair themselves are below */
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg "
    "recvmsg sendmmsg sendmsg sendto setsockopt shutdown "
    /* the system */
    "getrandom sysinfo uname";

/* For the builder only. */
static const char set_up_calls[] =
    "mount mount_setattr move_mount open_tree pivot_root sethostname umount2 unshare";

/* For templates too. */
static const char joining_calls[] = "setns";

/* These hold memory that no process's size shows, so they are allowed only under a cgroup. */
static const char hidden_memory_calls[] = "memfd_create shmget shmat shmctl shmdt";

/* What gVisor needs besides, in a realm whose guests make no system call of the host's. */
static const char gvisor_calls[] = "chroot mincore process_vm_readv process_vm_writev ptrace tee";

/* Refused like the rest, but with the errno that programs expect without privilege. */
static const char privileged_calls[] =
    "acct clock_settime reboot setdomainname settimeofday swapoff swapon";

/* CLONE_PARENT would give the template a child that it never reaps, and the sandbox no end. */
static const unsigned long refused_clone_flags[] = {CLONE_NEWCGROUP, CLONE_NEWIPC, CLONE_NEWNET,
                                                    CLONE_NEWNS,     CLONE_NEWPID, CLONE_NEWUSER,
                                                    CLONE_NEWUTS,    CLONE_PARENT};

#define FCNTL_SET_DELEGATION 1040

/* Values of the second argument. */
static const struct {
    int call;
    unsigned command;
} refused_commands[] = {
    /* They push input into a terminal. */
    {.call = SCMP_SYS(ioctl), .command = TIOCSTI},
    {.call = SCMP_SYS(ioctl), .command = TIOCLINUX},
    /* A lease on a shared file would stall every other process that opens it. */
    {.call = SCMP_SYS(fcntl), .command = F_SETLEASE},
    {.call = SCMP_SYS(fcntl), .command = FCNTL_SET_DELEGATION},
};

#define ANY (-1)
static const struct {
    int family;
    int type;
    int protocol;
} socket_kinds[] = {
    {.family = AF_UNIX, .type = ANY, .protocol = 0},
    {.family = AF_INET, .type = SOCK_STREAM, .protocol = 0},
    {.family = AF_INET, .type = SOCK_STREAM, .protocol = IPPROTO_TCP},
    {.family = AF_INET, .type = SOCK_DGRAM, .protocol = 0},
    {.family = AF_INET, .type = SOCK_DGRAM, .protocol = IPPROTO_UDP},
    {.family = AF_INET6, .type = SOCK_STREAM, .protocol = 0},
    {.family = AF_INET6, .type = SOCK_STREAM, .protocol = IPPROTO_TCP},
    {.family = AF_INET6, .type = SOCK_DGRAM, .protocol = 0},
    {.family = AF_INET6, .type = SOCK_DGRAM, .protocol = IPPROTO_UDP},
    /* For the builder only; see isolation/sockets.h. */
    {.family = AF_INET, .type = SOCK_RAW, .protocol = IPPROTO_TCP},
    /* The C library lists network interfaces through it. */
    {.family = AF_NETLINK, .type = ANY, .protocol = NETLINK_ROUTE},
};

static void require(int result, const char *what)
{
    if (result < 0) {
        (void)fprintf(stderr, "cannot compile the system call policy: %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static void add_calls(scmp_filter_ctx filter, uint32_t action, const char *names)
{
    char *copy = strdup(names);
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, " "));) {
        int number = seccomp_syscall_resolve_name(name);
        require(number == __NR_SCMP_ERROR ? -1 : seccomp_rule_add(filter, action, number, 0), name);
    }
    free(copy);
}

static void add_sockets(scmp_filter_ctx filter)
{
    unsigned allowed_families = 0;
    for (size_t i = 0; i < COUNT(socket_kinds); i++) {
        struct scmp_arg_cmp tests[] = {
            SCMP_A0(SCMP_CMP_EQ, (scmp_datum_t)socket_kinds[i].family),
            SCMP_A2(SCMP_CMP_EQ, (scmp_datum_t)socket_kinds[i].protocol),
            SCMP_A1(SCMP_CMP_MASKED_EQ, 0xF, (scmp_datum_t)socket_kinds[i].type),
        };
        unsigned count = socket_kinds[i].type == ANY ? 2 : 3;
        require(seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), count, tests),
                "socket");
        allowed_families |= 1U << socket_kinds[i].family;
    }
    /* Only for the usual errno: the default action would refuse these as well. */
    for (unsigned family = 0; family < 64; family++)
        if (family >= 32 || !(allowed_families >> family & 1))
            require(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 1,
                                     SCMP_A0(SCMP_CMP_EQ, family)),
                    "socket");
    /* useradd and PAM carry on without the audit socket only if it seems not to be built in. */
    require(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), SCMP_SYS(socket), 2,
                             SCMP_A0(SCMP_CMP_EQ, AF_NETLINK), SCMP_A2(SCMP_CMP_EQ, NETLINK_AUDIT)),
            "socket");
    require(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 1,
                             SCMP_A0(SCMP_CMP_EQ, AF_UNIX)),
            "socketpair");
}

static scmp_filter_ctx new_filter(uint32_t default_action, uint32_t architecture)
{
    scmp_filter_ctx filter = seccomp_init(default_action);
    require(filter ? 0 : -1, "create a filter");
    if (architecture != seccomp_arch_native()) {
        require(seccomp_arch_remove(filter, SCMP_ARCH_NATIVE), "leave this architecture");
        require(seccomp_arch_add(filter, architecture), "choose the architecture");
    }
    require(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)),
            "other ABIs");
    return filter;
}

static scmp_filter_ctx outer_filter(uint32_t architecture, bool for_gvisor)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ERRNO(ENOSYS), architecture);
    require(seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2), "ask for a binary search");
    add_calls(filter, SCMP_ACT_ALLOW, guest_calls);
    add_calls(filter, SCMP_ACT_ALLOW, set_up_calls);
    add_calls(filter, SCMP_ACT_ALLOW, joining_calls);
    add_calls(filter, SCMP_ACT_ALLOW, hidden_memory_calls);
    add_calls(filter, SCMP_ACT_ERRNO(EPERM), privileged_calls);
    if (for_gvisor)
        add_calls(filter, SCMP_ACT_ALLOW, gvisor_calls);
    else
        add_calls(filter, SCMP_ACT_ERRNO(EPERM), "chroot");
    add_sockets(filter);
    return filter;
}

static scmp_filter_ctx template_filter(uint32_t architecture)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ALLOW, architecture);
    add_calls(filter, SCMP_ACT_ERRNO(EPERM), set_up_calls);
    require(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(socket), 2,
                             SCMP_A0(SCMP_CMP_EQ, AF_INET),
                             SCMP_A1(SCMP_CMP_MASKED_EQ, 0xF, SOCK_RAW)),
            "socket");
    for (size_t i = 0; i < COUNT(refused_clone_flags); i++)
        require(seccomp_rule_add(
                    filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1,
                    SCMP_A0(SCMP_CMP_MASKED_EQ, refused_clone_flags[i], refused_clone_flags[i])),
                "clone");
    /* The kernel reads only the low 32 bits of these arguments. */
    for (size_t i = 0; i < COUNT(refused_commands); i++)
        require(
            seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), refused_commands[i].call, 1,
                             SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, refused_commands[i].command)),
            "a refused command");
    /* The core limit must stay at one (see lockdown.c). Programs do set it to zero, so that seems
     * to work. */
    require(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(setrlimit), 1,
                             SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_CORE)),
            "setrlimit");
    require(seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(prlimit64), 2,
                             SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_CORE),
                             SCMP_A2(SCMP_CMP_NE, 0)),
            "prlimit64");
    return filter;
}

static scmp_filter_ctx inner_filter(uint32_t architecture, const char *also_absent)
{
    scmp_filter_ctx filter = template_filter(architecture);
    add_calls(filter, SCMP_ACT_ERRNO(EPERM), joining_calls);
    if (also_absent)
        add_calls(filter, SCMP_ACT_ERRNO(ENOSYS), also_absent);
    return filter;
}

/* With one uid every other owner is invalid, and installers stop at the first such error. */
static scmp_filter_ctx single_uid_filter(uint32_t architecture)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ALLOW, architecture);
    add_calls(filter, SCMP_ACT_ERRNO(0), "chown fchown fchownat lchown");
    return filter;
}

/* What hutch-wasm needs to serve a guest, and Wasmtime to catch its traps. */
static scmp_filter_ctx wasm_filter(uint32_t architecture)
{
    scmp_filter_ctx filter = new_filter(SCMP_ACT_ERRNO(ENOSYS), architecture);
    add_calls(filter, SCMP_ACT_ALLOW,
              "brk clock_gettime clock_nanosleep close exit_group fstat futex getdents64 getrandom "
              "getrusage madvise mremap munmap poll ppoll read recvfrom recvmsg restart_syscall "
              "rt_sigaction rt_sigprocmask rt_sigreturn sendto shutdown sigaltstack write");
    struct scmp_arg_cmp is_not_code = SCMP_A2(SCMP_CMP_MASKED_EQ, PROT_EXEC, 0);
    require(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mmap), 1, is_not_code), "mmap");
    require(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(mprotect), 1, is_not_code),
            "mprotect");
    require(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(openat), 1,
                             SCMP_A2(SCMP_CMP_EQ, WASM_OPEN_FLAGS)),
            "openat");
    /* Unlike a datagram socket, one of these cannot be pointed at an address. */
    require(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 2,
                             SCMP_A0(SCMP_CMP_EQ, AF_UNIX), SCMP_A1(SCMP_CMP_EQ, SOCK_STREAM)),
            "socketpair");
    require(seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(setsockopt), 2,
                             SCMP_A1(SCMP_CMP_EQ, SOL_SOCKET), SCMP_A2(SCMP_CMP_EQ, SO_SNDBUF)),
            "setsockopt");
    return filter;
}

static void print_filter(const char *name, scmp_filter_ctx filter)
{
    FILE *compiled = tmpfile();
    require(compiled ? seccomp_export_bpf(filter, fileno(compiled)) : -1, "export a filter");
    require(fseek(compiled, 0, SEEK_SET), "read a filter back");
    printf("static const struct sock_filter %s[] = {\n", name);
    struct {
        uint16_t code;
        uint8_t if_true, if_false;
        uint32_t operand;
    } step;
    while (fread(&step, sizeof step, 1, compiled) == 1)
        printf("    {%u, %u, %u, %uU},\n", step.code, step.if_true, step.if_false, step.operand);
    printf("};\n");
    (void)fclose(compiled);
    seccomp_release(filter);
}

int main(int count, char **arguments)
{
    uint32_t architecture = count == 2 ? seccomp_arch_resolve_name(arguments[1]) : 0;
    require(architecture == SCMP_ARCH_X86_64 || architecture == SCMP_ARCH_AARCH64 ? 0 : -1,
            "name the architecture, x86_64 or aarch64");
    printf("/* Generated from syscall_policy.c. */\n#include <linux/filter.h>\n");
    print_filter("outer_filter", outer_filter(architecture, false));
    print_filter("outer_filter_for_gvisor", outer_filter(architecture, true));
    print_filter("template_filter", template_filter(architecture));
    print_filter("inner_filter", inner_filter(architecture, NULL));
    print_filter("inner_filter_for_soft_limits", inner_filter(architecture, hidden_memory_calls));
    print_filter("wasm_filter", wasm_filter(architecture));
    print_filter("single_uid_filter", single_uid_filter(architecture));
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
