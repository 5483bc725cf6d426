#include "api/ports/exchange.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/memory.h"
#include "base/timer.h"

#define READ_SIZE (64 * KIB)
#define MAX_INTERIM_RESPONSES 16

struct side {
    int socket;
    struct event *readable;
    struct event *writable;
    struct buffer received;   /* and not yet understood */
    struct buffer unsent;     /* for this side */
    struct http_framing body; /* of the message from this side */
    bool closed;              /* it will send no more */
    bool failed;              /* it will take no more */
};

struct port_exchange {
    struct side client;
    struct side guest;
    struct event *idle;
    struct port_exchange_events events;
    bool is_head;
    bool may_upgrade;
    bool responding; /* the final response's head has been passed on */
    unsigned interim_responses;
    bool moved; /* since the idle timer was last set */
};

enum step { GO_ON, ENDED };

static enum step give_up(struct port_exchange *exchange, unsigned status, const char *code,
                         const char *message)
{
    if (exchange->responding)
        exchange->events.broken(exchange->events.context);
    else
        exchange->events.refused(exchange->events.context, (struct refusal){status, code, message});
    return ENDED;
}

static enum step reject_response(struct port_exchange *exchange, const char *why)
{
    AUTO(string_drop)
    char *message =
        string_format("the program in the sandbox gave no valid HTTP response: %s", why);
    return give_up(exchange, 502, "bad_response", message);
}

