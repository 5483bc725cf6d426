/* Runs the compiled filters in a small BPF interpreter, so that both architectures are checked
 * anywhere. */
#include <errno.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "unit.h"
#include FILTERS

static uint32_t interpret(const struct sock_filter *step, const struct seccomp_data *call)
{
    for (uint32_t held = 0;; step++) {
        if (step->code == (BPF_RET | BPF_K))
            return step->k;
        if (step->code == (BPF_LD | BPF_W | BPF_ABS))
            memcpy(&held, (const char *)call + step->k, sizeof held);
        else if (step->code == (BPF_ALU | BPF_AND | BPF_K))
            held &= step->k;
        else if (step->code == (BPF_JMP | BPF_JA))
            step += step->k;
        else if (step->code == (BPF_JMP | BPF_JEQ | BPF_K))
            step += held == step->k ? step->jt : step->jf;
        else if (step->code == (BPF_JMP | BPF_JGT | BPF_K))
            step += held > step->k ? step->jt : step->jf;
        else if (step->code == (BPF_JMP | BPF_JGE | BPF_K))
            step += held >= step->k ? step->jt : step->jf;
        else
            fail_msg("unknown instruction %u", step->code);
    }
}

/* The errno that a guest gets; zero if the call is allowed. */
static uint32_t verdict(const struct sock_filter *inner, const struct seccomp_data *call)
{
    uint32_t action = interpret(inner, call);
    action = action == SECCOMP_RET_ALLOW ? interpret(outer_filter, call) : action;
    assert_true(action == SECCOMP_RET_ALLOW ||
                (action & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO);
    return action & SECCOMP_RET_DATA;
}

static struct seccomp_data call_of(const char *name, uint64_t first, uint64_t second,
                                   uint64_t third)
{
    uint32_t architecture = seccomp_arch_resolve_name(ARCHITECTURE);
    int number = seccomp_syscall_resolve_name_arch(architecture, name);
    assert_true(number >= 0);
    return (struct seccomp_data){
        .nr = number, .arch = architecture, .args = {first, second, third}};
}

static uint32_t errno_of(const char *name, uint64_t first, uint64_t second, uint64_t third)
{
    struct seccomp_data call = call_of(name, first, second, third);
    return verdict(inner_filter, &call);
}

TEST(ordinary_calls_pass)
{
    const char *names[] = {"read",  "openat",     "mmap",     "execve", "futex",
                           "ppoll", "newfstatat", "renameat", "wait4"};
    for (size_t i = 0; i < COUNT(names); i++)
        assert_int_equal(errno_of(names[i], 0, 0, 0), 0);
    assert_int_equal(errno_of("clone", SIGCHLD, 0, 0), 0);
    assert_int_equal(errno_of("socket", AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), 0);
}

TEST(dangerous_calls_get_an_errno)
{
    const char *absent[] = {"io_uring_setup",  "bpf",         "ptrace",
                            "keyctl",          "userfaultfd", "clone3",
                            "perf_event_open", "fsopen",      "vmsplice"};
    const char *refused[] = {"mount", "mount_setattr", "move_mount", "open_tree",
                             "setns", "unshare",       "pivot_root", "umount2"};
    for (size_t i = 0; i < COUNT(absent); i++)
        assert_int_equal(errno_of(absent[i], 0, 0, 0), ENOSYS);
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_int_equal(errno_of(refused[i], 0, 0, 0), EPERM);
    assert_int_equal(errno_of("clone", CLONE_NEWUSER | SIGCHLD, 0, 0), EPERM);
    assert_int_equal(errno_of("socket", AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP), EPERM);
}

TEST(a_template_may_join_namespaces_but_not_make_or_change_them)
{
    const char *refused[] = {"mount",   "mount_setattr", "move_mount", "open_tree",
                             "unshare", "pivot_root",    "umount2"};
    struct seccomp_data call = call_of("setns", 0, 0, 0);
    assert_int_equal(verdict(template_filter, &call), 0);
    call = call_of("clone", CLONE_NEWCGROUP | SIGCHLD, 0, 0);
    assert_int_equal(verdict(template_filter, &call), EPERM);
    for (size_t i = 0; i < COUNT(refused); i++) {
        call = call_of(refused[i], 0, 0, 0);
        assert_int_equal(verdict(template_filter, &call), EPERM);
    }
}

TEST(high_bits_do_not_get_round_a_rule)
{
    assert_int_equal(errno_of("ioctl", 0, 1ULL << 32 | TIOCSTI, 0), EPERM);
    assert_int_equal(errno_of("socket", AF_ALG, SOCK_SEQPACKET, 0), EAFNOSUPPORT);
    assert_int_not_equal(errno_of("socket", 1ULL << 32 | AF_ALG, SOCK_SEQPACKET, 0), 0);
    assert_int_not_equal(errno_of("socket", AF_INET, SOCK_STREAM, IPPROTO_SCTP), 0);
}

TEST(other_abis_are_refused)
{
    struct seccomp_data call = call_of("read", 0, 0, 0);
    call.nr |= 0x40000000; /* x32 */
    assert_int_equal(verdict(inner_filter, &call), ENOSYS);
    call = (struct seccomp_data){.nr = 3, .arch = SCMP_ARCH_X86};
    assert_int_equal(verdict(inner_filter, &call), ENOSYS);
}

TEST(soft_limits_forbid_memory_that_cannot_be_seen)
{
    struct seccomp_data call = call_of("memfd_create", 0, 0, 0);
    assert_int_equal(verdict(inner_filter, &call), 0);
    assert_int_equal(verdict(inner_filter_for_soft_limits, &call), ENOSYS);
}

TEST(a_single_uid_is_spared_only_changes_of_owner)
{
    struct seccomp_data call = call_of("fchownat", 0, 0, 0);
    assert_int_equal(interpret(single_uid_filter, &call), SECCOMP_RET_ERRNO);
    call = call_of("setuid", 0, 0, 0);
    assert_int_equal(interpret(single_uid_filter, &call), SECCOMP_RET_ALLOW);
}

RUN_TESTS(cmocka_unit_test(a_single_uid_is_spared_only_changes_of_owner),
          cmocka_unit_test(ordinary_calls_pass), cmocka_unit_test(dangerous_calls_get_an_errno),
          cmocka_unit_test(a_template_may_join_namespaces_but_not_make_or_change_them),
          cmocka_unit_test(high_bits_do_not_get_round_a_rule),
          cmocka_unit_test(other_abis_are_refused),
          cmocka_unit_test(soft_limits_forbid_memory_that_cannot_be_seen))
