/*
 * The keeper is the only process that keeps the operator's credentials. Its whole input is one
 * message, "start a builder on this socket", so the server can give up root and still recover
 * from a dead builder. It outlives a killed server just long enough to clean up.
 */
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/builder.h"
#include "isolation/native/identity.h"
#include "isolation/native/mounts.h"
#include "isolation/native/root.h"

struct keeper {
    const struct builder_options *options;
    struct host_ids ids;
    struct cgroup_home home;
    struct builder_brief brief;
    pid_t builder;
};

static int exec_builder(const struct keeper *keeper, int server, int brief, struct error *err)
{
    struct root_plan plan = {0};
    if (root_plan(keeper->options, &plan, err) < 0)
        return error_result(err);

    int from[FD_ARRANGE_MAX] = {brief, brief, brief, server};
    int to[FD_ARRANGE_MAX] = {0, 1, 2, CONTROL_FD};
    size_t count = 4;
    /* As mounts of their own, from which ".." leads nowhere. */
    for (int i = 0; i < keeper->home.tree.count; i++, count++) {
        AUTO(string_drop)
        char *path = string_format("%s/%s", keeper->home.start[i], keeper->home.name);
        from[count] = mount_copy(path, MOUNT_WRITABLE);
        to[count] = keeper->brief.cgroups.folder[i];
        if (from[count] < 0)
            return error_errno(err, "open %s", path);
    }

    if ((keeper->ids.count > 1 && setgroups(0, NULL) < 0) || setresgid(0, 0, 0) < 0 ||
        setresuid(0, 0, 0) < 0)
        return error_errno(err, "become the builder's user");
    if (root_enter(&plan, err) < 0)
        return error_result(err);
    char **arguments = keeper->options->words - 2;
    arguments[0] = GUEST_PROGRAMS "/" BUILDER_PROGRAM;
    arguments[1] = ROLE_BUILDER;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && fd_arrange(from, to, count) == 0)
        execve(arguments[0], arguments, (char *[]){NULL});
    return error_errno(err, "start the builder");
}

static void stop_builder(struct keeper *keeper)
{
    if (keeper->builder > 0) {
        /* The kernel ends every process in the outer pid namespace before this wait returns. */
        (void)kill(keeper->builder, SIGKILL);
        (void)TEMP_FAILURE_RETRY(waitpid(keeper->builder, NULL, 0));
        cgroup_home_sweep(&keeper->home);
    }
    keeper->builder = 0;
}

static int start_builder(struct keeper *keeper, int server, struct error *err)
{
    int pair[2];
    if (packet_pair(pair) < 0)
        return error_errno(err, "create a socket");
    AUTO(fd_drop) int ours = pair[0];
    AUTO(fd_drop) int theirs = pair[1];
    pid_t pid = kernel_clone(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET |
                             CLONE_NEWIPC | CLONE_NEWUTS | SIGCHLD);
    if (pid < 0)
        return error_errno(err, "create a user namespace");
    if (pid == 0) {
        char go_ahead = 0;
        fd_drop(&ours);
        if (read(theirs, &go_ahead, 1) == 1 && exec_builder(keeper, server, theirs, err) < 0)
            notify_failure(server, err);
        _exit(EXIT_FAILURE);
    }
    keeper->builder = pid;
    if (host_ids_map(pid, 0, &keeper->ids, keeper->ids.count == 1, err) < 0)
        return error_result(err);
    if (packet_send(ours, "", 1, NULL) < 0 ||
        packet_send(ours, &keeper->brief, sizeof keeper->brief, NULL) < 0)
        return error_errno(err, "brief the builder");
    return 0;
}

static int survey_host(struct keeper *keeper, struct error *err)
{
    struct isolation_traits *traits = &keeper->brief.traits;
    if (host_ids_choose(&keeper->ids, err) < 0)
        return error_result(err);
    traits->private_uids = keeper->ids.count > 1;

    enum cgroup_policy policy = keeper->options->cgroups;
    int opened = policy == CGROUPS_OFF
                     ? error_set(err, ECANCELED, "the setting cgroups is off")
                     : cgroup_home_open(&keeper->home, getppid(), keeper->ids.uid, err);
    if (opened < 0 && policy == CGROUPS_REQUIRE)
        return error_context(err, "the setting cgroups is require, but there are none");
    if (opened < 0) {
        (void)snprintf(traits->enforcement, sizeof traits->enforcement, "soft");
        (void)snprintf(traits->soft_reason, sizeof traits->soft_reason, "%.255s", err->text);
        return 0;
    }
    (void)snprintf(traits->enforcement, sizeof traits->enforcement, "cgroup v%c",
                   '0' + keeper->home.tree.version);
    keeper->brief.cgroups = keeper->home.tree;
    for (int i = 0; i < keeper->home.tree.count; i++)
        keeper->brief.cgroups.folder[i] = CONTROL_FD + 1 + i;
    return 0;
}

/* Nothing of the operator's shell should show in a guest. */
static void reset_inheritance(void)
{
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    /* Blocked until the builder's own children: a service manager signals the whole group. */
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    (void)sigprocmask(SIG_SETMASK, &stops, NULL);
    (void)setsid();
    (void)umask(022);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    if (getrlimit(RLIMIT_STACK, &limit) == 0)
        (void)setrlimit(RLIMIT_STACK, &(struct rlimit){8 * MIB, limit.rlim_max});
}

int keeper_main(const struct builder_options *options)
{
    struct keeper keeper = {.options = options};
    struct error survey_error = {0};
    reset_inheritance();
    bool usable = survey_host(&keeper, &survey_error) == 0;

    for (;;) {
        AUTO(packet_fds_drop) struct packet_fds fds = {0};
        struct order order;
        if (packet_receive(CONTROL_FD, &order, sizeof order, &fds) != sizeof order ||
            order.type != ORDER_START || fds.count != 1)
            break;
        stop_builder(&keeper);
        struct error err = survey_error;
        if (!usable || start_builder(&keeper, fds.fd[0], &err) < 0)
            notify_failure(fds.fd[0], &err);
    }
    stop_builder(&keeper);
    cgroup_home_close(&keeper.home);
    return EXIT_SUCCESS;
}
