/* Starts the keeper, and through it a builder for each realm. */
#include "isolation/native/native.h"

#include <event2/event.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "isolation/native/builder.h"

#define RESTART_DELAY_MS 200
#define MAX_SILENT_DEATHS 2

static void add_option(struct buffer *words, const char *option, const char *value)
{
    buffer_add_entry(words, option);
    buffer_add_entry(words, value);
}

static void add_repeated(struct buffer *words, const char *option, struct span values)
{
    for (struct span value; span_split(&values, '\0', &value);)
        add_option(words, option, value.data);
}

/* Templates cannot reach a builder's socket (see lockdown_template), but its words are checked. */
static void on_notice(void *context, const struct notice *notice, int *fd)
{
    struct realm *realm = context;
    if (notice->type == NOTICE_UP && !realm->up) {
        realm->up = realm->was_ever_up = realm->isolation->has_worked = true;
        realm->events.up(realm->events.context, &notice->traits);
    } else if (notice->type == NOTICE_FAILED || notice->type == NOTICE_NO_NAMESPACES) {
        realm->lacks_namespaces = notice->type == NOTICE_NO_NAMESPACES;
        (void)error_set(&realm->failure, notice->error.code, "%.*s",
                        (int)sizeof notice->error.text - 1, notice->error.text);
    } else {
        native_sandbox_hear(realm, notice, fd);
    }
}

static void forget_builder(struct realm *realm)
{
    realm->up = false;
    link_drop(&realm->builder);
    native_sandbox_forget_all(realm);
}

static void on_builder_gone(void *context)
{
    struct realm *realm = context;
    forget_builder(realm);
    /* A first start that fails will fail again, unless the builder was merely killed. */
    bool tries_again =
        realm->was_ever_up || (realm->isolation->has_worked && realm->failure.code == ESRCH &&
                               realm->silent_deaths++ < MAX_SILENT_DEATHS);
    if (tries_again)
        timer_arm(realm->restart, RESTART_DELAY_MS);
    realm->events.down(realm->events.context, &realm->failure, !tries_again);
}

/* Returns our end of the socket that goes with the order. */
static int ask_keeper(struct isolation *isolation, struct order order, struct span options,
                      struct error *err)
{
    int pair[2];
    if (!isolation->keeper_link)
        return error_set(err, EPIPE, "cannot reach the keeper");
    if (options.size > MAX_COMMAND_SIZE)
        return error_set(err, E2BIG, "too many folders are named");
    if (packet_pair(pair) < 0)
        return error_errno(err, "create a socket for the keeper");
    link_send(isolation->keeper_link, &order, options,
              (struct packet_fds){.fd = {pair[1]}, .count = 1});
    return pair[0];
}

int native_fetch_storage(struct isolation *isolation, const struct sandbox_storage *storage,
                         unsigned quota_mb, struct error *err)
{
    AUTO(buffer_drop) struct buffer options = {0};
    add_option(&options, OPTION_DISK, storage->disk);
    add_repeated(&options, OPTION_LAYER, storage->layers);
    add_repeated(&options, OPTION_MOUNT, storage->mounts);
    return ask_keeper(isolation, (struct order){.type = ORDER_FETCH, .shape.disk_mb = quota_mb},
                      buffer_span(&options), err);
}

static int disk_measure(struct realm *realm, const char *disk, struct error *err)
{
    int report[2];
    if (!realm->up)
        return error_set(err, EAGAIN, "the builder is not running");
    AUTO(fd_drop)
    int storage =
        native_fetch_storage(realm->isolation, &(struct sandbox_storage){.disk = disk}, 0, err);
    if (storage < 0)
        return storage;
    if (packet_pair(report) < 0)
        return error_errno(err, "create a socket");
    (void)fd_set_nonblocking(report[0]);
    link_send(realm->builder, &(struct order){.type = ORDER_MEASURE_DISK}, (struct span){0},
              (struct packet_fds){.fd = {report[1], fd_take(&storage)}, .count = 2});
    return report[0];
}

static int start_builder(struct realm *realm, struct error *err)
{
    int socket = ask_keeper(realm->isolation, (struct order){.type = ORDER_START},
                            buffer_span(&realm->options), err);
    if (socket < 0)
        return socket;
    (void)error_set(&realm->failure, ESRCH, "the builder stopped");
    realm->lacks_namespaces = false;
    realm->builder = link_new(
        realm->isolation->loop, socket,
        (struct link_events){.notice = on_notice, .closed = on_builder_gone, .context = realm});
    return 0;
}

static void on_restart(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct realm *realm = context;
    struct error err;
    if (start_builder(realm, &err) < 0)
        realm->events.down(realm->events.context, &err, true);
}

static void realm_close(struct realm *realm)
{
    forget_builder(realm);
    event_free(realm->restart);
    buffer_drop(&realm->options);
    realm->isolation->realm_count--;
    free(realm);
}

