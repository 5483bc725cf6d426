/* One connection of a guest's: dialled on the host, joined in the sandbox, then relayed. */
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "net/gateway_parts.h"
#include "net/relay.h"

/* A far host needs large buffers to be fast. So many of a sandbox's connections get them. */
#define MAX_ROOMY 4

struct passage {
    struct gateway *gateway;
    LIST_ENTRY(passage) entry;
    struct destination to;
    struct syn syn;
    bool unanswered; /* the guest waits in connect() */
    bool on_line;    /* for a zero byte on `inside`, and not for an answer to its SYN */
    bool roomy;
    struct dial *dial;
    struct host_addresses judged;
    struct buffer received;
    struct socket_order *order;
    int inside;
    int outside;
    struct relay *relay; /* takes over both sockets */
};

static void end(void *context)
{
    struct passage *passage = context;
    struct gateway *gateway = passage->gateway;
    if (passage->unanswered && !passage->on_line)
        syn_refuse(gateway->watch, &passage->syn);
    if (passage->order)
        gateway->source.cancel(gateway->source.sandbox, &passage->order);
    dial_drop(&passage->dial);
    relay_drop(&passage->relay);
    socket_reset(&passage->inside);
    socket_reset(&passage->outside);
    buffer_drop(&passage->received);
    LIST_REMOVE(passage, entry);
    free(passage);
    gateway->egress->passage_count--;
    if (--gateway->passage_count == 0 && gateway->dropped)
        timer_arm(gateway->timer, 0);
}

static void start_relay(struct passage *passage)
{
    struct relay_end inside = {fd_take(&passage->inside), buffer_span(&passage->received)};
    struct relay_end outside = {.socket = fd_take(&passage->outside)};
    passage->relay = relay_start(passage->gateway->egress->loop, inside, outside, end, passage);
    buffer_drop(&passage->received);
}

/* If the guest has given up, its kernel resets this socket, and the relay ends at once. */
static int join_guest(const struct passage *passage)
{
    struct sockaddr_storage guest;
    socklen_t size = ip_to_socket(ip_from_v4(passage->syn.from), passage->syn.from_port, &guest);
    socket_limit_buffers(passage->inside, PASSAGE_BUFFER_SIZE);
    bool begun =
        connect(passage->inside, (struct sockaddr *)&guest, size) == 0 || errno == EINPROGRESS;
    return begun ? 0 : errno;
}

static void on_inside_opened(void *context, int socket)
{
    struct passage *passage = context;
    passage->order = NULL;
    passage->inside = socket < 0 ? -1 : socket;
    int failure = socket < 0 ? -socket : join_guest(passage);
    if (!failure) {
        passage->unanswered = false;
        start_relay(passage);
        return;
    }
    struct objection why;
    if (failure == EADDRINUSE) {
        (void)objection_raise(&why, "the program itself holds that port on every address");
        (void)objection_advise(&why, "have it listen on 127.0.0.1 rather than 0.0.0.0");
    } else {
        (void)objection_raise(&why, "the connection could not be passed into the sandbox: %s",
                              strerror(failure));
    }
    if (failure != ECONNREFUSED)
        gateway_refuse(passage->gateway, &passage->to, &why);
    end(passage);
}

static void on_dialled(void *context, const struct dial_outcome *outcome)
{
    struct passage *passage = context;
    struct gateway *gateway = passage->gateway;
    if (outcome->socket < 0) {
        gateway_refuse(gateway, &passage->to, &outcome->why);
        end(passage);
        return;
    }
    passage->outside = outcome->socket;
    passage->judged = outcome->judged;
    if (passage->on_line) {
        buffer_add(&passage->received, "", 1);
        passage->unanswered = false;
    }
    if (outcome->received.size > 0)
        buffer_add_span(&passage->received, outcome->received);
    dial_drop(&passage->dial);
    if (!passage->unanswered) {
        start_relay(passage);
        return;
    }
    struct socket_spec spec = {.kind = SOCKET_STREAM,
                               .address = {.sin_family = AF_INET,
                                           .sin_port = htons(passage->syn.to_port),
                                           .sin_addr.s_addr = htonl(passage->syn.to)}};
    passage->order = gateway->source.open(gateway->source.sandbox, spec, on_inside_opened, passage);
}

