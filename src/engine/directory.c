#include "engine/directory.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/random.h"
#include "net/gateway.h"

#define TOKEN_DIGITS 40

struct port_token {
    uint16_t port;
    char *text;
};

struct port_dial {
    LIST_ENTRY(port_dial) entry;
    struct listing *listing; /* NULL once it is removed */
    struct event_base *loop;
    struct socket_order *order;
    struct event *settled;
    int socket;
    uint16_t port;
    struct port_dial_events events;
};

void directory_add(struct directory *directory, struct key *key, struct listing *listing,
                   struct guest *guest, struct gateway *const *gateway)
{
    *listing = (struct listing){
        .id = id_generate(&directory->node_prefix), .key = key, .guest = guest, .gateway = gateway};
    LIST_INSERT_HEAD(&directory->listings, listing, entry);
}

struct listing *directory_find_of_any_key(const struct directory *directory, struct span id)
{
    struct listing *listing = LIST_FIRST(&directory->listings);
    while (listing && !span_equals(id, (struct span){listing->id.text, ID_SIZE}))
        listing = LIST_NEXT(listing, entry);
    return listing;
}

struct listing *directory_find(const struct directory *directory, const struct key *key,
                               struct span id)
{
    struct listing *listing = directory_find_of_any_key(directory, id);
    return listing && listing->key == key ? listing : NULL;
}

static void detach(struct port_dial *dial)
{
    if (!dial->listing)
        return;
    guest_cancel_socket(dial->listing->guest, &dial->order);
    dial->listing->dialled_ms = clock_ms();
    LIST_REMOVE(dial, entry);
    dial->listing = NULL;
}

void listing_remove(struct listing *listing)
{
    if (!listing->guest)
        return;
    while (!LIST_EMPTY(&listing->dials)) {
        struct port_dial *dial = LIST_FIRST(&listing->dials);
        detach(dial);
        (void)event_del(dial->settled);
        event_active(dial->settled, EV_WRITE, 0);
    }
    for (size_t i = 0; i < listing->token_count; i++)
        free(listing->tokens[i].text);
    free(listing->tokens);
    LIST_REMOVE(listing, entry);
    *listing = (struct listing){.id = listing->id};
}

const char *listing_token(const struct listing *listing, uint16_t port)
{
    for (size_t i = 0; i < listing->token_count; i++)
        if (listing->tokens[i].port == port)
            return listing->tokens[i].text;
    return NULL;
}

const char *listing_issue_token(struct listing *listing, uint16_t port)
{
    const char *issued = listing_token(listing, port);
    if (issued)
        return issued;
    struct buffer text = {0};
    random_add_hex(&text, TOKEN_DIGITS);
    APPEND(listing->tokens, listing->token_count) = (struct port_token){port, text.data};
    return text.data;
}

static void answer(struct port_dial *dial, int outcome)
{
    dial->events.connected(dial->events.context, outcome);
}

static int failure_of(const struct port_dial *dial)
{
    int failure = 0;
    struct sockaddr_in own = {0};
    if (getsockopt(dial->socket, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure}) <
            0 ||
        getsockname(dial->socket, (struct sockaddr *)&own, &(socklen_t){sizeof own}) < 0)
        return errno;
    /* A socket that happens to be given the very port that it calls connects to itself. */
    return ntohs(own.sin_port) == dial->port ? ECONNREFUSED : failure;
}

static void on_settled(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct port_dial *dial = context;
    if (!dial->listing) {
        dial->events.unlisted(dial->events.context);
        return;
    }
    int failure = failure_of(dial);
    answer(dial, failure ? -failure : fd_take(&dial->socket));
}

static void on_opened(void *context, int socket)
{
    struct port_dial *dial = context;
    dial->order = NULL;
    if (socket < 0) {
        answer(dial, socket);
        return;
    }
    dial->socket = socket;
    if (dial->port == dial->listing->served_port ||
        gateway_holds_port(*dial->listing->gateway, dial->port)) {
        answer(dial, -EADDRINUSE);
        return;
    }
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons(dial->port),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (connect(socket, (struct sockaddr *)&address, sizeof address) < 0 && errno != EINPROGRESS) {
        answer(dial, -errno);
        return;
    }
    (void)event_assign(dial->settled, dial->loop, socket, EV_WRITE, on_settled, dial);
    (void)event_add(dial->settled, NULL);
}

struct port_dial *listing_dial(struct listing *listing, struct event_base *loop, uint16_t port,
                               struct port_dial_events events)
{
    struct port_dial *dial = NEW(struct port_dial);
    *dial = (struct port_dial){.listing = listing,
                               .loop = loop,
                               .settled = event_new(loop, -1, 0, on_settled, dial),
                               .socket = -1,
                               .port = port,
                               .events = events};
    LIST_INSERT_HEAD(&listing->dials, dial, entry);
    struct socket_spec spec = {.kind = SOCKET_STREAM, .address.sin_family = AF_INET};
    dial->order = guest_open_socket(listing->guest, spec, on_opened, dial);
    return dial;
}

void port_dial_drop(struct port_dial **dial)
{
    if (!*dial)
        return;
    detach(*dial);
    event_free((*dial)->settled);
    fd_drop(&(*dial)->socket);
    free(*dial);
    *dial = NULL;
}
