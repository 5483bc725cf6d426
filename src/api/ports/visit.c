#include "api/ports/visit.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "api/ports/admission.h"
#include "api/ports/exchange.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/acceptor.h"
#include "net/linger.h"
#include "net/relay.h"

#define READ_SIZE (4 * KIB)

struct visit {
    TAILQ_ENTRY(visit) entry;
    struct visits *visits;
    int client;
    int guest;
    struct event *timer;

    /* Until the head is complete. */
    struct event *readable;
    struct buffer received;

    /* Once admitted. */
    struct key *key; /* whose open requests it is among; may be NULL */
    struct id id;
    uint16_t port;
    struct port_dial *dial;
    struct port_exchange *exchange;
    struct relay *relay; /* replaces the exchange, and takes the sockets */
};

static void stop_reading(struct visit *visit)
{
    if (visit->readable) {
        event_free(visit->readable);
        visit->visits->strangers--;
    }
    visit->readable = NULL;
    buffer_drop(&visit->received);
}

/* With a reset, so that nobody takes a message that was cut short for a whole one. */
static void end(void *context)
{
    struct visit *visit = context;
    stop_reading(visit);
    port_exchange_drop(&visit->exchange);
    relay_drop(&visit->relay);
    port_dial_drop(&visit->dial);
    event_free(visit->timer);
    socket_reset(&visit->client);
    socket_reset(&visit->guest);
    TAILQ_REMOVE(&visit->visits->all, visit, entry);
    visit->visits->count--;
    if (visit->key)
        visit->key->used[TALLY_OPEN_REQUESTS]--;
    free(visit);
}

static void end_gracefully(void *context)
{
    struct visit *visit = context;
    struct linger_ring *linger = visit->visits->linger;
    int client = fd_take(&visit->client);
    AUTO(fd_drop) UNUSED int guest = fd_take(&visit->guest);
    end(visit);
    (void)shutdown(client, SHUT_WR);
    linger_add(linger, client);
}

/* Nothing has been sent before, so the socket has room. */
static void end_with_reply(struct visit *visit, struct buffer *reply)
{
    (void)send(visit->client, reply->data, reply->size, MSG_NOSIGNAL);
    buffer_drop(reply);
    end_gracefully(visit);
}

static void on_refused(void *context, struct refusal refusal)
{
    struct buffer reply = {0};
    port_write_refusal(&reply, refusal);
    end_with_reply(context, &reply);
}

static void refuse(struct visit *visit, unsigned status, const char *code, char *owned_message)
{
    on_refused(visit, (struct refusal){status, code, owned_message});
    free(owned_message);
}

