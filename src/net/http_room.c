/*
 * Who may have the HTTP server's connections and memory, and for how long. A connection is safe
 * only while it carries a request that has been enrolled; any other has a deadline, and makes way
 * for a newcomer when the server is full. Enrolled requests never take all the room.
 */
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/http_parts.h"

#define SWEEP_INTERVAL_MS 1000
/* A caller may hold so many times what is still free: four fifths, if it is alone. */
#define SHARE_FACTOR 4
/* This part of the connections is never given to enrolled requests. */
#define SPARE_PART 6
/* Beyond the idle timeout, a body has so long for each byte. */
#define BODY_MS_PER_BYTE 1
#define STALLED_AFTER_MS 2000

struct http_caller {
    LIST_ENTRY(http_caller) entry;
    char *name;
    size_t requests;
    size_t buffered;
};

static void stand(struct http_connection *connection, enum http_standing standing)
{
    struct http_server *server = connection->server;
    TAILQ_REMOVE(&server->connections[connection->standing], connection, entry);
    server->census.connections[connection->standing]--;
    connection->standing = standing;
    TAILQ_INSERT_TAIL(&server->connections[standing], connection, entry);
    server->census.connections[standing]++;
}

static void allow(struct http_connection *connection, double seconds)
{
    connection->deadline_ms = clock_ms() + seconds * 1e3;
}

/* libmicrohttpd then finds it closed. */
static void hang_up(struct http_connection *connection)
{
    stand(connection, HTTP_CLOSING);
    (void)shutdown(connection->socket, SHUT_RDWR);
}

static void dismiss(struct http_connection *connection, enum http_dismissal why)
{
    connection->server->census.dismissed[why]++;
    hang_up(connection);
}

/* Some strangers are always spared, since every client is one until its headers have come. */
bool http_evict_one(struct http_server *server)
{
    struct http_connection *stranger = TAILQ_FIRST(&server->connections[HTTP_STRANGER]);
    struct http_connection *idle = TAILQ_FIRST(&server->connections[HTTP_IDLE]);
    size_t spared = server->limits.connections / SPARE_PART / 2;
    struct http_connection *victim =
        idle && server->census.connections[HTTP_STRANGER] <= spared ? idle : stranger;
    if (victim)
        dismiss(victim, HTTP_EVICTED);
    return victim != NULL;
}

struct http_connection *http_connection_open(struct http_server *server, int socket)
{
    const size_t *counts = server->census.connections;
    if (counts[HTTP_STRANGER] + counts[HTTP_IDLE] + counts[HTTP_BUSY] >= server->limits.connections)
        (void)http_evict_one(server);
    struct http_connection *connection = NEW(struct http_connection);
    *connection = (struct http_connection){.server = server, .socket = socket};
    TAILQ_INSERT_TAIL(&server->connections[HTTP_STRANGER], connection, entry);
    server->census.connections[HTTP_STRANGER]++;
    allow(connection, server->limits.idle_timeout_s);
    if (!evtimer_pending(server->sweep, NULL))
        timer_arm(server->sweep, SWEEP_INTERVAL_MS);
    return connection;
}

void http_connection_close(struct http_connection *connection)
{
    struct http_server *server = connection->server;
    TAILQ_REMOVE(&server->connections[connection->standing], connection, entry);
    server->census.connections[connection->standing]--;
    free(connection);
}

void http_await_headers(struct http_connection *connection)
{
    allow(connection, connection->server->limits.header_timeout_s);
}

void http_await_body(struct http_request *request)
{
    request->link->request = request;
    allow(request->link, request->server->limits.idle_timeout_s);
}

void http_note_progress(struct http_request *request, size_t size)
{
    request->link->deadline_ms += (double)size * BODY_MS_PER_BYTE;
}

static bool is_within_share(size_t own, size_t of_all, size_t most)
{
    return of_all <= most && own <= SHARE_FACTOR * (most - of_all);
}

static struct http_caller *find_caller(const struct http_server *server, const char *name)
{
    struct http_caller *caller = LIST_FIRST(&server->callers);
    while (caller && strcmp(caller->name, name) != 0)
        caller = LIST_NEXT(caller, entry);
    return caller;
}

