/*
 * The server's side of wasm isolation. Each sandbox is one hutch-wasm (see host/). A realm puts it
 * in native sandboxes, unless it turns out that the host forbids those; then it runs bare.
 */
#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/packet.h"
#include "base/timer.h"
#include "guest/protocol.h"
#include "isolation/native/lockdown.h"
#include "isolation/native/native.h"
#include "isolation/wasm/bare.h"
#include "isolation/wasm/briefing.h"

struct wasm {
    struct isolation *native;
    bool may_run_bare;
    bool host_refuses;            /* even a realm that asks for nothing */
    char path[BRIEFING_MAX_PATH]; /* of the installation */
    /* Opened while the server may still be root. */
    int installation;
    int programs;
    int store;
    int ca_bundle;
    struct bare_processes bare;
};

struct wasm_realm {
    struct wasm *wasm;
    struct realm_events events;
    struct realm *wrapper;
    struct error failure; /* the wrapper's */
    struct realm *probe;  /* an empty one, to tell whether the host is the cause of that */
    bool is_bare;
    int packages;
    char python[BRIEFING_MAX_PATH];
};

struct wasm_sandbox {
    struct event_base *loop;
    struct sandbox *wrapper; /* or else a process, which is measured from here */
    struct bare_process *process;
    struct sandbox_shape shape;
    struct event *measurement;
    sandbox_measured *measured;
    void *context;
    int line;
    LIST_HEAD(, socket_order) socket_orders;
};

struct socket_order {
    LIST_ENTRY(socket_order) entry;
    struct event *refusal;
    socket_opened *done;
    void *context;
};

static void wasm_close(struct isolation *isolation)
{
    struct wasm *wasm = (struct wasm *)isolation;
    bare_await_all(&wasm->bare);
    fd_drop(&wasm->installation);
    fd_drop(&wasm->programs);
    fd_drop(&wasm->store);
    fd_drop(&wasm->ca_bundle);
    free(wasm);
}

static int open_folder(const char *path)
{
    AUTO(fd_drop) int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* Clear of the number that a child's stream takes. */
    return folder < 0 ? -1 : fcntl(folder, F_DUPFD_CLOEXEC, INIT_SERVER_FD + 1);
}