static void on_upgraded(void *context, struct span for_client, struct span for_guest)
{
    struct visit *visit = context;
    /* A WebSocket may be silent for ever, so only this finds a client that has vanished. */
    (void)setsockopt(visit->client, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    visit->relay = relay_start(visit->visits->api->loop,
                               (struct relay_end){fd_take(&visit->client), for_client},
                               (struct relay_end){fd_take(&visit->guest), for_guest}, end, visit);
    port_exchange_drop(&visit->exchange);
    if (!visit->dial)
        timer_arm(visit->timer, PORT_FAREWELL_S * 1e3);
}

static void on_connected(void *context, int socket)
{
    struct visit *visit = context;
    if (socket == -ECONNREFUSED) {
        refuse(visit, 502, "port_not_open",
               string_format("nothing listens on port %u in the sandbox; start a server there, on "
                             "127.0.0.1 or 0.0.0.0",
                             visit->port));
    } else if (socket == -EADDRINUSE) {
        refuse(visit, 502, "port_not_open",
               string_format("port %u is the host's: it is the sandbox's model service, or lent to "
                             "it by the setting network; serve on another",
                             visit->port));
    } else if (socket < 0) {
        refuse(visit, 502, "port_unreachable",
               string_format("cannot connect to port %u in the sandbox: %s", visit->port,
                             strerror(-socket)));
    } else {
        (void)evtimer_del(visit->timer);
        visit->guest = socket;
        struct port_exchange_events events = {.completed = end_gracefully,
                                              .refused = on_refused,
                                              .broken = end,
                                              .upgraded = on_upgraded,
                                              .context = visit};
        port_exchange_start(visit->exchange, visit->visits->api->loop, visit->client, socket,
                            events);
    }
}

/* An exchange goes on: it passes what the guest had sent, then finds the socket closed. */
static void on_unlisted(void *context)
{
    struct visit *visit = context;
    port_dial_drop(&visit->dial);
    if (visit->relay)
        timer_arm(visit->timer, PORT_FAREWELL_S * 1e3);
    else if (visit->guest < 0)
        refuse(visit, 404, "sandbox_not_found",
               string_format("the sandbox \"%s\" has ended", visit->id.text));
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct visit *visit = context;
    if (visit->relay)
        end(visit);
    else if (visit->dial)
        refuse(visit, 504, "timeout",
               string_format("port %u in the sandbox accepted no connection within %d s",
                             visit->port, PORT_CONNECT_TIMEOUT_S));
    else if (visit->received.size > 0)
        refuse(visit, 408, "timeout",
               string_format("send the request's headers within %d s", PORT_HEAD_TIMEOUT_S));
    else
        end_gracefully(visit);
}

static size_t count_visits_to(const struct visits *visits, const struct id *id)
{
    size_t count = 0;
    for (struct visit *visit = TAILQ_FIRST(&visits->all); visit; visit = TAILQ_NEXT(visit, entry))
        count += strcmp(visit->id.text, id->text) == 0;
    return count;
}

static void admit(struct visit *visit, const struct http_head *head, struct span rest)
{
    struct visits *visits = visit->visits;
    struct port_admission admission;
    if (!port_admit(visits->api, &visits->site, head, &admission)) {
        end_with_reply(visit, &admission.reply);
        return;
    }
    if (count_visits_to(visits, &admission.listing->id) >= PORT_MAX_VISITS_PER_SANDBOX) {
        refuse(visit, 503, "busy",
               string_format("the sandbox has %d connections from outside; close some",
                             PORT_MAX_VISITS_PER_SANDBOX));
        return;
    }
    if (visits->count - visits->strangers >= PORT_MAX_VISITS) {
        refuse(visit, 503, "busy",
               string_format("the server has %d connections to sandboxes' ports; try again shortly",
                             PORT_MAX_VISITS));
        return;
    }
    struct key *key = admission.listing->key;
    struct error err;
    if (key && key_check_quota(key, TALLY_OPEN_REQUESTS, 1, &err) < 0) {
        on_refused(visit, (struct refusal){429, "quota_exceeded", err.text});
        return;
    }
    if ((visit->key = key))
        key->used[TALLY_OPEN_REQUESTS]++;
    visit->id = admission.listing->id;
    visit->port = admission.port;
    visit->exchange = port_exchange_new(head, admission.body, admission.secrets, rest);
    stop_reading(visit);
    struct port_dial_events events = {
        .connected = on_connected, .unlisted = on_unlisted, .context = visit};
    visit->dial = listing_dial(admission.listing, visits->api->loop, visit->port, events);
    timer_arm(visit->timer, PORT_CONNECT_TIMEOUT_S * 1e3);
}

static void on_readable(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct visit *visit = context;
    char *fresh = buffer_reserve(&visit->received, READ_SIZE);
    ssize_t got = recv(fd, fresh, READ_SIZE, 0);
    if (got <= 0) {
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            end(visit);
        return;
    }
    buffer_commit(&visit->received, (size_t)got);
    struct span received = buffer_span(&visit->received);
    /* Or a head sent a byte at a time would be parsed anew for each. */
    if (received.size > (size_t)got && received.size < HTTP_HEAD_MAX_SIZE &&
        !memchr(fresh, '\n', (size_t)got))
        return;
    struct http_head head;
    struct error err;
    int size = http_head_parse_request(received, &head, &err);
    if (size > 0)
        admit(visit, &head, span_from(received, (size_t)size));
    else if (size < 0)
        refuse(visit, size == -EMSGSIZE ? 431 : 400, "bad_request",
               string_format("cannot read the request: %s", err.text));
}

static struct visit *oldest_stranger(const struct visits *visits)
{
    struct visit *visit = TAILQ_FIRST(&visits->all);
    while (visit && !visit->readable)
        visit = TAILQ_NEXT(visit, entry);
    return visit;
}

/* With no refusal, since a refused connection keeps its descriptor for a while. */
void visits_free_descriptors(struct visits *visits)
{
    for (int i = 0; i < EVICTIONS_WHEN_STARVED && visits->strangers > 0; i++)
        end(oldest_stranger(visits));
}

void visits_add(struct visits *visits, int client)
{
    struct event_base *loop = visits->api->loop;
    struct visit *visit = NEW(struct visit);
    *visit = (struct visit){.visits = visits,
                            .client = client,
                            .guest = -1,
                            .timer = evtimer_new(loop, on_timer, visit),
                            .readable =
                                event_new(loop, client, EV_READ | EV_PERSIST, on_readable, visit)};
    (void)event_add(visit->readable, NULL);
    timer_arm(visit->timer, PORT_HEAD_TIMEOUT_S * 1e3);
    TAILQ_INSERT_TAIL(&visits->all, visit, entry);
    visits->count++;
    if (++visits->strangers > visits->max_strangers)
        refuse(oldest_stranger(visits), 503, "busy",
               string_format("too many connections have yet to send a request; try again"));
}

void visits_end_all(struct visits *visits)
{
    for (struct visit *next, *visit = TAILQ_FIRST(&visits->all); visit; visit = next) {
        next = TAILQ_NEXT(visit, entry);
        end(visit);
    }
}
