#include "net/dial.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/own_address.h"
#include "net/special.h"

#define LOOKUP_PATIENCE_S 45
/* For an address that has another behind it, for the last, and for a proxy's reply. */
#define BRIEF_PATIENCE_S 2
#define PATIENCE_S 15

struct dial {
    struct dial_order order;
    struct event_base *loop;
    struct event *timer; /* starts the dial, and then bounds its lookups */
    struct event *ready; /* watches the socket */
    struct question question;
    bool by_proxy;
    struct host_addresses candidates; /* the destination's, or the proxy's */
    size_t tried;
    int socket;
    struct buffer reply;
    struct dial_outcome outcome;
};

void socket_limit_buffers(int socket, int size)
{
    if (size == 0)
        return;
    (void)setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    (void)setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
}

bool dial_is_permitted(const struct permit *permit, const struct destination *to,
                       struct ip_address address, struct objection *why)
{
    bool is_own = !special_range_of(ip_behind_nat64(address)) && ip_is_own(address);
    return permit_address(permit, to, address, is_own, why);
}

static void stop_watching(struct dial *dial)
{
    if (dial->ready)
        event_free(dial->ready);
    dial->ready = NULL;
}

static void watch(struct dial *dial, short what, event_callback_fn callback, int patience_s)
{
    stop_watching(dial);
    dial->ready = event_new(dial->loop, dial->socket, what, callback, dial);
    (void)event_add(dial->ready, &(struct timeval){.tv_sec = patience_s});
}

/* The dial may be gone after either. */
static void succeed(struct dial *dial)
{
    stop_watching(dial);
    dial->outcome.socket = fd_take(&dial->socket);
    dial->order.done(dial->order.context, &dial->outcome);
}

static void fail(struct dial *dial)
{
    dial->order.done(dial->order.context, &dial->outcome);
}

static void explain_proxy_reply(struct objection *why, int status)
{
    if (status < 0)
        (void)objection_raise(why, "the proxy did not answer in HTTP");
    else
        (void)objection_raise(why, "the proxy answered CONNECT with status %d", status);
    if (status == 407 || status == 401) /* tinyproxy gives the second for a wrong password */
        (void)objection_advise(why, "give a USER:PASSWORD that it accepts in the setting "
                                    "network.proxy");
    else
        (void)objection_advise(why, "have the proxy allow it, or add it to the setting "
                                    "network.no_proxy");
}

static void on_proxy_reply(evutil_socket_t fd, short what, void *context)
{
    struct dial *dial = context;
    ssize_t size = 0;
    if (what & EV_READ)
        size = recv(fd, buffer_reserve(&dial->reply, PROXY_MAX_REPLY), PROXY_MAX_REPLY, 0);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    buffer_commit(&dial->reply, size > 0 ? (size_t)size : 0);
    size_t head_size = 0;
    int status = size > 0 ? proxy_parse_reply(buffer_span(&dial->reply), &head_size) : -1;
    if (status == 0)
        return;
    if (status / 100 == 2) {
        dial->outcome.received = span_from(buffer_span(&dial->reply), head_size);
        succeed(dial);
        return;
    }
    if (size > 0)
        explain_proxy_reply(&dial->outcome.why, status);
    else
        (void)objection_raise(&dial->outcome.why, "the proxy %s",
                              what & EV_READ ? "hung up" : "did not answer in time");
    fail(dial);
}

/* The request is far smaller than an empty socket's buffer. */
static int ask_proxy(struct dial *dial)
{
    AUTO(buffer_drop) struct buffer request = {0};
    proxy_write_request(&request, &dial->order.upstream->proxy, &dial->order.to);
    ssize_t sent = send(dial->socket, request.data, request.size, MSG_NOSIGNAL);
    if (sent != (ssize_t)request.size)
        return sent < 0 ? errno : ENOBUFS;
    (void)buffer_reserve(&dial->reply, PROXY_MAX_REPLY);
    watch(dial, EV_READ | EV_PERSIST, on_proxy_reply, PATIENCE_S);
    return 0;
}

static void try_next(struct dial *dial, int failure);

static void on_connected(evutil_socket_t fd, short what, void *context)
{
    struct dial *dial = context;
    int failure = ETIMEDOUT;
    if (what & EV_WRITE)
        (void)getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    if (!failure && dial->by_proxy)
        failure = ask_proxy(dial);
    if (failure)
        try_next(dial, failure);
    else if (!dial->by_proxy)
        succeed(dial);
}