/* Returns a file in memory that nobody can change. */
static int join_ca_files(struct span paths, struct error *err)
{
    AUTO(buffer_drop) struct buffer bundle = {0};
    for (struct span path; span_split(&paths, '\0', &path);) {
        AUTO(buffer_drop) struct buffer part = {0};
        if (file_read(AT_FDCWD, path.data, 16 * MIB, &part, err) < 0)
            return error_result(err);
        buffer_add_span(&bundle, span_without_bom(buffer_span(&part)));
        buffer_add_text(&bundle, "\n");
    }
    AUTO(fd_drop) int file = memfd_create("ca-bundle", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || fd_write_all(file, bundle.data, bundle.size) < 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return error_errno(err, "gather the CA certificates");
    return fd_take(&file);
}

static int wasm_open(struct event_base *loop, const struct isolation_config *config,
                     struct isolation **out, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/" WASM_FOLDER, config->setup_dir ?: "");
    AUTO(fd_drop) int installation = config->setup_dir ? open_folder(path) : -1;
    if (installation < 0 || faccessat(installation, WASM_ARCHIVE, R_OK, 0) < 0)
        return error_set(err, ENOENT, "it is not set up; run `hutch setup wasm`");
    if (strlen(path) >= BRIEFING_MAX_PATH)
        return error_set(err, ENAMETOOLONG, "the path of setup_dir is too long");
    int ca_bundle = join_ca_files(config->ca_files, err);
    if (ca_bundle < 0)
        return ca_bundle;
    AUTO(string_drop) char *store = string_format("%s/" STORE_FOLDER, config->data_dir ?: "");
    struct wasm *wasm = NEW(struct wasm);
    *wasm = (struct wasm){.native = config->native,
                          .may_run_bare = config->cgroups != CGROUPS_REQUIRE,
                          .installation = fd_take(&installation),
                          .programs = open_folder(config->programs),
                          .store = config->data_dir ? open_folder(store) : -1,
                          .ca_bundle = ca_bundle,
                          .bare.loop = loop};
    memcpy(wasm->path, path, strlen(path));
    *out = (struct isolation *)wasm;
    return 0;
}

static void on_wrapper_up(void *context, const struct isolation_traits *traits)
{
    struct wasm_realm *realm = context;
    realm->events.up(realm->events.context, traits);
}

/* The ways in which a kernel, a security module or a container refuses namespaces. */
static bool is_refusal(int code)
{
    return code == EPERM || code == EACCES || code == ENOSPC || code == ENOSYS || code == EINVAL;
}

static void run_bare(struct wasm_realm *realm, const struct error *why)
{
    struct isolation_traits traits = {
        .enforcement = "soft", .unwrapped = true, .landlock_abi = lockdown_landlock_version()};
    (void)snprintf(traits.soft_reason, sizeof traits.soft_reason, "%.*s",
                   (int)sizeof traits.soft_reason - 1, why->text);
    realm->is_bare = true;
    realm->events.up(realm->events.context, &traits);
}

/* A failure at another step, or once the host has allowed a realm, is no reason to do without. */
static bool may_be_refused(const struct wasm *wasm, const struct realm *failed)
{
    return wasm->may_run_bare && !wasm->native->has_worked && failed->lacks_namespaces &&
           is_refusal(failed->failure.code);
}

/* The probe goes on living, and restarting, until the realm is closed. It is heard once. */
static void report_failure(struct wasm_realm *realm)
{
    struct error why = realm->failure;
    realm->failure.code = 0;
    if (why.code != 0)
        realm->events.down(realm->events.context, &why, true);
}

static void on_probe_up(void *realm, UNUSED const struct isolation_traits *traits)
{
    report_failure(realm);
}

static void on_probe_down(void *context, const struct error *why, UNUSED bool final)
{
    struct wasm_realm *realm = context;
    if (!may_be_refused(realm->wasm, realm->probe)) {
        report_failure(realm);
        return;
    }
    realm->wasm->host_refuses = true;
    run_bare(realm, why);
}

/* A folder that cannot be shown fails with the same errnos as a host that forbids namespaces. */
static void on_wrapper_down(void *context, const struct error *why, bool final)
{
    struct wasm_realm *realm = context;
    struct realm_events probing = {.up = on_probe_up, .down = on_probe_down, .context = realm};
    realm->failure = *why;
    if (!final || !may_be_refused(realm->wasm, realm->wrapper))
        realm->events.down(realm->events.context, why, final);
    else if (realm->wasm->host_refuses)
        run_bare(realm, why);
    else if (native_isolation.realm_open(realm->wasm->native, &(struct realm_spec){0}, probing,
                                         &realm->probe, &(struct error){0}) < 0)
        report_failure(realm);
}

static void realm_close(struct realm *closed)
{
    struct wasm_realm *realm = (struct wasm_realm *)closed;
    if (realm->wrapper)
        native_isolation.realm_close(realm->wrapper);
    if (realm->probe)
        native_isolation.realm_close(realm->probe);
    fd_drop(&realm->packages);
    free(realm);
}

static int realm_open(struct isolation *isolation, const struct realm_spec *spec,
                      struct realm_events events, struct realm **out, struct error *err)
{
    struct wasm *wasm = (struct wasm *)isolation;
    struct wasm_realm *realm = NEW(struct wasm_realm);
    *realm = (struct wasm_realm){.wasm = wasm, .events = events, .packages = -1};
    (void)snprintf(realm->python, sizeof realm->python, "%s", spec->python ?: "");
    AUTO(buffer_drop) struct buffer host_paths = {0};
    buffer_add_span(&host_paths, spec->host_paths);
    buffer_add_entry(&host_paths, wasm->path);
    struct realm_spec wrapper = {.host_paths = buffer_span(&host_paths)};
    int result = 0;
    struct span folders = spec->folders;
    for (struct span pair, source; span_split(&folders, '\0', &pair);) {
        struct span target = pair;
        if (!span_split(&target, ':', &source) || !span_is(target, GUEST_PYTHON_PACKAGES))
            continue;
        AUTO(string_drop) char *path = span_copy(source);
        wrapper.folders = (struct span){pair.data, pair.size + 1};
        realm->packages = file_open_beneath(wasm->store, path, O_PATH | O_DIRECTORY);
        result = realm->packages < 0 ? error_errno(err, "open %s in the store", path) : 0;
    }
    struct realm_events own = {.up = on_wrapper_up, .down = on_wrapper_down, .context = realm};
    if (result < 0 ||
        native_isolation.realm_open(wasm->native, &wrapper, own, &realm->wrapper, err) < 0) {
        realm_close((struct realm *)realm);
        return error_result(err);
    }
    *out = (struct realm *)realm;
    return 0;
}

static void cancel_socket(struct socket_order *order)
{
    LIST_REMOVE(order, entry);
    event_free(order->refusal);
    free(order);
}

static void on_refusal(UNUSED evutil_socket_t fd, UNUSED short what, void *order)
{
    struct socket_order refused = *(struct socket_order *)order;
    cancel_socket(order);
    refused.done(refused.context, -ECONNREFUSED);
}

/* A guest's ports exist only within its own process, so there is no way in. */
static struct socket_order *refuse_socket(struct sandbox *asked, UNUSED struct socket_spec spec,
                                          socket_opened *done, void *context)
{
    struct wasm_sandbox *sandbox = (struct wasm_sandbox *)asked;
    struct socket_order *order = NEW(struct socket_order);
    *order = (struct socket_order){
        .refusal = evtimer_new(sandbox->loop, on_refusal, order), .done = done, .context = context};
    LIST_INSERT_HEAD(&sandbox->socket_orders, order, entry);
    timer_arm(order->refusal, 0);
    return order;
}

static void sandbox_release(struct sandbox *released)
{
    struct wasm_sandbox *sandbox = (struct wasm_sandbox *)released;
    if (sandbox->wrapper)
        native_isolation.sandbox_release(sandbox->wrapper);
    for (struct socket_order *next, *order = LIST_FIRST(&sandbox->socket_orders); order;
         order = next) {
        next = LIST_NEXT(order, entry);
        cancel_socket(order);
    }
    if (sandbox->process)
        bare_release(sandbox->process);
    if (sandbox->measurement)
        event_free(sandbox->measurement);
    fd_drop(&sandbox->line);
    free(sandbox);
}

static void on_measurement(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct wasm_sandbox *sandbox = context;
    struct sandbox_usage usage = bare_measure(sandbox->process, sandbox->shape);
    sandbox->measured(sandbox->context, &usage);
}

static int start(const struct wasm_realm *realm, struct wasm_sandbox *sandbox, int *stream,
                 struct error *err)
{
    struct wasm *wasm = realm->wasm;
    if (!realm->is_bare)
        return native_isolation.sandbox_create(
            realm->wrapper, &(struct sandbox_spec){.shape = sandbox->shape, .for_wasm = true},
            &sandbox->wrapper, stream, err);
    sandbox->measurement = evtimer_new(wasm->bare.loop, on_measurement, sandbox);
    sandbox->process = bare_start(&wasm->bare, wasm->programs, stream, err);
    return sandbox->process ? 0 : error_result(err);
}

static int brief(const struct wasm_realm *realm, struct wasm_sandbox *sandbox, bool rehearse,
                 int stream, struct error *err)
{
    const struct wasm *wasm = realm->wasm;
    int line[2];
    if (packet_pair(line) < 0)
        return error_errno(err, "create a sandbox's line");
    sandbox->line = line[0];
    AUTO(fd_drop) int theirs = line[1];
    struct briefing briefing;
    memset(&briefing, 0, sizeof briefing);
    briefing.shape = sandbox->shape;
    briefing.rehearse = rehearse;
    briefing.user = (uid_t)-1;
    if (realm->is_bare && native_isolation.unprivileged_id(&briefing.user, err) < 0)
        return error_result(err);
    memcpy(briefing.installation, wasm->path, sizeof wasm->path);
    memcpy(briefing.python, realm->python, sizeof realm->python);
    struct packet_fds fds = {
        .fd = {theirs, wasm->ca_bundle, wasm->installation, wasm->programs, realm->packages},
        .count = !realm->is_bare       ? BRIEFING_INSTALLATION
                 : realm->packages < 0 ? BRIEFING_PACKAGES
                                       : BRIEFING_PACKAGES + 1};
    /* A sandbox that has failed already has left its reason on the stream. */
    if (packet_offer(stream, &briefing, sizeof briefing, &fds) < 0 && errno != EPIPE)
        return error_errno(err, "brief " WASM_PROGRAM);
    return 0;
}

static int sandbox_create(struct realm *opened, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err)
{
    const struct wasm_realm *realm = (struct wasm_realm *)opened;
    struct wasm_sandbox *sandbox = NEW(struct wasm_sandbox);
    *sandbox =
        (struct wasm_sandbox){.loop = realm->wasm->bare.loop, .shape = spec->shape, .line = -1};
    AUTO(fd_drop) int ours = -1;
    if (start(realm, sandbox, &ours, err) < 0 ||
        brief(realm, sandbox, spec->rehearse, ours, err) < 0) {
        sandbox_release((struct sandbox *)sandbox);
        return error_result(err);
    }
    *out = (struct sandbox *)sandbox;
    *stream = fd_take(&ours);
    return 0;
}

/* A run's sandbox has one measurer at a time. */
static void sandbox_measure(struct sandbox *measured, sandbox_measured *done, void *context)
{
    struct wasm_sandbox *sandbox = (struct wasm_sandbox *)measured;
    if (sandbox->wrapper) {
        native_isolation.sandbox_measure(sandbox->wrapper, done, context);
        return;
    }
    sandbox->measured = done;
    sandbox->context = context;
    timer_arm(sandbox->measurement, 0);
}

static int sandbox_line(struct sandbox *sandbox)
{
    return ((struct wasm_sandbox *)sandbox)->line;
}

const struct isolation_class wasm_isolation = {
    .name = "wasm",
    .abilities = ABILITY_NETWORK,
    .open = wasm_open,
    .close = wasm_close,
    .realm_open = realm_open,
    .realm_close = realm_close,
    .sandbox_create = sandbox_create,
    .sandbox_measure = sandbox_measure,
    .sandbox_open_socket = refuse_socket,
    .sandbox_cancel_socket = cancel_socket,
    .sandbox_line = sandbox_line,
    .sandbox_release = sandbox_release,
};
