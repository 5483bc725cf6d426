#include "isolation/native/native.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "isolation/native/builder.h"
#include "isolation/native/identity.h"

#define RESTART_DELAY_MS 200

struct sandbox {
    struct isolation *isolation; /* NULL once its builder is gone */
    uint32_t slot;
    uint32_t ticket;
    bool released;
    sandbox_measured *measured;
    void *context;
};

static void send_about(struct sandbox *sandbox, enum order_type type)
{
    struct order order = {.type = type, .slot = sandbox->slot, .ticket = sandbox->ticket};
    link_send(sandbox->isolation->builder, &order, (struct span){0}, (struct packet_fds){0});
}

static int sandbox_create(struct isolation *isolation, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err)
{
    uint32_t slot = 0;
    while (slot < MAX_SANDBOXES && isolation->sandboxes[slot])
        slot++;
    if (!isolation->up)
        return error_set(err, EAGAIN, "the builder is not running");
    if (slot == MAX_SANDBOXES)
        return error_set(err, EAGAIN, "all %d sandbox slots are taken", MAX_SANDBOXES);
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a sandbox's socket");
    (void)fd_set_nonblocking(pair[0]);

    struct sandbox *sandbox = NEW(struct sandbox);
    *sandbox = (struct sandbox){.isolation = isolation, .slot = slot};
    isolation->sandboxes[slot] = sandbox;
    struct order order = {.type = ORDER_BUILD,
                          .slot = slot,
                          .template_slot = native_template_slot(spec->template),
                          .rehearse = spec->rehearse,
                          .shape = spec->shape};
    link_send(isolation->builder, &order, (struct span){0},
              (struct packet_fds){.fd = {pair[1]}, .count = 1});
    *out = sandbox;
    *stream = pair[0];
    return 0;
}

static void sandbox_measure(struct sandbox *sandbox, sandbox_measured *done, void *context)
{
    if (!sandbox->isolation)
        return;
    sandbox->ticket = ++sandbox->isolation->last_ticket;
    sandbox->measured = done;
    sandbox->context = context;
    send_about(sandbox, ORDER_MEASURE);
}

static void sandbox_release(struct sandbox *sandbox)
{
    if (!sandbox->isolation) {
        free(sandbox);
        return;
    }
    sandbox->released = true;
    send_about(sandbox, ORDER_DESTROY);
}

static void on_notice(void *context, const struct notice *notice)
{
    struct isolation *isolation = context;
    struct sandbox *sandbox =
        notice->slot < MAX_SANDBOXES ? isolation->sandboxes[notice->slot] : NULL;
    if (notice->type == NOTICE_UP) {
        isolation->up = isolation->was_ever_up = true;
        isolation->events.up(isolation->events.context, &notice->traits);
    } else if (notice->type == NOTICE_FAILED) {
        isolation->failure = notice->error;
    } else if (notice->type == NOTICE_USAGE && sandbox && !sandbox->released &&
               sandbox->ticket == notice->ticket) {
        sandbox->measured(sandbox->context, &notice->usage);
    } else if (notice->type == NOTICE_FREED && sandbox && sandbox->released) {
        isolation->sandboxes[notice->slot] = NULL;
        free(sandbox);
    }
}

static void forget_builder(struct isolation *isolation)
{
    isolation->up = false;
    link_drop(&isolation->builder);
    for (size_t slot = 0; slot < MAX_SANDBOXES; slot++) {
        struct sandbox *sandbox = isolation->sandboxes[slot];
        isolation->sandboxes[slot] = NULL;
        if (sandbox && sandbox->released)
            free(sandbox);
        else if (sandbox)
            sandbox->isolation = NULL;
    }
}

static void on_builder_gone(void *context)
{
    struct isolation *isolation = context;
    forget_builder(isolation);
    /* A first start that fails will fail again: the host needs mending. */
    if (isolation->was_ever_up)
        timer_arm(isolation->restart, RESTART_DELAY_MS);
    isolation->events.down(isolation->events.context, &isolation->failure, !isolation->was_ever_up);
}

