/* The HTTP server's connections, from a request's headers to its completion. */
#include <event2/event.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/acceptor.h"
#include "net/http_parts.h"
#include "net/linger.h"

/* Of a body that is refused halfway, so much more is read before hanging up. */
#define MAX_DISCARDED (1024 * MIB)

static void turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct http_server *server = context;
    (void)MHD_run(server->daemon);
    MHD_UNSIGNED_LONG_LONG ms = 0;
    if (MHD_get_timeout(server->daemon, &ms) == MHD_YES)
        timer_arm(server->timer, (double)ms);
}

static struct http_connection *link_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void finish(struct http_request *request)
{
    void (*finished)(void *) = request->finished;
    request->finished = NULL;
    if (finished)
        finished(request->context);
}

void http_wake(struct http_request *request)
{
    if (!request->hang_up)
        return;
    event_free(request->hang_up);
    request->hang_up = NULL;
    LIST_REMOVE(request, entry);
    MHD_resume_connection(request->connection);
    event_active(request->server->ready, EV_READ, 0);
}

void http_abort(struct http_request *request)
{
    request->abandoned = true;
    finish(request);
    http_wake(request);
    if (!request->upgrade)
        return;
    LIST_REMOVE(request, entry);
    (void)MHD_upgrade_action(request->upgrade, MHD_UPGRADE_ACTION_CLOSE);
    request->upgrade = NULL;
    event_active(request->server->ready, EV_READ, 0);
}

/* EV_CLOSED alone misses a reset, and EV_READ alone mistakes a pipelined request for one. */
static void on_activity(evutil_socket_t fd, short what, void *context)
{
    char byte = 0;
    ssize_t got = recv(fd, &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    struct sockaddr_storage peer;
    bool was_reset = getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) < 0;
    if (what & EV_CLOSED || was_reset || got == 0 || (got < 0 && errno != EAGAIN))
        http_abort(context);
}

/* libmicrohttpd does not watch a suspended connection, so we do. */
void http_suspend(struct http_request *request)
{
    if (request->hang_up)
        return;
    MHD_suspend_connection(request->connection);
    LIST_INSERT_HEAD(&request->server->suspended, request, entry);
    request->hang_up = event_new(request->server->loop, request->link->socket,
                                 EV_READ | EV_CLOSED | EV_ET | EV_PERSIST, on_activity, request);
    (void)event_add(request->hang_up, NULL);
}

static enum MHD_Result count_framing(void *context, UNUSED enum MHD_ValueKind kind,
                                     const char *name, UNUSED const char *value)
{
    unsigned *count = context;
    struct span trimmed = span_trim(span_of(name));
    if (span_is_any_case(trimmed, "Content-Length") ||
        span_is_any_case(trimmed, "Transfer-Encoding"))
        *count += trimmed.size == strlen(name) ? 1 : 2;
    return MHD_YES;
}

/* Before 1.0, libmicrohttpd guesses at such requests, and a proxy might guess otherwise. */
static bool has_clear_framing(const struct http_request *request)
{
    unsigned count = 0;
    (void)MHD_get_connection_values(request->connection, MHD_HEADER_KIND, count_framing, &count);
    struct span coding = http_header(request, "Transfer-Encoding");
    return count <= 1 && (!coding.data || span_is_any_case(coding, "chunked"));
}

static void report_fault(struct http_request *request, enum http_fault fault)
{
    request->server->handler.fault(request->server->handler.context, request, fault);
}

/* What a request's state starts as if its path holds a NUL, at which the decoded path would end. */
static const char has_nul_in_path;

static void *on_target(UNUSED void *context, const char *target, struct MHD_Connection *connection)
{
    http_await_headers(link_of(connection));
    struct span path = {target, target ? strcspn(target, "?") : 0};
    return span_contains(path, "%00") ? (void *)&has_nul_in_path : NULL;
}

static void receive_headers(struct http_request *request, bool is_path_cut)
{
    struct http_server *server = request->server;
    double declared = 0;
    http_await_body(request);
    http_begin_summary(request);
    (void)span_to_number(http_header(request, "Content-Length"), &declared);
    if (!has_clear_framing(request))
        report_fault(request, HTTP_BAD_FRAMING);
    else if (is_path_cut)
        report_fault(request, HTTP_BAD_PATH);
    else
        server->handler.headers(server->handler.context, request);
    if (!request->response && declared > (double)request->max_body)
        report_fault(request, HTTP_BODY_TOO_LARGE);
    request->refused_early = request->response != NULL;
}

static void drop_body(struct http_request *request)
{
    http_discharge(request);
    buffer_drop(&request->body);
}