static int begin_connecting(struct dial *dial, struct ip_address address)
{
    struct sockaddr_storage place;
    uint16_t port = dial->by_proxy ? dial->order.upstream->proxy.at.port : dial->order.to.port;
    socklen_t size = ip_to_socket(address, port, &place);
    dial->socket = socket(place.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (dial->socket < 0)
        return errno;
    socket_limit_buffers(dial->socket, dial->order.buffer_size);
    (void)setsockopt(dial->socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    if (connect(dial->socket, (struct sockaddr *)&place, size) < 0 && errno != EINPROGRESS)
        return errno;
    watch(dial, EV_WRITE, on_connected,
          dial->tried < dial->candidates.count ? BRIEF_PATIENCE_S : PATIENCE_S);
    return 0;
}

/* Of several failures, a family that the host lacks says the least. */
static void note_failure(struct dial *dial, int failure)
{
    struct objection *why = &dial->outcome.why;
    if (dial->tried > 1 &&
        (failure == ENETUNREACH || failure == EADDRNOTAVAIL || failure == EAFNOSUPPORT))
        return;
    (void)objection_raise(why, "it is allowed, but connecting to %s failed: %s",
                          dial->by_proxy ? "the proxy" : "it", strerror(failure));
    if (dial->by_proxy)
        (void)objection_advise(why, "check the setting network.proxy");
}

static void try_next(struct dial *dial, int failure)
{
    do {
        stop_watching(dial);
        fd_drop(&dial->socket);
        if (failure)
            note_failure(dial, failure);
        if (dial->tried == dial->candidates.count) {
            fail(dial);
            return;
        }
        failure = begin_connecting(dial, dial->candidates.items[dial->tried++]);
    } while (failure);
}

static void on_lookup_late(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct dial *dial = context;
    question_cancel(&dial->question);
    (void)objection_raise(&dial->outcome.why, "the host's resolver did not answer in time");
    fail(dial);
}

static void resolve(struct dial *dial, const struct destination *place,
                    void (*answered)(void *context, const struct host_addresses *addresses))
{
    struct host_addresses found = {.items = {place->address}, .count = 1};
    dial->question = (struct question){.answered = answered, .context = dial};
    if (!place->name.text[0] ||
        host_pins_find(dial->order.upstream->pins, place->name.text, &found) ||
        resolver_ask(dial->order.resolver, &place->name, &dial->question, &found))
        answered(dial, &found);
    else
        timer_arm(dial->timer, LOOKUP_PATIENCE_S * 1e3);
}

static void on_proxy_found(void *context, const struct host_addresses *found)
{
    struct dial *dial = context;
    (void)evtimer_del(dial->timer);
    dial->candidates = *found;
    if (found->count == 0) {
        (void)objection_raise(&dial->outcome.why, "the host cannot resolve the proxy's name: %s",
                              gai_strerror(found->failure));
        (void)objection_advise(&dial->outcome.why, "check the setting network.proxy");
    }
    try_next(dial, 0);
}

static bool needs_proxy(const struct dial *dial, const struct host_addresses *found)
{
    const struct upstream_config *upstream = dial->order.upstream;
    const struct destination *to = &dial->order.to;
    bool is_loopback = found->count > 0;
    for (size_t i = 0; i < found->count; i++)
        is_loopback &= ip_is_loopback(found->items[i]);
    return !is_loopback && proxy_serves(&upstream->proxy, upstream->no_proxy, to) &&
           !host_pins_find(upstream->pins, to->name.text, &(struct host_addresses){0});
}

/* Keeps the addresses that may be dialled. The objection is to the first that may not. */
static void judge(struct dial *dial, const struct host_addresses *found)
{
    struct host_addresses *judged = &dial->outcome.judged;
    for (size_t i = 0; i < found->count; i++) {
        struct objection later;
        if (dial_is_permitted(dial->order.permit, &dial->order.to, found->items[i],
                              judged->count == i ? &dial->outcome.why : &later))
            judged->items[judged->count++] = found->items[i];
    }
}

static void on_found(void *context, const struct host_addresses *found)
{
    struct dial *dial = context;
    const struct proxy *proxy = &dial->order.upstream->proxy;
    struct host_addresses *judged = &dial->outcome.judged;
    (void)evtimer_del(dial->timer);
    judge(dial, found);
    dial->by_proxy = needs_proxy(dial, found);
    /* Behind a proxy the host often knows no outside names. Its own troubles are no such case. */
    bool is_proxys_to_find =
        dial->by_proxy && found->failure != EAI_SYSTEM && found->failure != EAI_MEMORY;
    if (found->count == 0 && !is_proxys_to_find) {
        (void)objection_raise(&dial->outcome.why,
                              "it is allowed, but the host cannot resolve it: %s",
                              gai_strerror(found->failure));
        fail(dial);
    } else if (!dial->by_proxy) {
        dial->candidates = *judged;
        try_next(dial, 0);
    } else if (judged->count < found->count) {
        fail(dial); /* the proxy might choose any of them */
    } else if (proxy->fault) {
        (void)objection_raise(&dial->outcome.why, "%s", proxy->fault);
        (void)objection_advise(&dial->outcome.why, "set network.proxy to an http:// URL or to off");
        fail(dial);
    } else {
        resolve(dial, &proxy->at, on_proxy_found);
    }
}

static void begin(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct dial *dial = context;
    const struct destination *to = &dial->order.to;
    (void)evtimer_assign(dial->timer, dial->loop, on_lookup_late, dial);
    if (to->name.text[0] && !permit_name(dial->order.permit, to, &dial->outcome.why)) {
        fail(dial);
    } else if (!to->name.text[0] && ip_equals(to->address, ip_from_v4(INADDR_LOOPBACK))) {
        /* A guest's localhost is 127.0.0.1, while the host's may be ::1. */
        on_found(dial, &(struct host_addresses){.items = {to->address, {{[15] = 1}}}, .count = 2});
    } else {
        resolve(dial, to, on_found);
    }
}

struct dial *dial_start(struct event_base *loop, const struct dial_order *order)
{
    struct dial *dial = NEW(struct dial);
    dial->order = *order;
    dial->loop = loop;
    dial->socket = dial->outcome.socket = -1;
    dial->timer = evtimer_new(loop, begin, dial);
    /* Not event_active, with which a guest that keeps dialling could hold the loop in one turn. */
    timer_arm(dial->timer, 0);
    return dial;
}

void dial_drop(struct dial **dial)
{
    struct dial *dropped = *dial;
    *dial = NULL;
    if (!dropped)
        return;
    question_cancel(&dropped->question);
    stop_watching(dropped);
    event_free(dropped->timer);
    fd_drop(&dropped->socket);
    buffer_drop(&dropped->reply);
    free(dropped);
}
