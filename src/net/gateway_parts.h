/* Shared by egress.c, gateway.c and passage.c alone. */
#pragma once

#include "net/gateway.h"
#include "net/stub.h"
#include "net/syn.h"

/* The kernel doubles it. Sockets in a sandbox are the server's, so no guest's limit counts them. */
#define PASSAGE_BUFFER_SIZE (128 * 1024)

struct egress {
    struct event_base *loop;
    struct upstream_config upstream;
    struct lookup_pool lookups;
    unsigned passage_count;
    unsigned max_passages;
    LIST_HEAD(, gateway) draining;
    double log_period_ms; /* when the current one began */
    unsigned logged;      /* lines within it */
};

/* A socket in the sandbox on which the gateway waits for the guest. */
struct post {
    struct gateway *gateway;
    struct socket_spec spec;
    struct socket_order *order;
    struct event *event;
    int socket;
    LIST_ENTRY(post) entry;
};

struct gateway {
    struct egress *egress;
    struct socket_source source;
    struct permit permit;
    struct stub stub;
    struct resolver resolver;
    struct refused_hosts refused;
    LIST_HEAD(, post) posts;
    int watch;          /* the raw socket, which its post owns; -1 without one */
    struct event *line; /* instead of posts, for a sandbox that has no network stack */
    LIST_HEAD(, passage) passages;
    unsigned passage_count;
    gateway_ready *ready;
    void *context;
    struct error failure;
    struct event *timer; /* reports readiness; once dropped, ends the draining */
    bool dropped;
    LIST_ENTRY(gateway) entry;
};

/* Whether the gateway may have one more connection. */
bool egress_has_room(const struct gateway *gateway, struct objection *why);
/* Records and logs it. */
void gateway_refuse(struct gateway *gateway, const struct destination *to,
                    const struct objection *why);
/* Whether the policy puts that port of the host's loopback on the sandbox's. */
bool gateway_lends(const struct gateway *gateway, uint32_t address, uint16_t port);
void gateway_free(struct gateway *gateway);

void line_open(struct gateway *gateway, int line);

/* A passage is one connection. It begins with a SYN, or with a socket accepted on loopback. */
void passage_begin(struct gateway *gateway, const struct syn *syn);
void passage_adopt(struct gateway *gateway, int socket, const struct destination *to);
/* Or with a question on a line. Takes over the socket, even if it refuses on sight. */
bool passage_offer(struct gateway *gateway, int socket, uint32_t address, uint16_t port);

enum passage_choice {
    PASSAGES_UNANSWERED,  /* whose guest still waits in connect() */
    PASSAGES_UNPERMITTED, /* not yet open, or open against the gateway's present permit */
    PASSAGES_ALL,
};

void passages_reset(struct gateway *gateway, enum passage_choice choice);
