/* Makes one connection from the host: resolves, checks, and connects to the address checked. */
#pragma once

#include "net/permit.h"
#include "net/proxy.h"
#include "net/resolver.h"

/* How the host reaches the outside. The texts are borrowed, and may be NULL. */
struct upstream_config {
    struct proxy proxy;
    const char *no_proxy;
    const char *pins;
    bool quiet; /* refusals are not logged, since the caller prints them */
};

struct dial;

struct dial_outcome {
    int socket;                   /* the callee's; negative on failure */
    struct span received;         /* what came right behind a proxy's reply */
    struct host_addresses judged; /* those that the permit had to allow */
    struct objection why;         /* on failure */
};

/* All that it points to must outlast the dial. */
struct dial_order {
    const struct upstream_config *upstream;
    const struct permit *permit;
    struct resolver *resolver;
    struct destination to;
    int buffer_size; /* of the socket, each way; zero lets the kernel choose */
    /* From the loop, never from dial_start. It should drop the dial, once done with outcome. */
    void (*done)(void *context, const struct dial_outcome *outcome);
    void *context;
};

struct dial *dial_start(struct event_base *loop, const struct dial_order *order);
/* *dial may be NULL. */
void dial_drop(struct dial **dial);

/* permit_address, having found out whether the address is this machine's. */
bool dial_is_permitted(const struct permit *permit, const struct destination *to,
                       struct ip_address address, struct objection *why);
void socket_limit_buffers(int socket, int size);
