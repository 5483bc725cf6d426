#include "isolation/native/realm_start.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/mounts.h"

/* The builder's descriptors, and the numbers that it expects them under. */
struct handover {
    int from[FD_ARRANGE_MAX];
    int to[FD_ARRANGE_MAX];
    size_t count;
};

/*
 * From the passing process to the keeper, with the socket on which the builder awaits the brief.
 * The keeper sends that, so that no builder serves without its knowledge.
 */
struct outcome {
    pid_t builder; /* may be set although there is an error */
    struct builder_brief brief;
    struct error error;
};

/* As mounts of their own, from which ".." leads nowhere. */
static int open_cgroups(const struct realm_plan *plan, struct handover *handover,
                        struct cgroup_tree *tree, struct error *err)
{
    *tree = plan->home->tree;
    for (int i = 0; i < tree->count; i++, handover->count++) {
        AUTO(string_drop)
        char *path =
            string_format("%s/%s/%s", plan->home->start[i], plan->home->name, plan->branch);
        handover->from[handover->count] = mount_copy(path, MOUNT_WRITABLE);
        handover->to[handover->count] = tree->folder[i] = CONTROL_FD + 1 + i;
        if (handover->from[handover->count] < 0)
            return error_errno(err, "open %s", path);
    }
    return 0;
}

static _Noreturn void become_builder(const struct realm_plan *plan, const struct handover *handover)
{
    struct error err;
    char go_ahead = 0;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || read(handover->from[0], &go_ahead, 1) != 1)
        _exit(EXIT_FAILURE);
    char **arguments = plan->options->words - 2;
    if (root_enter(&err) == 0) {
        if (fd_arrange(handover->from, handover->to, handover->count) < 0)
            _exit(EXIT_FAILURE);
        execve(arguments[0], arguments, (char *[]){NULL});
        (void)error_errno(&err, "start the builder");
        notify_failure(CONTROL_FD, NOTICE_FAILED, &err);
    } else {
        notify_failure(plan->server, NOTICE_NO_NAMESPACES, &err);
    }
    _exit(EXIT_FAILURE);
}

/* Returns the socket for the brief. */
static int build_and_hand_over(const struct realm_plan *plan, pid_t *builder,
                               struct builder_brief *out, struct error *err)
{
    int pair[2];
    if (packet_pair(pair) < 0)
        return error_errno(err, "create a socket");
    struct handover handover = {
        .from = {pair[1], pair[1], pair[1], plan->server}, .to = {0, 1, 2, CONTROL_FD}, .count = 4};
    struct builder_brief brief = {.traits = plan->traits, .root_ids = plan->ids.root_ids};
    brief.traits.root_uids = brief.root_ids.count;
    struct root_plan root = plan->programs;
    if (root_plan_realm(plan->options, brief.root_ids.count == 1, &root, err) < 0 ||
        open_cgroups(plan, &handover, &brief.cgroups, err) < 0)
        return error_result(err);

    if ((plan->ids.count > 1 && setgroups(0, NULL) < 0) || setresgid(0, 0, 0) < 0 ||
        setresuid(0, 0, 0) < 0)
        return error_errno(err, "become the builder's user");
    if (root_build(plan->options, &root, brief.root_ids.first, err) < 0)
        return error_result(err);
    brief.traits.has_memory_xattrs = root_has_user_xattrs();
    /* After the change of uid, the child's files in /proc would otherwise be closed to us. */
    *builder = prctl(PR_SET_DUMPABLE, 1) < 0
                   ? -1
                   : kernel_clone(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET |
                                  CLONE_NEWIPC | CLONE_NEWUTS | CLONE_PARENT | SIGCHLD);
    if (*builder < 0)
        return error_errno(err, "create the builder's namespaces");
    if (*builder == 0) {
        fd_drop(&pair[0]);
        become_builder(plan, &handover);
    }
    if (host_ids_map_again(*builder, &plan->ids, err) < 0)
        return error_result(err);
    if (packet_send(pair[0], "", 1, NULL) < 0)
        return error_errno(err, "release the builder");
    *out = brief;
    return pair[0];
}

static _Noreturn void pass_through(struct realm_plan *plan, int keeper)
{
    struct outcome outcome = {0};
    if (packet_receive(keeper, &plan->ids, sizeof plan->ids, NULL) != sizeof plan->ids)
        _exit(EXIT_FAILURE);
    int line = build_and_hand_over(plan, &outcome.builder, &outcome.brief, &outcome.error);
    if (line >= 0)
        outcome.error.code = 0;
    (void)packet_send(keeper, &outcome, sizeof outcome,
                      &(struct packet_fds){.fd = {line}, .count = line >= 0});
    _exit(EXIT_SUCCESS);
}

static int give_away_folders(const struct realm_plan *plan, struct error *err)
{
    char **cursor = plan->options->words;
    for (const char *pair; (pair = builder_options_next(&cursor, OPTION_WRITABLE_FOLDER));) {
        AUTO(string_drop) char *path = span_copy((struct span){pair, strcspn(pair, ":")});
        AUTO(fd_drop) int folder = builder_options_open_in_store(plan->options, path);
        if (folder < 0 || host_ids_give_to_root_guest(&plan->ids, folder) < 0)
            return error_errno(err, "give %s to the guest", path);
    }
    return 0;
}

static void end_child(pid_t pid)
{
    (void)kill(pid, SIGKILL);
    (void)TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

pid_t realm_start(struct realm_plan *plan, struct error *err)
{
    int pair[2];
    if (give_away_folders(plan, err) < 0)
        return error_result(err);
    if (packet_pair(pair) < 0)
        return error_errno(err, "create a socket");
    AUTO(fd_drop) int ours = pair[0];
    AUTO(fd_drop) int theirs = pair[1];
    pid_t pid = kernel_clone(CLONE_NEWUSER | CLONE_NEWNS | SIGCHLD);
    if (pid < 0)
        return error_errno(err, "create a user namespace");
    if (pid == 0) {
        fd_drop(&ours);
        pass_through(plan, theirs);
    }
    fd_drop(&theirs);
    struct outcome outcome = {0};
    AUTO(packet_fds_drop) struct packet_fds line = {.fd = {-1}};
    if (host_ids_map(pid, &plan->ids, &outcome.error) == 0 &&
        (packet_send(ours, &plan->ids, sizeof plan->ids, NULL) < 0 ||
         packet_receive(ours, &outcome, sizeof outcome, &line) != sizeof outcome))
        (void)error_set(&outcome.error, ESRCH, "the process that builds the root died");
    /* EPIPE: the builder has failed already, and has told the server why. */
    if (outcome.error.code == 0 &&
        packet_send(line.fd[0], &outcome.brief, sizeof outcome.brief, NULL) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        (void)error_errno(&outcome.error, "brief the builder");
    end_child(pid);
    if (outcome.error.code == 0)
        return outcome.builder;
    if (outcome.builder > 0)
        end_child(outcome.builder);
    *err = outcome.error;
    return error_result(err);
}