bool http_enrol(struct http_request *request, const char *name)
{
    struct http_server *server = request->server;
    struct http_caller *caller = find_caller(server, name);
    size_t most = server->limits.connections - server->limits.connections / SPARE_PART;
    if (!is_within_share((caller ? caller->requests : 0) + 1,
                         server->census.connections[HTTP_BUSY] + 1, most))
        return false;
    if (!caller) {
        caller = NEW(struct http_caller);
        caller->name = string_copy(name);
        LIST_INSERT_HEAD(&server->callers, caller, entry);
    }
    caller->requests++;
    caller->buffered += request->charged;
    request->caller = caller;
    request->link->is_known = true;
    stand(request->link, HTTP_BUSY);
    return true;
}

void http_charge(struct http_request *request, size_t size)
{
    request->charged += size;
    request->server->census.buffered += size;
    if (request->caller)
        request->caller->buffered += size;
}

void http_discharge(struct http_request *request)
{
    request->server->census.buffered -= request->charged;
    if (request->caller)
        request->caller->buffered -= request->charged;
    request->charged = 0;
}

bool http_has_room(const struct http_request *request, size_t size)
{
    const struct http_server *server = request->server;
    size_t own = request->caller ? request->caller->buffered : request->charged;
    return is_within_share(own + size, server->census.buffered + size, server->limits.buffered);
}

void http_leave(struct http_request *request)
{
    struct http_connection *connection = request->link;
    struct http_caller *caller = request->caller;
    http_discharge(request);
    if (caller && --caller->requests == 0) {
        LIST_REMOVE(caller, entry);
        free(caller->name);
        free(caller);
    }
    connection->request = NULL;
    allow(connection, connection->server->limits.idle_timeout_s);
    if (connection->standing != HTTP_CLOSING)
        stand(connection, connection->is_known ? HTTP_IDLE : HTTP_STRANGER);
}

/* A streamed body may be a person's typing, and a reply takes as long as the work does. */
static bool is_late(const struct http_connection *connection, double now_ms)
{
    const struct http_request *request = connection->request;
    bool has_no_deadline = request && request->caller && (request->receive || request->delivered);
    return !has_no_deadline && now_ms > connection->deadline_ms;
}

/* Results cannot be refused once they exist, so only this keeps unread ones from piling up. */
static bool is_hoarding(const struct http_connection *connection)
{
    const struct http_request *request = connection->request;
    if (!request || !request->response || request->charged == 0 || http_has_room(request, 0))
        return false;
    const struct http_server *server = connection->server;
    struct tcp_info info;
    int unsent = 0;
    return server->census.buffered > server->limits.buffered &&
           ioctl(connection->socket, SIOCOUTQ, &unsent) == 0 && unsent > 0 &&
           getsockopt(connection->socket, IPPROTO_TCP, TCP_INFO, &info,
                      &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_last_data_sent > STALLED_AFTER_MS;
}

/* libmicrohttpd misses an end of file that arrives together with part of a request. */
static bool is_deserted(const struct http_connection *connection)
{
    const struct http_request *request = connection->request;
    bool awaits_more = !request || !(request->delivered || request->response || request->hang_up);
    return awaits_more && recv(connection->socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

void http_sweep(UNUSED int fd, UNUSED short what, void *context)
{
    struct http_server *server = context;
    double now_ms = clock_ms();
    bool has_any = false;
    for (enum http_standing standing = 0; standing < HTTP_CLOSING; standing++) {
        struct http_connection *connection = TAILQ_FIRST(&server->connections[standing]);
        for (struct http_connection *next; connection; connection = next) {
            next = TAILQ_NEXT(connection, entry);
            has_any = true;
            if (is_late(connection, now_ms))
                dismiss(connection, HTTP_TOO_SLOW);
            else if (is_hoarding(connection))
                dismiss(connection, HTTP_NOT_READING);
            else if (is_deserted(connection))
                hang_up(connection);
        }
    }
    if (has_any)
        timer_arm(server->sweep, SWEEP_INTERVAL_MS);
}

struct http_census http_server_census(const struct http_server *server)
{
    return server->census;
}
