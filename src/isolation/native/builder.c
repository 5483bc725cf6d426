/*
 * The builder makes, measures and destroys sandboxes. It is process 1 of its realm's pid
 * namespace, so every sandbox and template dies with it, and it exits when the server hangs up.
 */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "guest/protocol.h"
#include "isolation/native/builder.h"
#include "isolation/native/census.h"
#include "isolation/native/lockdown.h"
#include "isolation/native/namespaces.h"
#include "isolation/native/network.h"
#include "isolation/native/storage.h"

/* More than MAX_MEASURERS, as a question may be asked again. */
#define MAX_HELD_TICKETS 8

/* gVisor takes a while to pause, and measurements are held back until it has. */
struct pauser {
    int socket;
    unsigned unanswered;
    unsigned held;
    uint32_t tickets[MAX_HELD_TICKETS];
};

struct slot {
    enum { SLOT_FREE, SLOT_IN_USE, SLOT_DYING } state;
    pid_t init; /* zero once reaped */
    char cgroup[24];
    struct sandbox_shape shape;
    bool as_root;
    bool on_disk;
    struct sandbox_usage usage;
    uint64_t forgotten_cpu_us;
    bool dozes;
    struct pauser pauser;
};

struct builder {
    const struct builder_options *options;
    struct builder_brief brief;
    size_t slots_used; /* the highest slot ever used, plus one */
    int own_network;
    int templates[MAX_TEMPLATES];
    struct slot slots[MAX_SANDBOXES];
};

/* An order with everything that came with it. */
struct delivery {
    struct {
        struct order order;
        char command[MAX_COMMAND_SIZE + 1];
    } message;
    size_t command_size;
    struct packet_fds fds;
};

static void notify(struct notice notice)
{
    if (packet_send(CONTROL_FD, &notice, sizeof notice, NULL) < 0)
        _exit(EXIT_SUCCESS);
}

static int map_sandbox(const struct builder *builder, const struct order *order, pid_t pid,
                       struct error *err)
{
    struct id_range ids = builder->brief.root_ids;
    if (!order->as_root)
        ids = (struct id_range){builder->brief.traits.private_uids ? 1 + order->slot : 0, 1};
    bool is_root_inside = order->as_root || builder->options->for_gvisor;
    return id_range_map(pid, is_root_inside ? 0 : GUEST_ID, ids, err);
}

static struct confinement confinement_of(const struct builder *builder, const struct slot *slot)
{
    return (struct confinement){.shape = slot->shape,
                                .hard_limits = builder->brief.cgroups.version > 0,
                                .as_root = slot->as_root,
                                .on_disk = slot->on_disk,
                                .for_gvisor = builder->options->for_gvisor,
                                .single_uid = builder->brief.root_ids.count == 1,
                                .landlock_abi = builder->brief.traits.landlock_abi};
}

static int spawn_sandbox(struct builder *builder, const struct delivery *delivery,
                         struct error *err)
{
    const struct order *order = &delivery->message.order;
    struct slot *slot = &builder->slots[order->slot];
    const struct cgroup_tree *cgroups = &builder->brief.cgroups;
    AUTO(packet_fds_drop) struct packet_fds entrances = {0};
    int ends[2];
    if (cgroup_create(cgroups, slot->cgroup, &order->shape, builder->options->cpu_percent, err) <
            0 ||
        cgroup_open_entrances(cgroups, slot->cgroup, &entrances, err) < 0)
        return error_result(err);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    AUTO(fd_drop) int go_ahead = ends[0];
    AUTO(fd_drop) int give_go_ahead = ends[1];
    int pauses[2] = {-1, -1};
    if (builder->options->for_gvisor && slot->on_disk && packet_pair(pauses) < 0)
        return error_errno(err, "create a socket");
    slot->pauser.socket = pauses[0];
    AUTO(fd_drop) int their_pauses = pauses[1];
    struct sandbox_plan plan = {
        .pauses = their_pauses,
        .confinement = confinement_of(builder, slot),
        .cgroup_entrances = entrances,
        .stream = delivery->fds.fd[0],
        .storage = delivery->fds.count > 1 ? delivery->fds.fd[1] : -1,
        .throw_away = order->throw_away,
        .go_ahead = go_ahead,
        .template =
            order->template_slot < MAX_TEMPLATES ? builder->templates[order->template_slot] : -1,
        .rehearse = order->rehearse,
        .program =
            order->for_wasm ? GUEST_PROGRAMS "/" WASM_PROGRAM : GUEST_PROGRAMS "/" INIT_PROGRAM,
    };
    if (order->template_slot != NO_TEMPLATE && plan.template <0)
        return error_set(err, ESRCH, "the template stopped");

