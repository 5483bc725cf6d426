/* What the builder's children do between their birth and their exec. */
#include <fcntl.h>

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "guest/protocol.h"
#include "isolation/native/builder.h"
#include "isolation/native/lockdown.h"
#include "isolation/native/mounts.h"
#include "isolation/native/namespaces.h"
#include "isolation/native/network.h"
#include "isolation/native/overlay.h"
#include "isolation/native/storage.h"

#define TEMPLATE_SCRATCH_MB 256

static int unblock_signals(struct error *err)
{
    sigset_t none;
    sigemptyset(&none);
    return sigprocmask(SIG_SETMASK, &none, NULL) < 0 ? error_errno(err, "unblock signals") : 0;
}

/* Returns init's end of the door. The fork gets under way while we exec. */
static int order_fork(const struct sandbox_plan *plan, struct error *err)
{
    int door[2];
    struct packet_fds fds = {0};
    if (namespaces_open(getpid(), &fds, err) < 0)
        return error_result(err);
    if (packet_pair(door) < 0)
        return error_errno(err, "prepare for the template");
    fds.fd[fds.count++] = door[1];
    for (size_t i = 0; i < plan->cgroup_entrances.count; i++)
        fds.fd[fds.count++] = plan->cgroup_entrances.fd[i];
    struct fork_order order = {.confinement = plan->confinement, .rehearse = plan->rehearse};
    if (packet_send(plan->template, &order, sizeof order, &fds) < 0)
        return error_errno(err, "reach the template");
    return door[0];
}

static int furnish(const struct builder_options *options, const struct sandbox_plan *plan,
                   struct error *err)
{
    char go_ahead = 0;
    if (lockdown_enter_cgroups(plan->cgroup_entrances.fd, plan->cgroup_entrances.count, err) < 0)
        return error_result(err);
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP) < 0)
        return error_errno(err, "create the sandbox's namespaces");
    if (read(plan->go_ahead, &go_ahead, 1) != 1)
        return error_set(err, EIO, "the sandbox's user namespace was not mapped");
    if (network_raise_loopback(err) < 0 || lockdown_become_guest(&plan->confinement, err) < 0)
        return error_result(err);
    if (plan->confinement.as_root) {
        struct overlay_plan overlay = {.shape = plan->confinement.shape,
                                       .storage = plan->storage,
                                       .throw_away = plan->throw_away};
        if (overlay_enter(options, overlay, err) < 0)
            return error_result(err);
        return plan->storage < 0 ? 0 : storage_await_limit(plan->storage, err);
    }
    if (!options->for_gvisor &&
        mounts_add_scratch(options, plan->confinement.shape.disk_mb, err) < 0)
        return error_result(err);
    return mounts_add_kernel_views(options, err);
}

/* Returns only on failure. */
static void start_gvisor(const struct builder_options *options,
                         const struct confinement *confinement, struct error *err)
{
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, GUEST_PROGRAMS "/" GVISOR_PROGRAM);
    char **cursor = options->words;
    for (const char *path; (path = builder_options_next(&cursor, OPTION_HOST_PATH));)
        buffer_add_entry(&words, path);
    if (lockdown_around_gvisor(confinement, err) < 0)
        return;
    char **arguments = buffer_entries(&words);
    execve(arguments[0], arguments, (char *[]){NULL});
    (void)error_errno(err, "start " GVISOR_PROGRAM);
    free(arguments);
}

_Noreturn void become_sandbox(const struct builder_options *options,
                              const struct sandbox_plan *plan)
{
    static const int numbers[] = {0, 1, 2, INIT_SERVER_FD, INIT_DOOR_FD};
    struct error err;
    int stream = plan->stream;
    int door = plan->pauses; /* gVisor has no templates, and takes the number of their door */
    if (unblock_signals(&err) < 0 || furnish(options, plan, &err) < 0 ||
        (plan->template >= 0 && (door = order_fork(plan, &err)) < 0))
        goto failed;
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (fd_arrange((int[]){null, null, null, stream, door}, numbers, door < 0 ? 4 : 5) < 0) {
        (void)error_errno(&err, "close the builder's descriptors");
        goto failed;
    }
    stream = INIT_SERVER_FD;
    if (options->for_gvisor) {
        start_gvisor(options, &plan->confinement, &err);
        goto failed;
    }
    if (lockdown_finish(&plan->confinement, &err) < 0 ||
        lockdown_limit_open_files(&plan->confinement, &err) < 0)
        goto failed;
    execve(plan->program, (char *[]){"init", NULL}, (char *[]){NULL});
    (void)error_errno(&err, "start init");
failed:
    frame_send_failure(stream, err.text);
    _exit(EXIT_FAILURE);
}

_Noreturn void become_template(const struct builder_options *options,
                               const struct template_plan *plan)
{
    static const int numbers[] = {0, 1, 2, TEMPLATE_ORDERS_FD, TEMPLATE_READY_FD};
    struct error err;
    if (unblock_signals(&err) < 0 || cgroup_enter_templates(plan->cgroups, &err) < 0) {
        dprintf(plan->output, "%s\n", err.text);
        _exit(EXIT_FAILURE);
    }
    /* A pipe, as each fork's standard input will be. */
    int input[2];
    if (pipe2(input, O_CLOEXEC) < 0 ||
        fd_arrange((int[]){input[0], plan->output, plan->output, plan->orders, plan->ready},
                   numbers, COUNT(numbers)) < 0)
        _exit(EXIT_FAILURE);
    if (setsid() < 0 || unshare(CLONE_NEWNS | CLONE_NEWIPC) < 0) {
        (void)error_errno(&err, "create the template's namespaces");
    } else if (mounts_add_scratch(options, TEMPLATE_SCRATCH_MB, &err) == 0 &&
               lockdown_template(&err) == 0) {
        if (chdir(GUEST_WORKSPACE) == 0)
            execve(plan->arguments[0], plan->arguments, plan->variables);
        (void)error_errno(&err, "start %s", plan->arguments[0]);
    }
    dprintf(STDERR_FILENO, "%s\n", err.text);
    _exit(EXIT_FAILURE);
}
