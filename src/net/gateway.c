/* A gateway's life, and the sockets on which it waits for its guest. */
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/datagram.h"
#include "net/gateway_parts.h"

#define DNS_PORT 53
#define BACKLOG 256
#define WATCH_BUFFER_SIZE (512 * 1024)
/* Then other sockets get their turn. */
#define MAX_PER_TURN 32
#define ACCEPT_AGAIN_MS 100
#define DRAIN_MS 2000

static void on_syn(evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct post *post = context;
    for (int turn = 0; turn < MAX_PER_TURN; turn++) {
        char packet[SYN_MAX_HEADERS];
        struct syn syn;
        ssize_t size = recv(fd, packet, sizeof packet, MSG_DONTWAIT);
        if (size < 0)
            return;
        if (syn_parse((struct span){packet, (size_t)size}, &syn))
            passage_begin(post->gateway, &syn);
    }
}

static void on_query(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct gateway *gateway = ((const struct post *)context)->gateway;
    for (int turn = 0; turn < MAX_PER_TURN; turn++) {
        char message[DNS_MAX_MESSAGE];
        struct datagram_ends ends;
        struct stub_answer answer;
        ssize_t size = datagram_receive(fd, &ends, message, sizeof message);
        if (size < 0)
            return;
        stub_answer(&gateway->stub, &gateway->permit, (struct span){message, (size_t)size},
                    &answer);
        if (answer.refused)
            gateway_refuse(gateway, &answer.to, &answer.why);
        if (answer.size > 0)
            datagram_send(fd, &ends, answer.reply, answer.size);
    }
}

static struct destination destination_of(const struct post *post)
{
    return (struct destination){.address = ip_from_v4(ntohl(post->spec.address.sin_addr.s_addr)),
                                .port = ntohs(post->spec.address.sin_port)};
}

