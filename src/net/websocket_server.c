#include "net/websocket_server.h"

#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/memory.h"

#define READ_SIZE (64 * KIB)
#define PROTOCOL "hutch"
#define KEY_PROTOCOL PROTOCOL ".key."
#define KEY_SIZE 24
/* Beyond it pings go unanswered, or a client that sends them and never reads would fill memory. */
#define MAX_BACKLOG_FOR_PONG (1 * MIB)

struct websocket {
    struct event_base *loop;
    struct http_request *request;
    struct websocket_events events;
    struct websocket_reader reader;
    struct buffer outbox;
    struct event *readable; /* these four are NULL until the handshake has been sent */
    struct event *writable;
    struct event *hang_up;
    struct event *tick;
    double moved_ms; /* when the client last took something, or had nothing to take */
    bool paused;
    bool closing; /* our close frame is in the outbox, or has left it */
    bool peer_closed;
};

static void watch(struct websocket *socket)
{
    if (!socket->readable)
        return;
    bool deaf = socket->paused && !socket->closing;
    (void)(deaf ? event_del(socket->readable) : event_add(socket->readable, NULL));
    (void)(deaf ? event_add(socket->hang_up, NULL) : event_del(socket->hang_up));
    if (socket->outbox.size > 0)
        (void)event_add(socket->writable, NULL);
}

static void begin_closing(struct websocket *socket, enum websocket_status status)
{
    if (!socket->closing)
        websocket_add_close(&socket->outbox, status, false);
    socket->closing = true;
    watch(socket);
}

static void take_messages(struct websocket *socket)
{
    struct websocket_message message;
    int found = 0;
    while (!socket->peer_closed && (!socket->paused || socket->closing) &&
           (found = websocket_next(&socket->reader, &message)) != 0) {
        if (found < 0 || message.opcode == WEBSOCKET_CLOSE) {
            socket->peer_closed = true;
            begin_closing(socket, found < 0 ? -found : WEBSOCKET_NORMAL);
        } else if (message.opcode == WEBSOCKET_PING) {
            if (socket->outbox.size < MAX_BACKLOG_FOR_PONG)
                websocket_send(socket, WEBSOCKET_PONG, message.payload);
        } else if (message.opcode != WEBSOCKET_PONG && !socket->closing) {
            socket->events.message(socket->events.context, message.opcode, message.payload);
        }
    }
}

