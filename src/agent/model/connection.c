/* A connection from the sandbox. Whatever comes on it is hostile. */
#include <event2/event.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "agent/model/parts.h"
#include "base/fd.h"
#include "base/memory.h"
#include "net/linger.h"

#define READ_SIZE (64 * KIB)
#define HUNG_UP "the agent hung up"

static void set_held(struct connection *connection, size_t held)
{
    connection->service->held += held - connection->held;
    connection->service->models->held += held - connection->held;
    connection->held = held;
}

static void count_held(struct connection *connection)
{
    const struct call *call = connection->call;
    size_t of_call = call ? call->given.body.size + call->given.rewritten.size + call->reply_size +
                                call->stream.size + call->stream.unread.size
                          : connection->intake_size;
    set_held(connection, connection->request.input.size + connection->request.body.size +
                             connection->out.size + of_call);
}

static bool holds_too_much(const struct model_service *service)
{
    return service->held > HELD_PER_SERVICE ||
           (service->held > HELD_SHARE && service->models->held > HELD_IN_ALL);
}

bool connection_has_room(struct connection *connection)
{
    count_held(connection);
    return !holds_too_much(connection->service);
}

void connection_close(struct connection *connection, const char *why)
{
    struct model_service *service = connection->service;
    if (connection->call)
        call_cut_off(connection->call, why);
    intake_drop(&connection->intake);
    set_held(connection, 0);
    TAILQ_REMOVE(&service->connections, connection, entry);
    service->connection_count--;
    service->models->connection_count--;
    event_free(connection->readable);
    event_free(connection->writable);
    fd_drop(&connection->socket);
    wire_reader_drop(&connection->request);
    buffer_drop(&connection->out);
    free(connection);
}

static void close_after_reply(struct connection *connection)
{
    struct linger_ring *linger = connection->service->models->linger;
    int socket = fd_take(&connection->socket);
    connection_close(connection, HUNG_UP);
    (void)shutdown(socket, SHUT_WR);
    linger_add(linger, socket);
}

size_t connection_backlog(const struct connection *connection)
{
    return connection->out.size - connection->sent;
}

/* False if the connection is broken. */
static bool flush(struct connection *connection)
{
    if (connection_backlog(connection) == 0)
        return true;
    ssize_t sent = send(connection->socket, connection->out.data + connection->sent,
                        connection_backlog(connection), MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR;
    connection->sent += (size_t)sent;
    if (connection_backlog(connection) == 0)
        buffer_drop(&connection->out);
    else if (connection->sent > connection->out.size / 2)
        buffer_consume(&connection->out, connection->sent);
    else
        return true;
    connection->sent = 0;
    return true;
}

void connection_send(struct connection *connection)
{
    (void)flush(connection);
    count_held(connection);
    /* An active event runs before the loop polls again, so a pipeline would shut all others out. */
    if (connection->request.input.size > 0)
        (void)event_add(connection->writable, NULL);
    else
        event_active(connection->writable, EV_WRITE, 0);
}

void connection_answered(struct connection *connection)
{
    connection->is_answered = true;
    connection_send(connection);
}

void connection_refuse(struct connection *connection, struct wire_fault fault)
{
    wire_write_fault(&connection->out, &connection->request, fault);
    connection_answered(connection);
}

static void refuse_and_close(struct connection *connection, struct wire_fault fault)
{
    connection->request.closes = true;
    buffer_drop(&connection->request.input);
    buffer_drop(&connection->request.body);
    connection_refuse(connection, fault);
}

static void route(struct connection *connection)
{
    const struct model_service *service = connection->service;
    enum model_api api = model_api_asked(&connection->request);
    if (api < API_COUNT) {
        call_begin(connection, api);
        return;
    }
    write_lesser_reply(&connection->out, &connection->request,
                       model_spec_name(service->models, &service->spec));
    connection_answered(connection);
}

static void read_request(struct connection *connection)
{
    struct error err;
    int outcome = wire_read(&connection->request, &err);
    count_held(connection);
    if (outcome < 0) {
        refuse_and_close(connection, wire_fault_of(&err));
    } else if (connection->held > 0 && holds_too_much(connection->service)) {
        refuse_and_close(
            connection,
            (struct wire_fault){503, "busy",
                                "too many large requests are under way; try again shortly", false});
    } else if (outcome > 0) {
        route(connection);
    } else if (connection->request.owes_continue) {
        connection->request.owes_continue = false;
        buffer_add_text(&connection->out, WIRE_CONTINUE);
        connection_send(connection);
    }
}

static void on_writable(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct connection *connection = context;
    if (!flush(connection)) {
        connection_close(connection, HUNG_UP);
    } else if (connection_backlog(connection) > 0) {
        (void)event_add(connection->writable, NULL);
    } else if (connection->call) {
        proxy_resume(connection->call);
    } else if (connection->is_answered && connection->request.closes) {
        close_after_reply(connection);
    } else if (connection->is_answered) {
        connection->is_answered = false;
        wire_next(&connection->request);
        read_request(connection);
        if (connection->request.input.size <= READ_SIZE)
            (void)event_add(connection->readable, NULL);
    }
}

/* It goes on reading during a call, to notice an agent that has given up. */
static void on_readable(evutil_socket_t socket, UNUSED short what, void *context)
{
    struct connection *connection = context;
    char bytes[READ_SIZE];
    ssize_t size = recv(socket, bytes, sizeof bytes, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size <= 0) {
        connection_close(connection, HUNG_UP);
        return;
    }
    buffer_add(&connection->request.input, bytes, (size_t)size);
    if (!connection->intake && !connection->call && !connection->is_answered)
        read_request(connection);
    else if (connection->request.input.size > READ_SIZE)
        (void)event_del(connection->readable);
}

static bool has_too_many_connections(const struct model_service *service)
{
    return service->connection_count >= CONNECTIONS_PER_SERVICE ||
           (service->connection_count >= CONNECTIONS_SHARE &&
            service->models->connection_count >= CONNECTIONS_IN_ALL);
}

static bool is_idle(const struct connection *connection)
{
    return !connection->request.has_head && connection->held == 0 &&
           recv(connection->socket, &(char){0}, 1, MSG_PEEK) <= 0;
}

/* Clients keep connections that they may never use again. */
static bool close_oldest_idle(struct model_service *service)
{
    struct connection *connection = TAILQ_FIRST(&service->connections);
    while (connection && !is_idle(connection))
        connection = TAILQ_NEXT(connection, entry);
    if (connection)
        connection_close(connection, HUNG_UP);
    return connection != NULL;
}

static void turn_away(struct models *models, int socket)
{
    AUTO(buffer_drop) struct buffer reply = {0};
    wire_write_fault(
        &reply, &(struct wire_reader){.closes = true},
        (struct wire_fault){503, "busy", "too many calls are under way; try again shortly", false});
    (void)send(socket, reply.data, reply.size, MSG_NOSIGNAL);
    (void)shutdown(socket, SHUT_WR);
    linger_add(models->linger, socket);
}

void connection_open(struct model_service *service, int socket)
{
    struct models *models = service->models;
    if (has_too_many_connections(service) && !close_oldest_idle(service)) {
        turn_away(models, socket);
        return;
    }
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){
        .service = service,
        .socket = socket,
        .readable = event_new(models->loop, socket, EV_READ | EV_PERSIST, on_readable, connection),
        .writable = event_new(models->loop, socket, EV_WRITE, on_writable, connection)};
    (void)event_add(connection->readable, NULL);
    TAILQ_INSERT_TAIL(&service->connections, connection, entry);
    service->connection_count++;
    models->connection_count++;
}