static int start_builder(struct isolation *isolation, struct error *err)
{
    int pair[2];
    if (packet_pair(pair) < 0)
        return error_errno(err, "create the builder's socket");
    AUTO(fd_drop) int ours = pair[0];
    AUTO(packet_fds_drop) struct packet_fds theirs = {.fd = {pair[1]}, .count = 1};
    if (packet_send(isolation->keeper_socket, &(struct order){.type = ORDER_START},
                    sizeof(struct order), &theirs) < 0)
        return error_errno(err, "reach the keeper");
    (void)error_set(&isolation->failure, ESRCH, "the builder stopped");
    isolation->builder = link_new(
        isolation->loop, fd_take(&ours),
        (struct link_events){.notice = on_notice, .closed = on_builder_gone, .context = isolation});
    return 0;
}

static void on_restart(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct isolation *isolation = context;
    struct error err;
    if (start_builder(isolation, &err) < 0)
        isolation->events.down(isolation->events.context, &err, true);
}

static void add_repeated(struct buffer *words, const char *option, const struct buffer *values)
{
    struct span rest = buffer_span(values);
    for (struct span value; span_split(&rest, '\0', &value);) {
        buffer_add_entry(words, option);
        buffer_add_entry(words, value.data);
    }
}

static int spawn_keeper(struct isolation *isolation, const struct isolation_config *config,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_printf(&words, "%s/" BUILDER_PROGRAM "%c" ROLE_KEEPER "%c", config->programs, 0, 0);
    buffer_printf(&words, OPTION_PROGRAMS "%c%s%c", 0, config->programs, 0);
    buffer_printf(&words, OPTION_CGROUPS "%c%u%c", 0, config->cgroups, 0);
    buffer_printf(&words, OPTION_CPU_PERCENT "%c%.0f%c", 0, config->cpus * 100, 0);
    add_repeated(&words, OPTION_HOST_PATH, &config->host_paths);
    add_repeated(&words, OPTION_NODE_MODULES, &config->node_modules);

    int pair[2];
    if (packet_pair(pair) < 0)
        return error_errno(err, "create the keeper's socket");
    isolation->keeper_socket = pair[0];
    AUTO(fd_drop) int theirs = pair[1];
    if (access(words.data, X_OK) < 0)
        return error_errno(err, "Hutch is not wholly built or installed: %s", words.data);
    char **arguments = buffer_entries(&words);
    isolation->keeper = fork();
    if (isolation->keeper == 0) {
        int null = open("/dev/null", O_RDWR | O_CLOEXEC);
        if (fd_arrange((int[]){null, null, null, theirs}, (int[]){0, 1, 2, CONTROL_FD}, 4) == 0)
            execve(arguments[0], arguments, (char *[]){NULL});
        _exit(EXIT_FAILURE);
    }
    free(arguments);
    return isolation->keeper < 0 ? error_errno(err, "start the keeper") : 0;
}

static void native_close(struct isolation *isolation)
{
    forget_builder(isolation);
    event_free(isolation->restart);
    fd_drop(&isolation->keeper_socket);
    if (isolation->keeper > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(isolation->keeper, NULL, 0));
    free(isolation);
}

static int native_open(struct event_base *loop, const struct isolation_config *config,
                       struct isolation_events events, struct isolation **out, struct error *err)
{
    struct isolation *isolation = NEW(struct isolation);
    isolation->loop = loop;
    isolation->events = events;
    isolation->keeper_socket = -1;
    isolation->restart = evtimer_new(loop, on_restart, isolation);
    if (spawn_keeper(isolation, config, err) < 0 || start_builder(isolation, err) < 0) {
        native_close(isolation);
        return error_result(err);
    }
    *out = isolation;
    return 0;
}

const struct isolation_class native_isolation = {
    .name = "native",
    .open = native_open,
    .close = native_close,
    .shed_privileges = host_ids_shed_root,
    .template_start = native_template_start,
    .template_release = native_template_release,
    .sandbox_create = sandbox_create,
    .sandbox_measure = sandbox_measure,
    .sandbox_release = sandbox_release,
};
