/* Finds names' addresses on the host, off the event loop, within limits for each sandbox. */
#pragma once

#include <sys/queue.h>

#include "base/error.h"
#include "net/address.h"

#define MAX_HOST_ADDRESSES 16

struct event_base;
struct lookup;

struct host_addresses {
    struct ip_address items[MAX_HOST_ADDRESSES]; /* in the order to try them */
    size_t count;
    int failure; /* getaddrinfo's, if there are none */
};

/* The setting network.hosts: NAME=ADDRESS, with commas between. A name may come more than once. */
int host_pins_check(struct span pins, struct error *err);
bool host_pins_find(const char *pins, const char *name, struct host_addresses *out);

/* What all sandboxes share. */
struct lookup_pool {
    struct event_base *loop;
    TAILQ_HEAD(, lookup) waiting;
    TAILQ_HEAD(, lookup) running;
    unsigned running_count;
};

void lookup_pool_init(struct lookup_pool *pool, struct event_base *loop);
/* Drop its resolvers first. */
void lookup_pool_drop(struct lookup_pool *pool);

/* One sandbox's lookups and recent answers. Zeroed but for pool is empty. */
struct resolver {
    struct lookup_pool *pool;
    LIST_HEAD(, lookup) lookups;
    unsigned running_count;
};

/* Cancel its questions first. */
void resolver_drop(struct resolver *resolver);

struct question {
    /* From the loop. It may ask and cancel questions, but not drop the resolver. */
    void (*answered)(void *context, const struct host_addresses *addresses);
    void *context;
    struct lookup *lookup; /* while it waits */
    LIST_ENTRY(question) entry;
};

/* True if the answer was at hand, and is in *out; otherwise question->answered follows. */
bool resolver_ask(struct resolver *resolver, const struct host_name *name,
                  struct question *question, struct host_addresses *out);
/* Harmless if it is not waiting. */
void question_cancel(struct question *question);
