#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "api/drain.h"
#include "api/mcp/conversation.h"
#include "api/monitor.h"
#include "api/native/plan_book.h"
#include "api/ports/ports.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/log_writer.h"
#include "base/memory.h"
#include "cli/change_source.h"
#include "cli/command.h"
#include "cli/data_dir.h"
#include "cli/loop.h"
#include "cli/private_server.h"
#include "cli/service_manager.h"
#include "net/listener.h"

static const int stop_signals[] = {SIGINT, SIGTERM};

struct server {
    const struct settings *settings;
    struct api api;
    struct api_door doors[2];
    struct http_server *http[2];
    struct event *stops[COUNT(stop_signals)];
    bool is_private;
    struct private_server *private;
    struct buffer key;
    struct buffer url;
    char *data_path;
    int data_dir;
    int exit_code;
};

static void warn_of_open_doors(const struct server *server)
{
    const struct ragflow_config *ragflow = &server->api.config.ragflow;
    if (!server->api.config.key)
        log_warning("no key is asked for: anyone who can reach this port can run code");
    else if (server->api.config.speaks[DIALECT_RAGFLOW] && ragflow->allow_unauthenticated &&
             !ragflow->token)
        log_warning("POST /run is open to unauthenticated callers: anyone who can reach this port "
                    "can run code");
    if (span_of(getenv("SANDBOX_BASE_PYTHON_IMAGE")).size > 0 ||
        span_of(getenv("SANDBOX_BASE_NODEJS_IMAGE")).size > 0)
        log_warning("SANDBOX_BASE_PYTHON_IMAGE and SANDBOX_BASE_NODEJS_IMAGE are ignored: make an "
                    "environment with `hutch env create`, and name it in ragflow.environment");
}

static void on_healthy(void *context)
{
    const struct server *server = context;
    struct engine_status status = engine_status_of(server->api.engine);
    warn_of_open_doors(server);
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        if (!status.environment->interpreters[language])
            log_warning("%s cannot be run: %s", languages[language].name,
                        status.environment->missing[language].text);
    if (status.traits->unwrapped)
        log_warning("wasm runs with no native sandbox around it; see `hutch doctor`");
    if (status.traits->soft_reason[0])
        log_warning("memory and CPU limits are soft, because %s; see `hutch doctor`",
                    status.traits->soft_reason);
    else
        log_announce("limits are enforced by %s", status.traits->enforcement);
    if (server->key.size > 0)
        log_announce("the API key is in %s/api-key", server->data_path);
    if (server->api.ports)
        log_announce("sandboxes' ports are served on %s", ports_address(server->api.ports));
    /* A terminal gets a link that opens at once; a log never gets the key. */
    bool shows_key = server->key.size > 0 && isatty(STDERR_FILENO);
    log_announce("the console is at %s/console%s%s", server->url.data, shows_key ? "#key=" : "",
                 shows_key ? server->key.data : "");
    log_announce("listening on %s", server->url.data);
    if (server->private)
        private_server_announce(server->private, server->api.engine);
    else
        service_manager_announce();
}

static void on_broken(void *context, const struct error *why)
{
    struct server *server = context;
    private_server_give_up(server->private);
    log_error("cannot make sandboxes: %s; run `hutch doctor` to see how to mend this", why->text);
    server->exit_code = EXIT_FAILURE;
    (void)event_base_loopbreak(server->api.loop);
}

static void on_stop(evutil_socket_t signal, UNUSED short what, void *context)
{
    struct server *server = context;
    if (server->private)
        private_server_stop(server->private);
    else if (signal == SIGTERM && !server->api.drain)
        drain_begin(&server->api, (struct drain_plan){server->http, COUNT(server->http),
                                                      server->settings->drain_timeout_s});
    else
        (void)event_base_loopbreak(server->api.loop);
}

static int choose_key(struct server *server, struct error *err)
{
    struct api_config *config = &server->api.config;
    if (server->settings->no_auth) {
        config->key = NULL;
    } else if (!config->key) {
        if (data_dir_key(server->data_dir, server->data_path, &server->key, err) < 0)
            return error_result(err);
        config->key = server->key.data;
    }
    return 0;
}

static int open_door(struct server *server, bool owner_only, int listener, struct error *err)
{
    if (listener < 0)
        return listener;
    server->doors[owner_only] = (struct api_door){.api = &server->api, .owner_only = owner_only};
    return http_server_open(server->api.loop, listener, api_http_limits(&server->api.config),
                            api_handler(&server->doors[owner_only]), &server->http[owner_only],
                            err);
}

static int claim_data_dir(struct server *server, struct error *err)
{
    const char *path = server->settings->data_dir;
    server->data_dir = server->is_private
                           ? private_server_open(server->api.loop, path, &server->private, err)
                           : data_dir_claim(path, err);
    if (server->data_dir < 0)
        return error_result(err);
    if (server->private)
        path = private_server_folder(server->private);
    server->data_path = realpath(path, NULL);
    return server->data_path ? 0 : error_errno(err, "find %s", path);
}