/* No reply can be queued in the middle of a body, so one that is too large is read and dropped. */
static enum MHD_Result receive_body(struct http_request *request, const char *bytes, size_t size)
{
    if (request->receive) {
        if (request->abandoned)
            return MHD_NO;
        request->receive(request->context, (struct span){bytes, size});
        if (request->body_paused)
            http_suspend(request);
        return MHD_YES;
    }
    http_note_progress(request, size);
    bool too_large = request->body.size + size > request->max_body;
    if (request->discarded == 0 && !too_large && http_has_room(request, size)) {
        buffer_add(&request->body, bytes, size);
        http_charge(request, size);
        return MHD_YES;
    }
    if (request->discarded == 0)
        request->fault = too_large ? HTTP_BODY_TOO_LARGE : HTTP_OVERLOADED;
    drop_body(request);
    request->discarded += size;
    return request->discarded <= MAX_DISCARDED ? MHD_YES : MHD_NO;
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, UNUSED const char *version,
                                  const char *upload, size_t *upload_size, void **state)
{
    struct http_server *server = context;
    struct http_request *request = *state;
    bool is_path_cut = *state == &has_nul_in_path;
    if (!request || is_path_cut) {
        if (link_of(connection)->standing == HTTP_CLOSING)
            return MHD_NO;
        *state = request = NEW(struct http_request);
        *request = (struct http_request){.server = server,
                                         .connection = connection,
                                         .link = link_of(connection),
                                         .method = method,
                                         .path = path};
        server->errands[HTTP_WORK]++;
        receive_headers(request, is_path_cut);
        if (!request->response)
            return MHD_YES;
    } else if (*upload_size > 0) {
        size_t size = *upload_size;
        *upload_size = 0;
        return receive_body(request, upload, size);
    } else if (!request->delivered && !request->abandoned) {
        request->delivered = true;
        if (request->discarded > 0)
            report_fault(request, request->fault);
        else
            server->handler.body(server->handler.context, request);
    }
    if (request->abandoned)
        return MHD_NO;
    if (request->response)
        return MHD_queue_response(connection, request->status, request->response);
    http_suspend(request);
    return MHD_YES;
}

static void on_completed(UNUSED void *context, UNUSED struct MHD_Connection *connection,
                         void **state, enum MHD_RequestTerminationCode reason)
{
    struct http_request *request = *state;
    if (!request || *state == &has_nul_in_path)
        return;
    finish(request);
    http_end_summary(request, reason == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    if (request->refused_early)
        linger_add(request->server->linger, fcntl(request->link->socket, F_DUPFD_CLOEXEC, 0));
    if (request->response)
        MHD_destroy_response(request->response);
    http_leave(request);
    buffer_drop(&request->body);
    buffer_drop(&request->headers);
    buffer_drop(&request->piece);
    request->server->errands[request->errand]--;
    if (request->attachment)
        request->release_attachment(request->attachment);
    free(request);
    *state = NULL;
}

static void on_connection(void *server, struct MHD_Connection *connection, void **link,
                          enum MHD_ConnectionNotificationCode news)
{
    if (news == MHD_CONNECTION_NOTIFY_STARTED)
        *link = http_connection_open(
            server,
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd);
    else
        http_connection_close(*link);
}

static void on_arrived(void *context, int socket, const struct sockaddr *peer, socklen_t peer_size)
{
    const struct http_server *server = context;
    (void)MHD_add_connection(server->daemon, socket, peer, peer_size);
    event_active(server->ready, EV_READ, 0);
}

static void on_starved(void *server)
{
    for (int i = 0; i < EVICTIONS_WHEN_STARVED && http_evict_one(server); i++)
        continue;
}

/*
 * The listener is not libmicrohttpd's: that stops accepting at its limit, and when descriptors run
 * out it does not try again until one of its own connections has closed.
 */
int http_server_open(struct event_base *loop, int listener, struct http_limits limits,
                     struct http_handler handler, struct http_server **out, struct error *err)
{
    struct http_server *server = NEW(struct http_server);
    *server = (struct http_server){.loop = loop, .limits = limits, .handler = handler};
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_ALLOW_UPGRADE, 0,
        NULL, NULL, on_request, server, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_completed, server, MHD_OPTION_URI_LOG_CALLBACK, on_target,
        server, MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX, MHD_OPTION_CONNECTION_TIMEOUT,
        (unsigned)limits.idle_timeout_s, MHD_OPTION_END);
    if (!server->daemon) {
        fd_drop(&listener);
        free(server);
        return error_errno(err, "start the HTTP server");
    }
    for (size_t i = 0; i < COUNT(server->connections); i++)
        TAILQ_INIT(&server->connections[i]);
    server->acceptor = acceptor_new(
        loop, listener,
        (struct acceptor_events){.arrived = on_arrived, .starved = on_starved, .context = server});
    server->sweep = evtimer_new(loop, http_sweep, server);
    int events = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    server->ready = event_new(loop, events, EV_READ | EV_PERSIST, turn, server);
    server->timer = evtimer_new(loop, turn, server);
    server->linger = linger_new(loop);
    (void)event_add(server->ready, NULL);
    event_active(server->ready, EV_READ, 0);
    *out = server;
    return 0;
}

void http_server_drop(struct http_server **server)
{
    struct http_server *dropped = *server;
    *server = NULL;
    if (!dropped)
        return;
    while (!LIST_EMPTY(&dropped->suspended))
        http_abort(LIST_FIRST(&dropped->suspended));
    acceptor_drop(&dropped->acceptor);
    (void)event_del(dropped->ready);
    MHD_stop_daemon(dropped->daemon);
    event_free(dropped->ready);
    event_free(dropped->timer);
    event_free(dropped->sweep);
    linger_free(dropped->linger);
    free(dropped);
}