    pid_t pid = kernel_clone(CLONE_NEWUSER | CLONE_NEWPID | SIGCHLD);
    if (pid < 0)
        return error_errno(err, "create the sandbox's user namespace");
    if (pid == 0) {
        fd_drop(&give_go_ahead);
        become_sandbox(builder->options, &plan);
    }
    slot->init = pid;
    if (map_sandbox(builder, order, pid, err) < 0)
        return error_result(err);
    return write(give_go_ahead, "", 1) == 1 ? 0 : error_errno(err, "release the sandbox");
}

static void build(struct builder *builder, const struct delivery *delivery)
{
    const struct order *order = &delivery->message.order;
    struct slot *slot = &builder->slots[order->slot];
    *slot = (struct slot){.state = SLOT_IN_USE,
                          .pauser.socket = -1,
                          .shape = order->shape,
                          .as_root = order->as_root,
                          .on_disk = delivery->fds.count > 1};
    /* Names are used again, since the kernel caches each that it has seen, even once removed. */
    (void)snprintf(slot->cgroup, sizeof slot->cgroup, "%u", order->slot);
    if (order->slot >= builder->slots_used)
        builder->slots_used = order->slot + 1;
    struct error err = {0};
    if (delivery->fds.count > 0 && spawn_sandbox(builder, delivery, &err) < 0)
        frame_send_failure(delivery->fds.fd[0], err.text);
}

static void take_census(struct slot *slot, bool for_cpu_only, bool of_gvisor)
{
    uint64_t limit_kb = (uint64_t)slot->shape.memory_mb * KIB;
    struct census census = of_gvisor
                               ? census_take_of_gvisor(slot->init)
                               : census_take(slot->init, for_cpu_only ? UINT64_MAX : limit_kb);
    struct sandbox_usage *usage = &slot->usage;
    if (census.cpu_us > usage->cpu_us)
        usage->cpu_us = census.cpu_us;
    if (for_cpu_only)
        return;
    usage->memory_kb = census.memory_kb;
    if (census.memory_kb > usage->peak_memory_kb)
        usage->peak_memory_kb = census.memory_kb;
    usage->out_of_processes |= census.threads >= slot->shape.processes;
    usage->out_of_memory |= census.memory_kb > limit_kb;
    /* The rlimit counts for each uid, and a guest that is root may have many. */
    if (usage->out_of_memory || census.threads > 2ULL * slot->shape.processes)
        (void)kill(slot->init, SIGKILL);
}

static void update_usage(const struct builder *builder, struct slot *slot)
{
    const struct cgroup_tree *cgroups = &builder->brief.cgroups;
    if (cgroups->version > 0)
        cgroup_measure(cgroups, slot->cgroup, &slot->usage);
    if (slot->init > 0 && (cgroups->version == 0 || cgroups->index[CONTROLLER_CPUACCT] < 0))
        take_census(slot, cgroups->version > 0, builder->options->for_gvisor);
}

static void report_usage(struct builder *builder, uint32_t index, uint32_t ticket)
{
    struct slot *slot = &builder->slots[index];
    update_usage(builder, slot);
    struct sandbox_usage usage = slot->usage;
    if (usage.cpu_us > 0)
        usage.cpu_us -= slot->forgotten_cpu_us;
    notify((struct notice){.type = NOTICE_USAGE, .slot = index, .ticket = ticket, .usage = usage});
}

