#include "net/relay.h"

#include <event2/event.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/memory.h"

/* Then other sockets get their turn. */
#define CHUNKS_PER_TURN 4

struct flow {
    struct relay *relay;
    int from;
    int to;
    struct event *readable;
    struct event *writable;
    struct buffer held; /* read, and not yet written */
    bool ended;
};

struct relay {
    struct flow flows[2];
    relay_ended *ended;
    void *context;
};

void socket_reset(int *socket)
{
    if (*socket >= 0)
        (void)setsockopt(*socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                         sizeof(struct linger));
    fd_drop(socket);
}

/* How many bytes went, or -1 if none ever will. */
static ssize_t offer(int socket, const char *bytes, size_t size)
{
    ssize_t sent = send(socket, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
    return sent < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : sent;
}

/* Moves what can be moved now. False if either socket has failed. */
static bool pump(struct flow *flow)
{
    if (flow->held.size > 0) {
        ssize_t sent = offer(flow->to, flow->held.data, flow->held.size);
        if (sent < 0)
            return false;
        buffer_consume(&flow->held, (size_t)sent);
        if (flow->held.size == 0)
            buffer_drop(&flow->held);
    }
    char chunk[RELAY_CHUNK];
    for (int turn = 0; turn < CHUNKS_PER_TURN && flow->held.size == 0 && !flow->ended; turn++) {
        ssize_t size = recv(flow->from, chunk, sizeof chunk, MSG_DONTWAIT);
        if (size < 0)
            return errno == EAGAIN || errno == EINTR;
        if (size == 0) {
            flow->ended = true;
            return shutdown(flow->to, SHUT_WR) == 0;
        }
        ssize_t sent = offer(flow->to, chunk, (size_t)size);
        if (sent < 0)
            return false;
        if (sent < size)
            buffer_add(&flow->held, chunk + sent, (size_t)(size - sent));
    }
    return true;
}

static void watch(struct flow *flow)
{
    bool blocked = flow->held.size > 0;
    (void)(blocked ? event_add(flow->writable, NULL) : event_del(flow->writable));
    (void)(blocked || flow->ended ? event_del(flow->readable) : event_add(flow->readable, NULL));
}

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct flow *flow = context;
    struct relay *relay = flow->relay;
    struct flow *back = &relay->flows[flow == &relay->flows[0]];
    bool sound = pump(flow);
    if (sound && !(flow->ended && back->ended)) {
        watch(flow);
        return;
    }
    if (!sound) {
        /* A peer that resets often says why first. */
        (void)pump(back);
        flow->ended = false;
    }
    for (size_t i = 0; i < COUNT(relay->flows); i++) {
        (void)event_del(relay->flows[i].readable);
        (void)event_del(relay->flows[i].writable);
    }
    relay->ended(relay->context);
}

static void start_flow(struct event_base *loop, struct flow *flow, int from, struct relay_end to)
{
    flow->from = from;
    flow->to = to.socket;
    flow->readable = event_new(loop, from, EV_READ | EV_PERSIST, on_ready, flow);
    flow->writable = event_new(loop, to.socket, EV_WRITE | EV_PERSIST, on_ready, flow);
    if (to.send_first.size > 0)
        buffer_add_span(&flow->held, to.send_first);
    /* The sender has already chosen where its writes end. */
    (void)setsockopt(to.socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    watch(flow);
}

struct relay *relay_start(struct event_base *loop, struct relay_end one, struct relay_end other,
                          relay_ended *ended, void *context)
{
    struct relay *relay = NEW(struct relay);
    relay->ended = ended;
    relay->context = context;
    relay->flows[0].relay = relay->flows[1].relay = relay;
    start_flow(loop, &relay->flows[0], one.socket, other);
    start_flow(loop, &relay->flows[1], other.socket, one);
    return relay;
}

void relay_drop(struct relay **relay)
{
    struct relay *dropped = *relay;
    *relay = NULL;
    if (!dropped)
        return;
    for (size_t i = 0; i < COUNT(dropped->flows); i++) {
        event_free(dropped->flows[i].readable);
        event_free(dropped->flows[i].writable);
        buffer_drop(&dropped->flows[i].held);
    }
    bool clean = dropped->flows[0].ended && dropped->flows[1].ended;
    for (size_t i = 0; i < COUNT(dropped->flows); i++)
        (clean ? fd_drop : socket_reset)(&dropped->flows[i].from);
    free(dropped);
}