static int realm_open(struct isolation *isolation, const struct realm_spec *spec,
                      struct realm_events events, struct realm **out, struct error *err)
{
    if (isolation->realm_count == MAX_REALMS)
        return error_set(err, EBUSY, "%d environments are in use already; try again shortly",
                         MAX_REALMS);
    struct realm *realm = NEW(struct realm);
    *realm = (struct realm){.isolation = isolation, .events = events};
    realm->restart = evtimer_new(isolation->loop, on_restart, realm);
    isolation->realm_count++;

    add_repeated(&realm->options, OPTION_LAYER, spec->layers);
    add_repeated(&realm->options, OPTION_HOST_PATH, spec->host_paths);
    add_repeated(&realm->options, OPTION_FOLDER, spec->folders);
    add_repeated(&realm->options, OPTION_WRITABLE_FOLDER, spec->writable_folders);
    add_repeated(&realm->options, OPTION_NODE_MODULES, spec->node_modules);
    if (spec->root_guests)
        add_option(&realm->options, OPTION_ROOT_GUESTS, "yes");
    if (spec->for_gvisor)
        add_option(&realm->options, OPTION_GVISOR, "yes");
    if (start_builder(realm, err) < 0) {
        realm_close(realm);
        return error_result(err);
    }
    *out = realm;
    return 0;
}

static void write_keeper_command(const struct isolation_config *config, struct buffer *words)
{
    const struct passwd *account = getpwuid(geteuid());
    buffer_printf(words, "%s/" BUILDER_PROGRAM "%c" ROLE_KEEPER "%c", config->programs, 0, 0);
    add_option(words, OPTION_PROGRAMS, config->programs);
    add_option(words, OPTION_DATA_DIR, config->data_dir ?: "");
    add_option(words, OPTION_SOCKET, config->socket ?: "");
    add_option(words, OPTION_SETUP_DIR, config->setup_dir ?: "");
    add_option(words, OPTION_USER, account ? account->pw_name : "");
    buffer_printf(words, OPTION_CGROUPS "%c%u%c", 0, config->cgroups, 0);
    buffer_printf(words, OPTION_CPU_PERCENT "%c%.0f%c", 0, config->cpus * 100, 0);
    buffer_printf(words, OPTION_TEMPLATE_MEMORY "%c%u%c", 0, config->template_memory_mb, 0);
    add_repeated(words, OPTION_GRANT, config->host_paths);
    add_repeated(words, OPTION_CA_FILE, config->ca_files);
    add_repeated(words, OPTION_MOUNTABLE, config->mountable);
}

static void on_keeper_gone(void *context)
{
    struct isolation *isolation = context;
    link_drop(&isolation->keeper_link);
    if (isolation->lost)
        isolation->lost(isolation->context, &(struct error){EPIPE, "the keeper has died"});
}

static int spawn_keeper(struct isolation *isolation, const struct isolation_config *config,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer words = {0};
    write_keeper_command(config, &words);
    int pair[2];
    if (packet_pair(pair) < 0)
        return error_errno(err, "create the keeper's socket");
    isolation->keeper_link =
        link_new(isolation->loop, pair[0],
                 (struct link_events){.closed = on_keeper_gone, .context = isolation});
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
    link_drop(&isolation->keeper_link);
    if (isolation->keeper > 0)
        (void)TEMP_FAILURE_RETRY(waitpid(isolation->keeper, NULL, 0));
    free(isolation);
}

static int native_open(struct event_base *loop, const struct isolation_config *config,
                       struct isolation **out, struct error *err)
{
    struct isolation *isolation = NEW(struct isolation);
    isolation->loop = loop;
    isolation->lost = config->lost;
    isolation->context = config->context;

    if (spawn_keeper(isolation, config, err) < 0) {
        native_close(isolation);
        return error_result(err);
    }
    *out = isolation;
    return 0;
}

const struct isolation_class native_isolation = {
    .name = "native",
    .abilities = ABILITY_ALL,
    .open = native_open,
    .close = native_close,
    .shed_privileges = host_ids_shed_root,
    .unprivileged_id = host_ids_server,
    .realm_open = realm_open,
    .realm_close = realm_close,
    .template_start = native_template_start,
    .template_release = native_template_release,
    .sandbox_create = native_sandbox_create,
    .sandbox_measure = native_sandbox_measure,
    .sandbox_open_socket = native_sandbox_open_socket,
    .sandbox_cancel_socket = native_sandbox_cancel_socket,
    .sandbox_fork = native_sandbox_fork,
    .sandbox_release = native_sandbox_release,
    .sandbox_end = native_sandbox_end,
    .sandbox_pause = native_sandbox_pause,
    .disk_measure = disk_measure,
};