static void measure(struct builder *builder, const struct delivery *delivery)
{
    const struct order *order = &delivery->message.order;
    struct pauser *pauser = &builder->slots[order->slot].pauser;
    if (pauser->unanswered > 0)
        pauser->tickets[pauser->held++ % MAX_HELD_TICKETS] = order->ticket;
    else
        report_usage(builder, order->slot, order->ticket);
}

/* Returns whether one must be looked at again shortly. A sandbox that has died answers at once. */
static bool hear_pausers(struct builder *builder)
{
    bool busy = false;
    for (uint32_t i = 0; builder->options->for_gvisor && i < builder->slots_used; i++) {
        struct pauser *pauser = &builder->slots[i].pauser;
        bool paused = false;
        while (pauser->unanswered > 0 &&
               (recv(pauser->socket, &paused, sizeof paused, MSG_DONTWAIT) >= 0 || errno != EAGAIN))
            pauser->unanswered--;
        busy |= pauser->unanswered > 0;
        if (pauser->unanswered > 0)
            continue;
        for (unsigned n = 0; n < pauser->held && n < MAX_HELD_TICKETS; n++)
            report_usage(builder, i, pauser->tickets[n]);
        pauser->held = 0;
    }
    return busy;
}

/* An idle sentry of some releases wakes every 400 microseconds. */
static void doze(struct builder *builder, const struct delivery *delivery)
{
    struct slot *slot = &builder->slots[delivery->message.order.slot];
    slot->dozes = true;
    census_signal_sentry(slot->init, SIGSTOP);
}

static void claim(struct builder *builder, const struct delivery *delivery)
{
    struct slot *slot = &builder->slots[delivery->message.order.slot];
    if (slot->dozes)
        census_signal_sentry(slot->init, SIGCONT);
    slot->dozes = false;
    update_usage(builder, slot);
    /* Usage of zero would read as not measured. */
    slot->forgotten_cpu_us = slot->usage.cpu_us > 0 ? slot->usage.cpu_us - 1 : 0;
}

static void destroy(struct builder *builder, const struct delivery *delivery)
{
    struct slot *slot = &builder->slots[delivery->message.order.slot];
    slot->state = SLOT_DYING;
    fd_drop(&slot->pauser.socket);
    slot->pauser.unanswered = slot->pauser.held = 0;
    /* An unreaped child's pid cannot have been reused. */
    if (slot->init > 0)
        (void)kill(slot->init, SIGKILL);
}

static void pause_or_resume(struct builder *builder, const struct delivery *delivery)
{
    const struct order *order = &delivery->message.order;
    struct slot *slot = &builder->slots[order->slot];
    bool paused = order->type == ORDER_PAUSE;
    if (builder->options->for_gvisor)
        slot->pauser.unanswered +=
            packet_offer(slot->pauser.socket, &paused, sizeof paused, NULL) == 0;
    else if (slot->init > 0)
        (paused ? census_stop_all : census_continue_all)(slot->init);
}

/* On failure the server sees the report end. */
static void measure_disk(UNUSED struct builder *builder, const struct delivery *delivery)
{
    if (delivery->fds.count == 2 && fork() == 0)
        storage_measure(delivery->fds.fd[1], delivery->fds.fd[0]);
}

static void open_socket(struct builder *builder, const struct delivery *delivery)
{
    const struct order *order = &delivery->message.order;
    struct notice notice = {.type = NOTICE_SOCKET, .slot = order->slot, .ticket = order->ticket};
    AUTO(fd_drop)
    int socket = network_open_socket(builder->slots[order->slot].init, builder->own_network,
                                     &order->socket, &notice.error);
    if (socket < 0 || packet_send(CONTROL_FD, &notice, sizeof notice,
                                  &(struct packet_fds){.fd = {socket}, .count = 1}) < 0)
        notify(notice);
}