static bool has_roomy_to_spare(const struct gateway *gateway)
{
    unsigned roomy = 0;
    for (const struct passage *passage = LIST_FIRST(&gateway->passages); passage;
         passage = LIST_NEXT(passage, entry))
        roomy += passage->roomy;
    return roomy < MAX_ROOMY;
}

/* NULL if it is refused on sight, which then holds no place among the connections. */
static struct passage *admit(struct gateway *gateway, const struct destination *to)
{
    struct objection why;
    bool permitted = to->name.text[0]
                         ? permit_name(&gateway->permit, to, &why)
                         : permit_address(&gateway->permit, to, to->address, false, &why);
    if (!permitted || !egress_has_room(gateway, &why)) {
        gateway_refuse(gateway, to, &why);
        return NULL;
    }
    struct passage *passage = NEW(struct passage);
    *passage = (struct passage){.gateway = gateway,
                                .to = *to,
                                .roomy = has_roomy_to_spare(gateway),
                                .inside = -1,
                                .outside = -1};
    LIST_INSERT_HEAD(&gateway->passages, passage, entry);
    gateway->passage_count++;
    gateway->egress->passage_count++;
    struct dial_order order = {.upstream = &gateway->egress->upstream,
                               .permit = &gateway->permit,
                               .resolver = &gateway->resolver,
                               .to = *to,
                               .buffer_size = passage->roomy ? 0 : PASSAGE_BUFFER_SIZE,
                               .done = on_dialled,
                               .context = passage};
    passage->dial = dial_start(gateway->egress->loop, &order);
    return passage;
}

/* A SYN that is sent again, or by a new socket on the same port, joins the attempt under way. */
static bool is_known(struct gateway *gateway, const struct syn *syn)
{
    for (struct passage *passage = LIST_FIRST(&gateway->passages); passage;
         passage = LIST_NEXT(passage, entry)) {
        if (syn_has_same_ends(&passage->syn, syn) &&
            (passage->unanswered || passage->syn.sequence == syn->sequence)) {
            passage->syn = *syn;
            return true;
        }
    }
    return false;
}

/* As `admit`, for an address that may stand for a name. */
static struct passage *admit_address(struct gateway *gateway, uint32_t address, uint16_t port)
{
    struct destination to;
    if (stub_destination(&gateway->stub, address, port, &to))
        return port != 0 ? admit(gateway, &to) : NULL;
    struct objection why;
    (void)objection_raise(&why, "in a sandbox, 198.18.0.0/15 stands for the names looked up "
                                "last, and this address stands for none");
    (void)objection_advise(&why, "connect by name");
    gateway_refuse(gateway, &to, &why);
    return NULL;
}

void passage_begin(struct gateway *gateway, const struct syn *syn)
{
    if (is_known(gateway, syn))
        return;
    struct passage *passage = admit_address(gateway, syn->to, syn->to_port);
    if (!passage) {
        syn_refuse(gateway->watch, syn);
        return;
    }
    passage->syn = *syn;
    passage->unanswered = true;
}

bool passage_offer(struct gateway *gateway, int socket, uint32_t address, uint16_t port)
{
    struct passage *passage = admit_address(gateway, address, port);
    if (!passage) {
        fd_drop(&socket);
        return false;
    }
    passage->inside = socket;
    passage->unanswered = passage->on_line = true;
    return true;
}

void passage_adopt(struct gateway *gateway, int socket, const struct destination *to)
{
    struct passage *passage = admit(gateway, to);
    if (passage)
        passage->inside = socket;
    else
        socket_reset(&socket);
}

static bool is_still_permitted(const struct passage *passage)
{
    const struct permit *permit = &passage->gateway->permit;
    struct objection why;
    for (size_t i = 0; i < passage->judged.count; i++)
        if (!dial_is_permitted(permit, &passage->to, passage->judged.items[i], &why))
            return false;
    return passage->relay && (passage->judged.count > 0 || permit_name(permit, &passage->to, &why));
}

void passages_reset(struct gateway *gateway, enum passage_choice choice)
{
    for (struct passage *next, *passage = LIST_FIRST(&gateway->passages); passage; passage = next) {
        next = LIST_NEXT(passage, entry);
        if (choice == PASSAGES_ALL || passage->unanswered ||
            (choice == PASSAGES_UNPERMITTED && !is_still_permitted(passage)))
            end(passage);
    }
}
