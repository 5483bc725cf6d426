/*
 * The keeper is the only process that keeps the operator's credentials. Its whole input is two
 * messages, "start a builder for this realm" and "fetch this sandbox's folders", so the server can
 * give up root and still have both done. It outlives a killed server just long enough to clean up.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "guest/protocol.h"
#include "isolation/native/quota.h"
#include "isolation/native/realm_start.h"
#include "isolation/native/storage.h"

/* A closed realm's builder may still be dying while its successor starts. */
#define MAX_BUILDERS (4 * MAX_REALMS)

struct ward {
    pid_t builder; /* zero if the place is free */
    char branch[24];
};

struct keeper {
    const struct builder_options *options;
    pid_t server;
    struct error fault; /* its code is set if no builder can be started on this host */
    struct host_ids ids;
    struct cgroup_home home;
    struct isolation_traits traits;
    struct root_plan programs;
    struct ward wards[MAX_BUILDERS];
    unsigned long long started;
};

static bool is_realm_option(struct span word)
{
    static const char *const options[] = {
        OPTION_LAYER,        OPTION_HOST_PATH,   OPTION_FOLDER, OPTION_WRITABLE_FOLDER,
        OPTION_NODE_MODULES, OPTION_ROOT_GUESTS, OPTION_GVISOR};
    for (size_t i = 0; i < COUNT(options); i++)
        if (span_is(word, options[i]))
            return true;
    return false;
}

static int write_command(const struct keeper *keeper, struct span realm, struct buffer *words,
                         struct error *err)
{
    buffer_add_entry(words, GUEST_PROGRAMS "/" BUILDER_PROGRAM);
    buffer_add_entry(words, ROLE_BUILDER);
    for (char **word = keeper->options->words; *word; word++)
        buffer_add_entry(words, *word);
    for (struct span option, value; span_split(&realm, '\0', &option);) {
        if (!is_realm_option(option) || !span_split(&realm, '\0', &value))
            return error_set(err, EPROTO, "the keeper was given an option that is not a realm's");
        buffer_printf(words, "%.*s%c%.*s%c", (int)option.size, option.data, 0, (int)value.size,
                      value.data, 0);
    }
    return 0;
}

static int start_builder(struct keeper *keeper, struct span realm, int server,
                         enum notice_type *failure, struct error *err)
{
    struct ward *ward = keeper->wards;
    while (ward < keeper->wards + MAX_BUILDERS && ward->builder > 0)
        ward++;
    if (ward == keeper->wards + MAX_BUILDERS)
        return error_set(err, EAGAIN, "too many builders are running");
    AUTO(buffer_drop) struct buffer words = {0};
    if (write_command(keeper, realm, &words, err) < 0)
        return error_result(err);
    char **command = buffer_entries(&words);
    struct builder_options options = builder_options_read(command + 2);
    (void)snprintf(ward->branch, sizeof ward->branch, "realm-%llu", ++keeper->started);
    struct realm_plan plan = {.options = &options,
                              .ids = keeper->ids,
                              .programs = keeper->programs,
                              .home = &keeper->home,
                              .branch = ward->branch,
                              .traits = keeper->traits,
                              .server = server};
    bool has_root_guests = *builder_options_first(options.words, OPTION_ROOT_GUESTS);
    pid_t builder = -1;
    if ((!has_root_guests || host_ids_add_subordinates(&plan.ids, options.user, err) == 0) &&
        cgroup_home_add_branch(&keeper->home, ward->branch, plan.ids.uid, err) == 0) {
        *failure = NOTICE_NO_NAMESPACES;
        builder = realm_start(&plan, err);
    }
    free(command);
    if (builder < 0) {
        cgroup_home_remove_branch(&keeper->home, ward->branch);
        return error_result(err);
    }
    ward->builder = builder;
    return 0;
}

/* The kernel ends every process in a realm's pid namespace before its builder can be reaped. */
static void reap_builders(struct keeper *keeper, int wait_options)
{
    for (pid_t pid; (pid = (pid_t)TEMP_FAILURE_RETRY(waitpid(-1, NULL, wait_options))) > 0;) {
        for (struct ward *ward = keeper->wards; ward < keeper->wards + MAX_BUILDERS; ward++) {
            if (ward->builder != pid)
                continue;
            cgroup_home_remove_branch(&keeper->home, ward->branch);
            ward->builder = 0;
        }
    }
}

/* False at the end of the orders. */
static bool take_order(struct keeper *keeper)
{
    static struct {
        struct order order;
        char options[MAX_COMMAND_SIZE + 1];
    } message;
    AUTO(packet_fds_drop) struct packet_fds fds = {0};
    ssize_t size =
        packet_receive(CONTROL_FD, &message, sizeof message.order + MAX_COMMAND_SIZE, &fds);
    if (size < 0 && errno == ENOMEM)
        return true; /* the order is still there, and the server cannot do without us */
    if (size < (ssize_t)sizeof message.order || message.order.type > ORDER_FETCH || fds.count != 1)
        return false;
    struct buffer options = {.data = message.options, .size = (size_t)size - sizeof message.order};
    options.data[options.size] = '\0';
    struct error err = keeper->fault;
    enum notice_type failure = NOTICE_FAILED;
    if (message.order.type == ORDER_FETCH && err.code == 0) {
        char **words = buffer_entries(&options);
        storage_fetch(keeper->options, &keeper->ids, words,
                      keeper->traits.has_disk_quotas ? message.order.shape.disk_mb : 0, fds.fd[0]);
        free(words);
    } else if (err.code != 0 ||
               start_builder(keeper, buffer_span(&options), fds.fd[0], &failure, &err) < 0) {
        notify_failure(fds.fd[0], failure, &err);
    }
    return true;
}