/* On failure the server sees the report end. It never waits for the template. */
static void fork_late(struct builder *builder, const struct delivery *delivery)
{
    const struct order *order = &delivery->message.order;
    const struct slot *slot = &builder->slots[order->slot];
    AUTO(packet_fds_drop) struct packet_fds entrances = {0};
    AUTO(packet_fds_drop) struct packet_fds namespaces = {0};
    struct error err;
    if (slot->init <= 0 || delivery->fds.count != 1 || order->template_slot >= MAX_TEMPLATES ||
        delivery->command_size == 0 || delivery->command_size >= DOOR_NAME_SIZE ||
        namespaces_open(slot->init, &namespaces, &err) < 0 ||
        cgroup_open_entrances(&builder->brief.cgroups, slot->cgroup, &entrances, &err) < 0)
        return;
    struct packet_fds fds = namespaces;
    fds.fd[fds.count++] = delivery->fds.fd[0];
    for (size_t i = 0; i < entrances.count; i++)
        fds.fd[fds.count++] = entrances.fd[i];
    struct fork_order wanted = {.confinement = confinement_of(builder, slot)};
    memcpy(wanted.late_door, delivery->message.command, delivery->command_size);
    (void)packet_offer(builder->templates[order->template_slot], &wanted, sizeof wanted, &fds);
}

static void stop_template(struct builder *builder, const struct delivery *delivery)
{
    fd_drop(&builder->templates[delivery->message.order.template_slot]);
}

/* On failure the server sees the template's output end. */
static void start_template(struct builder *builder, const struct delivery *delivery)
{
    const struct order *order = &delivery->message.order;
    char *command = (char *)delivery->message.command;
    int pair[2];
    stop_template(builder, delivery);
    if (delivery->fds.count != 2 || order->arguments_size > delivery->command_size ||
        packet_pair(pair) < 0)
        return;
    AUTO(fd_drop) int theirs = pair[1];
    builder->templates[order->template_slot] = pair[0];
    if (fork() != 0)
        return;
    struct buffer arguments = {.data = command, .size = order->arguments_size};
    struct buffer variables = {.data = command + arguments.size,
                               .size = delivery->command_size - arguments.size};
    become_template(builder->options,
                    &(struct template_plan){.arguments = buffer_entries(&arguments),
                                            .variables = buffer_entries(&variables),
                                            .cgroups = &builder->brief.cgroups,
                                            .orders = theirs,
                                            .output = delivery->fds.fd[0],
                                            .ready = delivery->fds.fd[1]});
}

static const struct {
    void (*obey)(struct builder *builder, const struct delivery *delivery);
    enum { ABOUT_SANDBOX, ABOUT_TEMPLATE, ABOUT_DISK } subject;
    unsigned slot_state; /* that the sandbox's slot must be in */
} orders[ORDER_TYPE_COUNT] = {
    [ORDER_BUILD] = {.obey = build, .slot_state = SLOT_FREE},
    [ORDER_MEASURE] = {.obey = measure, .slot_state = SLOT_IN_USE},
    [ORDER_DOZE] = {.obey = doze, .slot_state = SLOT_IN_USE},
    [ORDER_CLAIM] = {.obey = claim, .slot_state = SLOT_IN_USE},
    [ORDER_DESTROY] = {.obey = destroy, .slot_state = SLOT_IN_USE},
    [ORDER_PAUSE] = {.obey = pause_or_resume, .slot_state = SLOT_IN_USE},
    [ORDER_RESUME] = {.obey = pause_or_resume, .slot_state = SLOT_IN_USE},
    [ORDER_MEASURE_DISK] = {.obey = measure_disk, .subject = ABOUT_DISK},
    [ORDER_OPEN_SOCKET] = {.obey = open_socket, .slot_state = SLOT_IN_USE},
    [ORDER_FORK] = {.obey = fork_late, .slot_state = SLOT_IN_USE},
    [ORDER_START_TEMPLATE] = {.obey = start_template, .subject = ABOUT_TEMPLATE},
    [ORDER_STOP_TEMPLATE] = {.obey = stop_template, .subject = ABOUT_TEMPLATE},
};