static void receive(struct side *side)
{
    ssize_t size = recv(side->socket, buffer_reserve(&side->received, READ_SIZE), READ_SIZE, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    buffer_commit(&side->received, size > 0 ? (size_t)size : 0);
    side->closed = size <= 0;
    side->failed |= size < 0;
}

static void flush(struct port_exchange *exchange, struct side *side)
{
    if (side->unsent.size > 0 && !side->failed) {
        ssize_t sent = send(side->socket, side->unsent.data, side->unsent.size, MSG_NOSIGNAL);
        side->failed = sent < 0 && errno != EAGAIN && errno != EINTR;
        exchange->moved |= sent > 0;
        buffer_consume(&side->unsent, sent > 0 ? (size_t)sent : 0);
    }
    if (side->failed)
        buffer_drop(&side->unsent);
}

static int pass_body(struct side *from, struct side *to, struct error *err)
{
    struct span input = buffer_span(&from->received);
    int outcome = http_framing_pass(&from->body, &input, &to->unsent, err);
    buffer_consume(&from->received, from->received.size - input.size);
    return outcome;
}

static enum step pass_request(struct port_exchange *exchange)
{
    struct side *client = &exchange->client;
    struct error err;
    if (pass_body(client, &exchange->guest, &err) < 0)
        return give_up(exchange, 400, "bad_framing", err.text);
    /* This may be another request, with the key in it, so not even a 101 lets it through. */
    if (http_framing_is_done(&client->body) && client->received.size > 0) {
        buffer_truncate(&client->received, 0);
        exchange->may_upgrade = false;
    }
    flush(exchange, &exchange->guest);
    return GO_ON;
}

static enum step upgrade(struct port_exchange *exchange, const struct http_head *head, size_t size)
{
    struct side *client = &exchange->client;
    if (!exchange->may_upgrade || !port_head_is_websocket(head) ||
        !http_framing_is_done(&client->body) || recv(client->socket, &(char){0}, 1, MSG_PEEK) > 0)
        return reject_response(exchange, "status 101 is only for accepting a WebSocket whose "
                                         "client waits for it");
    port_write_response(head, &(struct http_framing){0}, &client->unsent);
    buffer_add_span(&client->unsent, span_from(buffer_span(&exchange->guest.received), size));
    exchange->events.upgraded(exchange->events.context, buffer_span(&client->unsent),
                              buffer_span(&exchange->guest.unsent));
    return ENDED;
}

static enum step pass_response_head(struct port_exchange *exchange)
{
    struct side *guest = &exchange->guest;
    while (!exchange->responding) {
        struct http_head head;
        struct error err;
        int size = http_head_parse_response(buffer_span(&guest->received), &head, &err);
        if (size == 0)
            return guest->closed ? reject_response(exchange, "it closed the connection") : GO_ON;
        if (size < 0 || http_framing_of(&head, &guest->body, &err) < 0)
            return reject_response(exchange, err.text);
        if (head.status == 101)
            return upgrade(exchange, &head, (size_t)size);
        if (head.status >= 200) {
            port_write_response(&head, &guest->body, &exchange->client.unsent);
            exchange->responding = true;
        } else if (++exchange->interim_responses > MAX_INTERIM_RESPONSES) {
            return reject_response(exchange, "it sent only 1xx responses");
        }
        if (exchange->is_head || head.status == 204 || head.status == 304)
            guest->body = (struct http_framing){0};
        buffer_consume(&guest->received, (size_t)size);
    }
    return GO_ON;
}

static enum step pass_response(struct port_exchange *exchange)
{
    struct side *guest = &exchange->guest;
    struct side *client = &exchange->client;
    struct error err;
    if (pass_response_head(exchange) == ENDED)
        return ENDED;
    if (exchange->responding && pass_body(guest, client, &err) < 0)
        return reject_response(exchange, err.text);
    flush(exchange, client);
    bool is_whole = exchange->responding &&
                    (http_framing_is_done(&guest->body) ||
                     (guest->body.kind == FRAMING_UNTIL_CLOSE && guest->closed && !guest->failed));
    if (is_whole && client->unsent.size == 0)
        exchange->events.completed(exchange->events.context);
    else if (client->closed || client->failed || (guest->closed && client->unsent.size == 0))
        exchange->events.broken(exchange->events.context);
    else
        return GO_ON;
    return ENDED;
}

static void watch(struct event *event, bool wanted)
{
    (void)(wanted ? event_add(event, NULL) : event_del(event));
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct port_exchange *exchange = context;
    struct side *client = &exchange->client;
    struct side *guest = &exchange->guest;
    if (what & EV_READ)
        receive(fd == client->socket ? client : guest);
    if (pass_request(exchange) == ENDED || pass_response(exchange) == ENDED)
        return;
    /* After its body the client is still read, to notice that it has left. */
    watch(client->readable, guest->unsent.size == 0);
    watch(guest->readable, client->unsent.size == 0);
    watch(client->writable, client->unsent.size > 0);
    watch(guest->writable, guest->unsent.size > 0);
    if (exchange->moved)
        timer_arm(exchange->idle, PORT_IDLE_TIMEOUT_S * 1e3);
    exchange->moved = false;
}

static void on_idle(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    AUTO(string_drop)
    char *message = string_format("nothing passed to or from the program in the sandbox for %d s",
                                  PORT_IDLE_TIMEOUT_S);
    (void)give_up(context, 504, "timeout", message);
}

struct port_exchange *port_exchange_new(const struct http_head *request, struct http_framing body,
                                        struct port_secrets secrets, struct span rest)
{
    struct port_exchange *exchange = NEW(struct port_exchange);
    exchange->is_head = span_is(request->method, "HEAD");
    exchange->may_upgrade = port_head_is_websocket(request);
    exchange->client.body = body;
    buffer_add_span(&exchange->client.received, rest);
    port_write_request(request, &body, secrets, &exchange->guest.unsent);
    /* Answered here, since small servers never do and their clients then wait. */
    if (!request->is_1_0 && http_head_lists(request, "Expect", span_of("100-continue")))
        buffer_add_text(&exchange->client.unsent, "HTTP/1.1 100 Continue\r\n\r\n");
    return exchange;
}

static void open_side(struct port_exchange *exchange, struct event_base *loop, struct side *side,
                      int socket)
{
    side->socket = socket;
    side->readable = event_new(loop, socket, EV_READ | EV_PERSIST, on_ready, exchange);
    side->writable = event_new(loop, socket, EV_WRITE | EV_PERSIST, on_ready, exchange);
    (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

void port_exchange_start(struct port_exchange *exchange, struct event_base *loop, int client,
                         int guest, struct port_exchange_events events)
{
    exchange->events = events;
    open_side(exchange, loop, &exchange->client, client);
    open_side(exchange, loop, &exchange->guest, guest);
    exchange->idle = evtimer_new(loop, on_idle, exchange);
    exchange->moved = true;
    event_active(exchange->guest.writable, EV_WRITE, 0);
}

static void close_side(struct side *side)
{
    if (side->readable) {
        event_free(side->readable);
        event_free(side->writable);
    }
    buffer_drop(&side->received);
    buffer_drop(&side->unsent);
}

void port_exchange_drop(struct port_exchange **exchange)
{
    if (!*exchange)
        return;
    close_side(&(*exchange)->client);
    close_side(&(*exchange)->guest);
    if ((*exchange)->idle)
        event_free((*exchange)->idle);
    free(*exchange);
    *exchange = NULL;
}
