/*
 * The agent's side: an HTTP server that parks each request in the log until its response is there.
 */
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/model/rock/rock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "guest/service/watcher.h"

#define TRAJECTORY_NAME "LLMTraj.jsonl"
#define READ_SIZE (64 * KIB)

struct client {
    LIST_ENTRY(client) entry;
    struct server *server;
    struct watcher watcher;
    struct wire_reader request;
    struct call_form form;
    uint64_t awaited; /* its request's index, or zero */
    struct buffer out;
    size_t sent;
    bool is_draining; /* its last reply is sent; closing now could reset that */
};

struct server {
    struct server_setup setup;
    struct watchers watchers;
    struct watcher listener;
    struct watcher changes;
    struct watcher agent;
    LIST_HEAD(, client) clients;
    int log;
    off_t read_up_to;
    struct buffer unread;
    uint64_t last_index;
    bool has_ended;
};

static const struct wire_fault ended = {
    500, "session_ended",
    "the watched agent has exited; `rock model-service watch-agent` begins another session", false};

static int begin_log(struct server *server, struct error *err)
{
    fd_drop(&server->log);
    (void)unlinkat(server->setup.folder, LOG_NAME, 0);
    server->log =
        openat(server->setup.folder, LOG_NAME, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    server->read_up_to = 0;
    buffer_drop(&server->unread);
    server->last_index = 0;
    server->has_ended = false;
    return server->log < 0 ? error_errno(err, "create %s/" LOG_NAME, log_folder()) : 0;
}

static int append(const struct server *server, struct span line, struct error *err)
{
    int result =
        flock(server->log, LOCK_EX) < 0 || fd_write_all(server->log, line.data, line.size) < 0
            ? error_errno(err, "write " LOG_NAME)
            : 0;
    (void)flock(server->log, LOCK_UN);
    return result;
}

static void begin_sending(struct client *client)
{
    client->awaited = 0;
    client->watcher.events = POLLOUT;
}

static void refuse(struct client *client, struct wire_fault fault)
{
    wire_write_fault(&client->out, &client->request, fault);
    begin_sending(client);
}

static void write_trajectory(const struct client *client, struct span response)
{
    bool appends = span_is_any_case(span_of(getenv("ROCK_MODEL_SERVICE_TRAJ_APPEND_MODE")), "true");
    AUTO(buffer_drop) struct buffer line = {0};
    AUTO(fd_drop)
    int file = openat(client->server->setup.folder, TRAJECTORY_NAME,
                      O_WRONLY | O_CREAT | O_CLOEXEC | (appends ? O_APPEND : O_TRUNC), 0666);
    buffer_add_text(&line, "{\"request\": ");
    json_write_like_python(&line, client->form.request);
    buffer_add_text(&line, ", \"response\": ");
    json_write_like_python(&line, response);
    buffer_add_text(&line, "}\n");
    (void)fd_write_all(file, line.data, line.size);
}

static void deliver(struct client *client, struct span payload)
{
    struct span response;
    if (!json_check(payload, &response, &(struct json_fault){0}) ||
        json_type_of(response) != JSON_IS_OBJECT) {
        refuse(client,
               (struct wire_fault){502, "bad_response",
                                   "the controller's response is not a JSON object", false});
        return;
    }
    write_trajectory(client, response);
    response_write_reply(&client->out, &client->request, &client->form, response);
    begin_sending(client);
}

static void obey(struct server *server, struct log_line line)
{
    server->has_ended |= line.kind == LOG_END;
    for (struct client *client = LIST_FIRST(&server->clients); client;
         client = LIST_NEXT(client, entry)) {
        if (client->awaited && line.kind == LOG_END)
            refuse(client, ended);
        else if (line.kind == LOG_RESPONSE && client->awaited == line.index)
            deliver(client, line.payload);
    }
}

static void on_changes(void *context, UNUSED short ready)
{
    struct server *server = context;
    struct buffer *unread = &server->unread;
    log_changes_forget(server->changes.fd);
    for (ssize_t size; (size = pread(server->log, buffer_reserve(unread, READ_SIZE), READ_SIZE,
                                     server->read_up_to)) > 0;) {
        const char *end = memrchr(unread->data + unread->size, '\n', (size_t)size);
        size_t whole = end ? (size_t)(end - unread->data) + 1 : 0;
        buffer_commit(unread, (size_t)size);
        server->read_up_to += size;
        for (struct span lines = {unread->data, whole}, line; span_split(&lines, '\n', &line);)
            obey(server, log_line_parse(line));
        buffer_consume(unread, whole);
    }
}

static void on_agent_exit(void *context, UNUSED short ready)
{
    struct server *server = context;
    watcher_stop(&server->agent);
    (void)append(server, span_of(LOG_END_MARKER "\n"), &(struct error){0});
    on_changes(server, 0);
}

static void watch_agent(struct client *client)
{
    struct server *server = client->server;
    struct span body;
    struct error err;
    double pid = 0;
    if (!json_check(buffer_span(&client->request.body), &body, &(struct json_fault){0}) ||
        !span_to_number(json_get(body, "pid"), &pid) || pid < 1 || pid > INT32_MAX) {
        refuse(client, (struct wire_fault){400, "invalid_request", "send {\"pid\": N}", true});
        return;
    }
    int agent =
        server->has_ended && begin_log(server, &err) < 0 ? -1 : exit_watch_open((pid_t)pid, &err);
    if (agent < 0) {
        refuse(client, (struct wire_fault){500, "internal_error", err.text, false});
        return;
    }
    watcher_stop(&server->agent);
    watcher_start(&server->agent, &server->watchers, agent, POLLIN, on_agent_exit, server);
    AUTO(string_drop) char *reply = string_format("{\"status\":\"watching\",\"pid\":%d}", (int)pid);
    wire_write_reply(&client->out, &client->request,
                     (struct wire_reply){.status = 200, .body = span_of(reply)});
    begin_sending(client);
}

static void replay_call(struct client *client)
{
    const struct replay_answer *answer = replay_take(client->server->setup.replay, &client->form);
    if (!answer) {
        refuse(client, (struct wire_fault){404, "replay_exhausted", REPLAY_EXHAUSTED, true});
    } else if (answer->failure) {
        refuse(client, replay_fault(answer));
    } else {
        response_write_reply(&client->out, &client->request, &client->form, span_of(answer->text));
        begin_sending(client);
    }
}

static void park_call(struct client *client)
{
    struct server *server = client->server;
    AUTO(buffer_drop) struct buffer line = {0};
    struct error err;
    log_line_write(&line,
                   (struct log_line){LOG_REQUEST, server->last_index + 1, client->form.request});
    if (append(server, buffer_span(&line), &err) < 0)
        refuse(client, (struct wire_fault){500, "internal_error", err.text, false});
    else
        client->awaited = ++server->last_index;
}

static void route(struct client *client)
{
    const struct server *server = client->server;
    enum model_api api = model_api_asked(&client->request);
    struct error err;
    if (wire_is(&client->request, "POST", "/v1/agent/watch")) {
        watch_agent(client);
    } else if (api == API_COUNT) {
        write_lesser_reply(&client->out, &client->request, "default");
        begin_sending(client);
    } else if (call_form_read(api, &client->request.body, &client->form, &err) < 0) {
        refuse(client, wire_fault_of(&err));
    } else if (server->setup.replay) {
        replay_call(client);
    } else if (server->has_ended) {
        refuse(client, ended);
    } else {
        park_call(client);
    }
}

static void read_request(struct client *client)
{
    struct error err;
    int outcome = wire_read(&client->request, &err);
    if (outcome < 0) {
        client->request.closes = true;
        refuse(client, wire_fault_of(&err));
    } else if (outcome > 0) {
        route(client);
    } else if (client->request.owes_continue) {
        client->request.owes_continue = false;
        (void)send(client->watcher.fd, WIRE_CONTINUE, strlen(WIRE_CONTINUE), MSG_NOSIGNAL);
    }
}

/* These two return false once the connection is over. */
static bool receive(struct client *client)
{
    char bytes[READ_SIZE];
    ssize_t size = recv(client->watcher.fd, bytes, sizeof bytes, 0);
    if (size <= 0 || client->is_draining)
        return size > 0 || (size < 0 && errno == EAGAIN);
    buffer_add(&client->request.input, bytes, (size_t)size);
    if (!client->awaited)
        read_request(client);
    return client->request.input.size <= WIRE_MAX_BODY;
}

static bool transmit(struct client *client)
{
    ssize_t size = send(client->watcher.fd, client->out.data + client->sent,
                        client->out.size - client->sent, MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN;
    client->sent += (size_t)size;
    if (client->sent < client->out.size)
        return true;
    buffer_drop(&client->out);
    client->sent = 0;
    client->watcher.events = POLLIN;
    client->is_draining = client->request.closes;
    wire_next(&client->request);
    if (client->is_draining)
        return shutdown(client->watcher.fd, SHUT_WR) == 0;
    read_request(client);
    return true;
}

static void on_client(void *context, UNUSED short ready)
{
    struct client *client = context;
    if (client->watcher.events == POLLOUT ? transmit(client) : receive(client))
        return;
    client->server->listener.events = POLLIN;
    LIST_REMOVE(client, entry);
    watcher_stop(&client->watcher);
    wire_reader_drop(&client->request);
    buffer_drop(&client->out);
    free(client);
}

static void on_connection(void *context, UNUSED short ready)
{
    struct server *server = context;
    int socket = accept4(server->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0 && errno == EMFILE)
        server->listener.events = 0;
    if (socket < 0)
        return;
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct client *client = NEW(struct client);
    client->server = server;
    LIST_INSERT_HEAD(&server->clients, client, entry);
    watcher_start(&client->watcher, &server->watchers, socket, POLLIN, on_client, client);
}

int server_open(struct server_setup setup, struct server **out, struct error *err)
{
    struct server *server = *out = NEW(struct server);
    *server = (struct server){.setup = setup, .log = -1};
    TAILQ_INIT(&server->watchers.all);
    int changes = begin_log(server, err) < 0 ? -1 : log_changes_open(err);
    if (changes < 0)
        return error_result(err);
    watcher_start(&server->changes, &server->watchers, changes, POLLIN, on_changes, server);
    watcher_start(&server->listener, &server->watchers, setup.listener, POLLIN, on_connection,
                  server);
    return 0;
}

void server_run(struct server *server)
{
    for (;;)
        watchers_turn(&server->watchers);
}