/* False at the end of the orders, or at one that is not in the table. */
static bool take_order(struct builder *builder)
{
    static struct delivery delivery;
    const struct order *order = &delivery.message.order;
    ssize_t size = packet_receive(CONTROL_FD, &delivery.message, sizeof *order + MAX_COMMAND_SIZE,
                                  &delivery.fds);
    AUTO(packet_fds_drop) UNUSED struct packet_fds to_close = delivery.fds;
    if (size < (ssize_t)sizeof *order || order->type >= ORDER_TYPE_COUNT ||
        !orders[order->type].obey)
        return false;
    if ((orders[order->type].subject == ABOUT_TEMPLATE && order->template_slot >= MAX_TEMPLATES) ||
        (orders[order->type].subject == ABOUT_SANDBOX &&
         (order->slot >= MAX_SANDBOXES ||
          builder->slots[order->slot].state != orders[order->type].slot_state)))
        return false;
    delivery.command_size = (size_t)size - sizeof *order;
    delivery.message.command[delivery.command_size] = '\0';
    orders[order->type].obey(builder, &delivery);
    return true;
}

static void reap(struct builder *builder, int child_signals)
{
    struct signalfd_siginfo signal;
    if (read(child_signals, &signal, sizeof signal) < 0)
        return;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG | __WALL)) > 0;)
        for (size_t i = 0; i < builder->slots_used; i++)
            if (builder->slots[i].init == pid)
                builder->slots[i].init = 0;
}

/* Returns whether a cgroup must be tried again shortly. */
static bool free_dead_slots(struct builder *builder)
{
    bool busy = false;
    for (uint32_t i = 0; i < builder->slots_used; i++) {
        struct slot *slot = &builder->slots[i];
        if (slot->state != SLOT_DYING || slot->init > 0)
            continue;
        if (cgroup_remove(&builder->brief.cgroups, slot->cgroup)) {
            slot->state = SLOT_FREE;
            notify((struct notice){.type = NOTICE_FREED, .slot = i});
        } else {
            busy = true;
        }
    }
    return busy;
}

/* Returns the descriptor on which children's deaths arrive. */
static int settle_in(struct builder *builder, struct error *err)
{
    if (packet_receive(STDIN_FILENO, &builder->brief, sizeof builder->brief, NULL) !=
        sizeof builder->brief)
        return error_set(err, EPROTO, "the keeper gave no brief");
    builder->brief.traits.landlock_abi = lockdown_landlock_abi();
    if (builder->brief.traits.landlock_abi < 0)
        return error_errno(err, "ask for Landlock's version");
    if (cgroup_create_for_templates(&builder->brief.cgroups, builder->options->template_memory_mb,
                                    err) < 0)
        return error_result(err);
    for (size_t i = 0; i < MAX_TEMPLATES; i++)
        builder->templates[i] = -1;
    builder->own_network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    if (builder->own_network < 0 || sethostname("sandbox", 7) < 0 || setdomainname("", 0) < 0 ||
        prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "set up the outer namespaces");
    /* Inherited: when the host runs short of memory, guests go first. It may already be higher. */
    if (file_set(AT_FDCWD, "/proc/self/oom_score_adj", err, "500") < 0 && err->code != EACCES &&
        err->code != EPERM)
        return error_result(err);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int child_signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child_signals < 0 || sigprocmask(SIG_BLOCK, &children, NULL) < 0)
        return error_errno(err, "watch for children");
    return lockdown_outer(builder->options->for_gvisor, err) < 0 ? error_result(err)
                                                                 : child_signals;
}

int builder_main(const struct builder_options *options)
{
    static struct builder builder;
    builder.options = options;
    struct error err;
    int child_signals = settle_in(&builder, &err);
    if (child_signals < 0) {
        notify_failure(CONTROL_FD, NOTICE_FAILED, &err);
        return EXIT_FAILURE;
    }
    notify((struct notice){.type = NOTICE_UP, .traits = builder.brief.traits});
    for (;;) {
        struct pollfd watched[] = {{CONTROL_FD, POLLIN, 0}, {child_signals, POLLIN, 0}};
        bool busy = free_dead_slots(&builder);
        busy |= hear_pausers(&builder);
        if (poll(watched, COUNT(watched), busy ? 2 : -1) < 0 && errno != EINTR)
            return EXIT_FAILURE;
        if (watched[1].revents)
            reap(&builder, child_signals);
        if (watched[0].revents && !take_order(&builder))
            return EXIT_SUCCESS;
    }
}