/* False if the server is out of descriptors or memory. */
static bool accept_callers(const struct post *post, int most)
{
    struct destination to = destination_of(post);
    for (int turn = 0; turn < most; turn++) {
        int socket = accept4(post->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (socket < 0)
            return errno == EAGAIN || errno == ECONNABORTED || errno == EINTR;
        passage_adopt(post->gateway, socket, &to);
    }
    return true;
}

/* A listener that cannot accept stays readable, so it is left alone for a while. */
static void on_caller(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct post *post = context;
    bool resting = !accept_callers(post, MAX_PER_TURN);
    (void)event_assign(post->event, post->gateway->egress->loop, resting ? -1 : post->socket,
                       resting ? 0 : EV_READ, on_caller, post);
    (void)event_add(post->event,
                    resting ? &(struct timeval){.tv_usec = ACCEPT_AGAIN_MS * 1000} : NULL);
}

static int man_post(struct post *post)
{
    struct event_base *loop = post->gateway->egress->loop;
    int socket = post->socket;
    int result = 0;
    if (post->spec.kind == SOCKET_WATCH) {
        post->gateway->watch = socket;
        socket_limit_buffers(socket, WATCH_BUFFER_SIZE);
        post->event = event_new(loop, socket, EV_READ | EV_PERSIST, on_syn, post);
        result = syn_attach_filter(socket);
    } else if (post->spec.kind == SOCKET_DATAGRAM) {
        post->event = event_new(loop, socket, EV_READ | EV_PERSIST, on_query, post);
        result = setsockopt(socket, IPPROTO_IP, IP_PKTINFO, &(int){1}, sizeof(int));
    } else {
        socket_limit_buffers(socket, PASSAGE_BUFFER_SIZE);
        post->event = event_new(loop, socket, EV_READ, on_caller, post);
        result = listen(socket, BACKLOG);
    }
    return result < 0 ? -errno : event_add(post->event, NULL);
}

static void report_if_ready(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct gateway *gateway = context;
    for (const struct post *post = LIST_FIRST(&gateway->posts); post; post = LIST_NEXT(post, entry))
        if (post->order)
            return;
    (void)evtimer_del(gateway->timer);
    struct error failure = gateway->failure;
    gateway->failure.code = 0;
    gateway->ready(gateway->context, failure.code ? &failure : NULL);
}

static void close_post(struct post *post)
{
    struct gateway *gateway = post->gateway;
    if (post->order)
        gateway->source.cancel(gateway->source.sandbox, &post->order);
    if (post->event)
        event_free(post->event);
    fd_drop(&post->socket);
    LIST_REMOVE(post, entry);
    free(post);
}

static void on_post_opened(void *context, int socket)
{
    struct post *post = context;
    struct gateway *gateway = post->gateway;
    post->order = NULL;
    post->socket = socket < 0 ? -1 : socket;
    int result = socket < 0 ? socket : man_post(post);
    if (result < 0 && !gateway->failure.code) {
        if (post->spec.kind == SOCKET_WATCH)
            (void)error_set(&gateway->failure, -result, "watch the sandbox's connections: %s",
                            strerror(-result));
        else
            (void)error_set(&gateway->failure, -result, "listen on the sandbox's port %u: %s",
                            destination_of(post).port, strerror(-result));
    }
    if (result < 0 && post->spec.kind == SOCKET_STREAM)
        close_post(post);
    report_if_ready(-1, 0, gateway);
}

static void open_post(struct gateway *gateway, enum socket_kind kind, uint32_t address,
                      uint16_t port)
{
    struct socket_spec spec = {.kind = kind,
                               .address = {.sin_family = AF_INET,
                                           .sin_port = htons(port),
                                           .sin_addr.s_addr = htonl(address)}};
    for (struct post *post = LIST_FIRST(&gateway->posts); post; post = LIST_NEXT(post, entry))
        if (post->spec.kind == kind && post->spec.address.sin_port == spec.address.sin_port &&
            post->spec.address.sin_addr.s_addr == spec.address.sin_addr.s_addr)
            return;
    struct post *post = NEW(struct post);
    *post = (struct post){.gateway = gateway, .spec = spec, .socket = -1};
    LIST_INSERT_HEAD(&gateway->posts, post, entry);
    post->order = gateway->source.open(gateway->source.sandbox, spec, on_post_opened, post);
}

static bool permits_literal(const struct gateway *gateway, struct destination to)
{
    return permit_address(&gateway->permit, &to, to.address, false, &(struct objection){0});
}

/* Puts the host's loopback ports that the policy names on the sandbox's own loopback. */
static void open_loopback_posts(struct gateway *gateway, const struct network_policy *policy)
{
    for (size_t i = 0; i < policy->count; i++) {
        const struct network_rule *rule = &policy->rules[i];
        for (unsigned offset = 0; offset < rule_loopback_ports(rule); offset++) {
            struct destination to = {.address = rule->range.first,
                                     .port = (uint16_t)(rule->first_port + offset)};
            if (permits_literal(gateway, to))
                open_post(gateway, SOCKET_STREAM, ip_v4(to.address), to.port);
        }
    }
}

static bool names_loopback_port(const struct network_policy *policy, uint32_t address,
                                uint16_t port)
{
    for (size_t i = 0; i < policy->count; i++) {
        const struct network_rule *rule = &policy->rules[i];
        if ((unsigned)(port - rule->first_port) < rule_loopback_ports(rule) &&
            ip_v4(rule->range.first) == address)
            return true;
    }
    return false;
}

bool gateway_lends(const struct gateway *gateway, uint32_t address, uint16_t port)
{
    return (names_loopback_port(&gateway->permit.allowed, address, port) ||
            names_loopback_port(&gateway->permit.narrowed, address, port)) &&
           permits_literal(gateway,
                           (struct destination){.address = ip_from_v4(address), .port = port});
}

static void apply_permit(struct gateway *gateway)
{
    passages_reset(gateway, PASSAGES_UNPERMITTED);
    if (gateway->line)
        return;
    open_loopback_posts(gateway, &gateway->permit.allowed);
    open_loopback_posts(gateway, &gateway->permit.narrowed);
    for (struct post *next, *post = LIST_FIRST(&gateway->posts); post; post = next) {
        next = LIST_NEXT(post, entry);
        if (post->spec.kind == SOCKET_STREAM && !permits_literal(gateway, destination_of(post)))
            close_post(post);
    }
}

bool gateway_holds_port(const struct gateway *gateway, uint16_t port)
{
    for (const struct post *post = gateway ? LIST_FIRST(&gateway->posts) : NULL; post;
         post = LIST_NEXT(post, entry))
        if (post->spec.kind == SOCKET_STREAM && post->spec.address.sin_port == htons(port) &&
            post->spec.address.sin_addr.s_addr == htonl(INADDR_LOOPBACK))
            return true;
    return false;
}

struct gateway *gateway_open(struct egress *egress, struct socket_source source,
                             const struct network_policy *allowed,
                             const struct network_policy *narrowed, gateway_ready *ready,
                             void *context)
{
    struct gateway *gateway = NEW(struct gateway);
    *gateway = (struct gateway){.egress = egress,
                                .source = source,
                                .permit = permit_of(allowed, narrowed),
                                .resolver.pool = &egress->lookups,
                                .watch = -1,
                                .ready = ready,
                                .context = context,
                                .timer = evtimer_new(egress->loop, report_if_ready, gateway)};
    if (!source.open) {
        line_open(gateway, source.line);
        timer_arm(gateway->timer, 0);
        return gateway;
    }
    open_post(gateway, SOCKET_WATCH, INADDR_ANY, 0);
    open_post(gateway, SOCKET_DATAGRAM, INADDR_ANY, DNS_PORT);
    apply_permit(gateway);
    return gateway;
}

void gateway_set_policy(struct gateway *gateway, const struct network_policy *allowed,
                        const struct network_policy *narrowed)
{
    permit_drop(&gateway->permit);
    gateway->permit = permit_of(allowed, narrowed);
    apply_permit(gateway);
    timer_arm(gateway->timer, 0);
}

struct refused_hosts gateway_take_refused(struct gateway *gateway)
{
    struct refused_hosts taken = gateway->refused;
    gateway->refused = (struct refused_hosts){0};
    return taken;
}

void gateway_free(struct gateway *gateway)
{
    passages_reset(gateway, PASSAGES_ALL);
    LIST_REMOVE(gateway, entry);
    event_free(gateway->timer);
    resolver_drop(&gateway->resolver);
    refused_hosts_drop(&gateway->refused);
    stub_drop(&gateway->stub);
    permit_drop(&gateway->permit);
    free(gateway);
}

static void on_drained(UNUSED evutil_socket_t fd, UNUSED short what, void *gateway)
{
    gateway_free(gateway);
}

void gateway_drop(struct gateway **gateway)
{
    struct gateway *dropped = *gateway;
    *gateway = NULL;
    if (!dropped)
        return;
    passages_reset(dropped, PASSAGES_UNANSWERED);
    if (dropped->line)
        event_free(dropped->line);
    for (struct post *next, *post = LIST_FIRST(&dropped->posts); post; post = next) {
        next = LIST_NEXT(post, entry);
        if (post->spec.kind == SOCKET_STREAM && post->event)
            (void)accept_callers(post, BACKLOG);
        close_post(post);
    }
    dropped->watch = -1;
    dropped->dropped = true;
    LIST_INSERT_HEAD(&dropped->egress->draining, dropped, entry);
    if (dropped->passage_count == 0) {
        gateway_free(dropped);
        return;
    }
    (void)evtimer_del(dropped->timer);
    (void)evtimer_assign(dropped->timer, dropped->egress->loop, on_drained, dropped);
    timer_arm(dropped->timer, DRAIN_MS);
}