static void on_readable(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct websocket *socket = context;
    struct buffer *inbox = &socket->reader.inbox;
    take_messages(socket);
    if (socket->paused && !socket->closing)
        return;
    ssize_t got = recv(fd, buffer_reserve(inbox, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
    if (got > 0 && !socket->peer_closed)
        buffer_commit(inbox, (size_t)got);
    bool gone = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    take_messages(socket);
    if (gone || (socket->peer_closed && socket->outbox.size == 0))
        http_abort(socket->request);
}

static void on_writable(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct websocket *socket = context;
    ssize_t sent = send(fd, socket->outbox.data, socket->outbox.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0) {
        buffer_consume(&socket->outbox, (size_t)sent);
        socket->moved_ms = clock_ms();
    }
    if ((sent < 0 && errno != EAGAIN && errno != EINTR) ||
        (socket->peer_closed && socket->outbox.size == 0)) {
        http_abort(socket->request);
    } else if (socket->outbox.size > 0) {
        watch(socket);
    } else {
        buffer_drop(&socket->outbox);
        socket->events.sent(socket->events.context);
    }
}

static void on_hang_up(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    http_abort(((struct websocket *)context)->request);
}

static void on_tick(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct websocket *socket = context;
    double patience_s = socket->outbox.size > 0 ? WEBSOCKET_PATIENCE_S : WEBSOCKET_PING_S;
    if (socket->outbox.size == 0 && !socket->closing)
        websocket_send(socket, WEBSOCKET_PING, span_of(""));
    else if (clock_ms() - socket->moved_ms > patience_s * 1e3)
        http_abort(socket->request);
}

static void on_upgraded(void *context, int fd, struct span early)
{
    struct websocket *socket = context;
    socket->readable = event_new(socket->loop, fd, EV_READ | EV_PERSIST, on_readable, socket);
    socket->writable = event_new(socket->loop, fd, EV_WRITE, on_writable, socket);
    socket->hang_up = event_new(socket->loop, fd, EV_CLOSED, on_hang_up, socket);
    socket->tick = event_new(socket->loop, -1, EV_PERSIST, on_tick, socket);
    (void)event_add(socket->tick, &(struct timeval){.tv_sec = WEBSOCKET_PING_S});
    buffer_add_span(&socket->reader.inbox, early);
    watch(socket);
    event_active(socket->readable, EV_READ, 0);
}

bool websocket_read_key(const struct http_request *request, struct buffer *key)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span offers = http_header(request, "Sec-WebSocket-Protocol");
    for (struct span offer; text.size == 0 && span_split(&offers, ',', &offer);)
        if (span_starts_with(span_trim(offer), KEY_PROTOCOL))
            buffer_add_span(&text, span_from(span_trim(offer), strlen(KEY_PROTOCOL)));
    for (char *digit = text.data; digit && (digit = strpbrk(digit, "-_"));)
        *digit = *digit == '-' ? '+' : '/';
    while (text.size % 4 != 0)
        buffer_add_text(&text, "=");
    return text.size > 0 && base64_decode(key, buffer_span(&text));
}

int websocket_accept(struct event_base *loop, struct http_request *request,
                     struct websocket_events events, struct websocket **out, struct error *err)
{
    struct span key = span_trim(http_header(request, "Sec-WebSocket-Key"));
    if (strcmp(http_method(request), "GET") != 0 || key.size != KEY_SIZE ||
        !span_list_has(http_header(request, "Upgrade"), ',', span_of("websocket")) ||
        !span_is(span_trim(http_header(request, "Sec-WebSocket-Version")), "13"))
        return error_set(err, EINVAL, "this route takes only a WebSocket handshake, of version 13");
    struct websocket *socket = NEW(struct websocket);
    *socket = (struct websocket){
        .loop = loop, .request = request, .events = events, .reader.masked = true};
    AUTO(buffer_drop) struct buffer accept = {0};
    websocket_add_accept(&accept, key);
    http_add_header(request, "Sec-WebSocket-Accept", accept.data);
    if (span_list_has(http_header(request, "Sec-WebSocket-Protocol"), ',', span_of(PROTOCOL)))
        http_add_header(request, "Sec-WebSocket-Protocol", PROTOCOL);
    http_upgrade(request, "websocket", on_upgraded, socket);
    *out = socket;
    return 0;
}

void websocket_drop(struct websocket **socket)
{
    struct websocket *dropped = *socket;
    *socket = NULL;
    if (!dropped)
        return;
    struct event *events[] = {dropped->readable, dropped->writable, dropped->hang_up,
                              dropped->tick};
    for (size_t i = 0; i < COUNT(events) && events[i]; i++)
        event_free(events[i]);
    websocket_reader_drop(&dropped->reader);
    buffer_drop(&dropped->outbox);
    free(dropped);
}

void websocket_send(struct websocket *socket, enum websocket_opcode opcode, struct span payload)
{
    if (socket->closing)
        return;
    if (socket->outbox.size == 0)
        socket->moved_ms = clock_ms();
    websocket_add_frame(&socket->outbox, opcode, payload, false);
    watch(socket);
}

size_t websocket_backlog(const struct websocket *socket)
{
    return socket->outbox.size;
}

void websocket_pause(struct websocket *socket, bool paused)
{
    if (paused == socket->paused)
        return;
    socket->paused = paused;
    watch(socket);
    /* Whole messages may be waiting in the inbox. */
    if (!paused && socket->readable)
        event_active(socket->readable, EV_READ, 0);
}

void websocket_close(struct websocket *socket)
{
    begin_closing(socket, WEBSOCKET_NORMAL);
}
