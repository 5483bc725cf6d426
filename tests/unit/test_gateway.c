/* A gateway whose "sandbox" is this process: its listener lands on a free loopback port. */
#include "unit.h"

#include <event2/event.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "net/gateway.h"
#include "net/relay.h"

#define PATIENCE_MS 30e3

struct rig {
    struct event_base *loop;
    struct egress *egress;
    struct gateway *gateway;
    int server;       /* the host's */
    uint16_t doorway; /* the port that stands for it */
    unsigned ready;
};

struct socket_order {
    struct event *event;
    int socket;
    socket_opened *opened;
    void *context;
};

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static int bound_socket(int type)
{
    struct sockaddr_in address = loopback(0);
    int made = socket(AF_INET, type | SOCK_NONBLOCK, 0);
    assert_int_equal(bind(made, (struct sockaddr *)&address, sizeof address), 0);
    return made;
}

static uint16_t port_of(int socket)
{
    struct sockaddr_in address = {0};
    (void)getsockname(socket, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return ntohs(address.sin_port);
}

static void cancel_order(UNUSED void *sandbox, struct socket_order **order)
{
    event_free((*order)->event);
    fd_drop(&(*order)->socket);
    free(*order);
    *order = NULL;
}

static void fill_order(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct socket_order *order = context;
    order->opened(order->context, fd_take(&order->socket));
    cancel_order(NULL, &order);
}

static struct socket_order *place_order(void *sandbox, struct socket_spec spec,
                                        socket_opened *opened, void *context)
{
    struct rig *rig = sandbox;
    struct socket_order *order = NEW(struct socket_order);
    *order = (struct socket_order){
        evtimer_new(rig->loop, fill_order, order),
        bound_socket(spec.kind == SOCKET_STREAM ? SOCK_STREAM : SOCK_DGRAM), opened, context};
    if (spec.kind == SOCKET_STREAM)
        rig->doorway = port_of(order->socket);
    event_active(order->event, 0, 0);
    return order;
}

static void on_ready(void *context, const struct error *failure)
{
    assert_null(failure);
    ((struct rig *)context)->ready++;
}

#define SPIN_UNTIL(rig, condition)                                                                 \
    for (double began_ms = clock_ms(); !(condition);) {                                            \
        assert_true(clock_ms() - began_ms < PATIENCE_MS);                                          \
        (void)event_base_loop((rig)->loop, EVLOOP_NONBLOCK);                                       \
    }

static void set_policy(struct rig *rig, bool with_server, const char *others)
{
    AUTO(policy_drop) struct network_policy policy = {0};
    AUTO(string_drop) char *server = string_format("localhost:%u", port_of(rig->server));
    struct error err;
    assert_int_equal(policy_add_list(&policy, span_of(with_server ? server : ""), &err), 0);
    assert_int_equal(policy_add_list(&policy, span_of(others), &err), 0);
    rig->ready = 0;
    if (rig->gateway)
        gateway_set_policy(rig->gateway, &policy, NULL);
    else
        rig->gateway = gateway_open(
            rig->egress,
            (struct socket_source){.open = place_order, .cancel = cancel_order, .sandbox = rig},
            &policy, NULL, on_ready, rig);
    SPIN_UNTIL(rig, rig->ready > 0);
    (void)event_base_loop(rig->loop, EVLOOP_NONBLOCK);
    assert_int_equal(rig->ready, 1);
}

static int set_up(void **state)
{
    struct rig *rig = *state = NEW(struct rig);
    rig->loop = event_base_new();
    rig->egress = egress_new(rig->loop, &(struct upstream_config){.quiet = true});
    rig->server = bound_socket(SOCK_STREAM);
    set_policy(rig, true, "");
    return listen(rig->server, 8);
}

static int tear_down(void **state)
{
    struct rig *rig = *state;
    gateway_drop(&rig->gateway);
    egress_drop(&rig->egress);
    event_base_free(rig->loop);
    fd_drop(&rig->server);
    free(rig);
    return 0;
}

static int call(const struct rig *rig)
{
    struct sockaddr_in address = loopback(rig->doorway);
    int guest = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(connect(guest, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(fd_set_nonblocking(guest), 0);
    return guest;
}

static int answer(const struct rig *rig)
{
    int host = -1;
    SPIN_UNTIL(rig, (host = accept4(rig->server, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    return host;
}

/* The next byte, 0 at the end of the stream, or a negative errno. */
static int hear(const struct rig *rig, int socket)
{
    unsigned char byte = 0;
    ssize_t got = -1;
    SPIN_UNTIL(rig, (got = recv(socket, &byte, 1, 0)) >= 0 || errno != EAGAIN);
    return got < 0 ? -errno : byte;
}

static void a_half_close_and_a_reset_are_passed_on(void **state)
{
    struct rig *rig = *state;
    AUTO(fd_drop) int guest = call(rig);
    AUTO(fd_drop) int host = answer(rig);
    assert_int_equal(shutdown(guest, SHUT_WR), 0);
    assert_int_equal(hear(rig, host), 0);
    assert_int_equal(send(host, "a", 1, 0), 1);
    socket_reset(&host);
    assert_int_equal(hear(rig, guest), 'a');
    assert_int_equal(hear(rig, guest), -ECONNRESET);
}

static void a_reader_that_stalls_stops_the_writer_and_loses_nothing(void **state)
{
    struct rig *rig = *state;
    AUTO(fd_drop) int guest = call(rig);
    AUTO(fd_drop) int host = answer(rig);
    unsigned char bytes[251 * 64];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(i % 251);
    size_t sent = 0;
    for (int idle = 0; idle < 100; (void)event_base_loop(rig->loop, EVLOOP_NONBLOCK)) {
        ssize_t size = send(host, bytes + sent % 251, sizeof bytes - 251, 0);
        idle = size > 0 ? 0 : idle + 1;
        sent += size > 0 ? (size_t)size : 0;
        assert_true(sent < 256 * MIB);
    }
    fd_drop(&host);
    for (size_t received = 0; received < sent;) {
        unsigned char got[sizeof bytes - 251];
        ssize_t size = 0;
        SPIN_UNTIL(rig, (size = recv(guest, got, sizeof got, 0)) > 0);
        assert_memory_equal(got, bytes + received % 251, size);
        received += (size_t)size;
    }
    assert_int_equal(hear(rig, guest), 0);
}

static void a_new_policy_ends_only_what_it_refuses(void **state)
{
    struct rig *rig = *state;
    AUTO(fd_drop) int guest = call(rig);
    AUTO(fd_drop) int host = answer(rig);
    assert_int_equal(send(guest, "a", 1, 0), 1);
    assert_int_equal(hear(rig, host), 'a');
    set_policy(rig, true, "a.example");
    assert_int_equal(send(guest, "b", 1, 0), 1);
    assert_int_equal(hear(rig, host), 'b');

    set_policy(rig, false, "public");
    assert_int_equal(hear(rig, guest), -ECONNRESET);
    assert_int_equal(hear(rig, host), -ECONNRESET);
    AUTO(fd_drop) int late = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in address = loopback(rig->doorway);
    assert_int_equal(connect(late, (struct sockaddr *)&address, sizeof address), -1);

    set_policy(rig, true, "");
    AUTO(fd_drop) int again = call(rig);
    AUTO(fd_drop) int answered = answer(rig);
    assert_int_equal(send(again, "c", 1, 0), 1);
    assert_int_equal(hear(rig, answered), 'c');
}

static void refusals_are_listed_once_until_they_are_taken(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(shutdown(rig->server, SHUT_RD), 0);
    for (int round = 0; round < 2; round++) {
        for (int attempt = 0; attempt < 3; attempt++) {
            AUTO(fd_drop) int guest = call(rig);
            assert_int_equal(hear(rig, guest), -ECONNRESET);
        }
        AUTO(refused_hosts_drop) struct refused_hosts refused = gateway_take_refused(rig->gateway);
        assert_int_equal(refused.count, 1);
        assert_mentions(refused.items[0].reason, "Connection refused");
        assert_int_equal(gateway_take_refused(rig->gateway).count, 0);
    }
}

static void what_a_guest_sent_last_outlives_its_gateway(void **state)
{
    struct rig *rig = *state;
    AUTO(fd_drop) int guest = call(rig);
    assert_int_equal(send(guest, "a", 1, 0), 1);
    fd_drop(&guest);
    gateway_drop(&rig->gateway);
    AUTO(fd_drop) int host = answer(rig);
    assert_int_equal(hear(rig, host), 'a');
    assert_int_equal(hear(rig, host), 0);
    fd_drop(&host);
    SPIN_UNTIL(rig, !egress_is_draining(rig->egress));
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

RUN_TESTS(RIGGED(a_half_close_and_a_reset_are_passed_on),
          RIGGED(a_reader_that_stalls_stops_the_writer_and_loses_nothing),
          RIGGED(a_new_policy_ends_only_what_it_refuses),
          RIGGED(refusals_are_listed_once_until_they_are_taken),
          RIGGED(what_a_guest_sent_last_outlives_its_gateway))