static int survey_host(struct keeper *keeper, struct error *err)
{
    struct isolation_traits *traits = &keeper->traits;
    if (host_ids_choose(&keeper->ids, err) < 0 ||
        root_plan_programs(keeper->options, &keeper->programs, err) < 0)
        return error_result(err);
    traits->private_uids = keeper->ids.count > 1;
    AUTO(fd_drop) int data_dir = open(keeper->options->data_dir, O_PATH | O_CLOEXEC);
    AUTO(fd_drop) int store = openat(data_dir, STORE_FOLDER, O_RDONLY | O_CLOEXEC);
    traits->has_disk_quotas = traits->private_uids && quota_is_enforced(store);

    enum cgroup_policy policy = keeper->options->cgroups;
    int opened = policy == CGROUPS_OFF
                     ? error_set(err, ECANCELED, "the setting cgroups is off")
                     : cgroup_home_open(&keeper->home, keeper->server, keeper->ids.uid, err);
    if (opened < 0 && policy == CGROUPS_REQUIRE)
        return error_context(err, "the setting cgroups is require, but there are none");
    if (opened < 0) {
        (void)snprintf(traits->enforcement, sizeof traits->enforcement, "soft");
        (void)snprintf(traits->soft_reason, sizeof traits->soft_reason, "%.255s", err->text);
        return 0;
    }
    (void)snprintf(traits->enforcement, sizeof traits->enforcement, "cgroup v%c",
                   '0' + keeper->home.tree.version);
    return 0;
}

/* Nothing of the operator's shell should show in a guest. */
static int reset_inheritance(struct error *err)
{
    /* Blocked until the builder's own children: a service manager signals the whole group. */
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    sigaddset(&stops, SIGCHLD);
    if (sigprocmask(SIG_SETMASK, &stops, NULL) < 0 || setsid() < 0)
        return error_errno(err, "detach the keeper");
    /* The raw call, since the C library would refuse the signals that it reserves. */
    for (int number = 1; number < NSIG; number++)
        if (number != SIGKILL && number != SIGSTOP &&
            syscall(SYS_rt_sigaction, number, (uint64_t[4]){0}, NULL, sizeof(uint64_t)) < 0)
            return error_errno(err, "reset signal %d", number);
    (void)umask(022);
    /* EPERM and EINVAL: the host allows less, and its limit stays. */
    struct rlimit files;
    struct rlimit stack;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 || getrlimit(RLIMIT_STACK, &stack) < 0 ||
        (setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) < 0 &&
         errno != EPERM) ||
        (setrlimit(RLIMIT_STACK, &(struct rlimit){8 * MIB, stack.rlim_max}) < 0 && errno != EINVAL))
        return error_errno(err, "reset the keeper's resource limits");
    return 0;
}

/* Only while the server waits for us, and so holds the folder: else it may be a successor's. */
static void remove_socket(const struct builder_options *options, pid_t server)
{
    const char *name = builder_options_first(options->words, OPTION_SOCKET);
    if (!*name || getppid() != server)
        return;
    AUTO(fd_drop) int data_dir = open(options->data_dir, O_PATH | O_CLOEXEC);
    (void)unlinkat(data_dir, name, 0);
}

int keeper_main(const struct builder_options *options)
{
    static struct keeper keeper;
    keeper.options = options;
    keeper.server = getppid();
    if (reset_inheritance(&keeper.fault) == 0 && survey_host(&keeper, &keeper.fault) == 0)
        keeper.fault.code = 0;
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    struct pollfd watched[] = {{CONTROL_FD, POLLIN, 0},
                               {signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN, 0}};
    if (watched[1].fd < 0)
        (void)error_errno(&keeper.fault, "watch for builders");
    while (TEMP_FAILURE_RETRY(poll(watched, COUNT(watched), -1)) > 0) {
        struct signalfd_siginfo signal;
        if (read(watched[1].fd, &signal, sizeof signal) > 0)
            reap_builders(&keeper, WNOHANG);
        if (watched[0].revents && !take_order(&keeper))
            break;
    }
    for (size_t i = 0; i < MAX_BUILDERS; i++)
        if (keeper.wards[i].builder > 0)
            (void)kill(keeper.wards[i].builder, SIGKILL);
    reap_builders(&keeper, 0);
    cgroup_home_close(&keeper.home);
    remove_socket(options, keeper.server);
    return EXIT_SUCCESS;
}