static int open_ports(struct server *server, struct error *err)
{
    const char *address = server->settings->listen;
    if (server->private) {
        /* There may be many, so none takes an address that the operator has chosen. */
        address = "127.0.0.1:0";
        if (!span_is(span_of(server->api.config.ports.listen), "off"))
            server->api.config.ports.listen = NULL;
        buffer_printf(&server->url, "unix:%s/" LOCAL_SOCKET, server->data_path);
    } else if (open_door(server, false, listen_tcp(address, "--listen", &server->url, err), err) <
               0) {
        return error_result(err);
    }
    return ports_open(&server->api, address, &server->api.ports, err);
}

static int open_server(struct server *server, struct error *err)
{
    const struct settings *settings = server->settings;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        (void)setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if (claim_data_dir(server, err) < 0)
        return error_result(err);

    struct engine_config engine = settings->engine;
    engine.data_dir = server->data_path;
    engine.socket = server->private ? LOCAL_SOCKET : NULL;
    engine.store_use = STORE_SERVE;
    struct engine_events events = {.healthy = on_healthy, .broken = on_broken, .context = server};
    if (choose_key(server, err) < 0 || open_ports(server, err) < 0 ||
        open_door(server, true, data_dir_listen(server->data_dir, err), err) < 0 ||
        engine_open(server->api.loop, &engine, events, &server->api.engine, err) < 0 ||
        models_open(server->api.loop, &settings->model, server->api.engine, &server->api.models,
                    err) < 0 ||
        declare_environments(settings, server->api.engine, err) < 0)
        return error_result(err);
    server->api.url = server->url.data;
    server->api.conversations = conversations_new(server->api.loop, server->api.engine);
    server->api.plans = plan_book_new((struct plan_setup){
        .means = {server->api.loop, server->api.engine, models_upstreams(server->api.models)},
        .config = &settings->plans,
        .model = settings->model.name});

    /* No byte from the network has been read yet. */
    if (engine_shed_privileges(err) < 0)
        return error_result(err);
    server->api.agents =
        agents_open(server->api.loop, &settings->agents, server->api.engine, server->api.models);
    server->api.monitor =
        monitor_new(server->api.loop, server->http, COUNT(server->http), server->is_private);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "set no_new_privs");
    return log_writer_start(err);
}

static void close_server(struct server *server)
{
    if (server->http[true])
        data_dir_stop_listening(server->data_dir);
    for (size_t i = 0; i < COUNT(server->http); i++)
        http_server_drop(&server->http[i]);
    monitor_drop(&server->api.monitor);
    drain_drop(&server->api.drain);
    ports_drop(&server->api.ports);
    e2b_state_drop(&server->api.e2b);
    conversations_drop(&server->api.conversations);
    plan_book_drop(&server->api.plans);
    agents_drop(&server->api.agents);
    models_drop(&server->api.models);
    engine_drop(&server->api.engine);
    for (size_t i = 0; i < COUNT(server->stops); i++) {
        event_free(server->stops[i]);
        /* A late second signal must not turn a clean stop into a death. */
        (void)signal(stop_signals[i], SIG_IGN);
    }
    private_server_drop(&server->private);
    fd_drop(&server->data_dir);
    string_drop(&server->data_path);
    buffer_drop(&server->key);
    buffer_drop(&server->url);
    log_writer_stop();
}

static int serve(const struct invocation *invocation)
{
    log_configure(invocation->settings.log);
    AUTO(loop_drop) struct event_base *loop = loop_new();
    struct server server = {.settings = &invocation->settings,
                            .api = {.config = invocation->settings.api, .loop = loop},
                            .is_private = invocation_option(invocation, "private"),
                            .data_dir = -1};
    for (size_t i = 0; i < COUNT(stop_signals); i++) {
        server.stops[i] = evsignal_new(loop, stop_signals[i], on_stop, &server);
        (void)event_add(server.stops[i], NULL);
    }
    struct error err;
    if (open_server(&server, &err) < 0) {
        private_server_give_up(server.private);
        log_error("%s", err.text);
        server.exit_code = err.code == EINVAL ? EXIT_USAGE : EXIT_FAILURE;
    } else {
        (void)event_base_dispatch(loop);
    }
    close_server(&server);
    return server.exit_code;
}

static const struct option options[] = {
    {.name = "private",
     .help = "serve one program, on a socket whose path is printed, until stdin ends"},
    {0},
};

const struct command serve_commands[] = {
    {
        .name = "serve",
        .summary = "Serve the HTTP APIs, with sandboxes kept ready",
        .examples = "  hutch serve\n"
                    "  hutch serve --listen 0.0.0.0:9385 --limits-memory-mb 1024\n"
                    "  hutch serve --config hutch.yaml\n",
        .options = options,
        .lists_settings = true,
        .run = serve,
    },
    {0}};
