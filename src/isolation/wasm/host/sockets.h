/*
 * A guest's TCP sockets, for IPv4. A connection is a Unix socket of this process's: one of a pair
 * if it stays on the guest's own loopback, or else the one that the gateway sent.
 */
#pragma once

#include "isolation/line.h"
#include "isolation/wasm/host/host.h"

enum socket_state { SOCKET_NEW, SOCKET_LISTENING, SOCKET_CONNECTING, SOCKET_CONNECTED };

/* In host byte order. */
struct endpoint {
    uint32_t address;
    uint16_t port;
};

struct socket {
    enum socket_state state;
    int stream;  /* or -1 */
    int failure; /* of connecting, until the guest has asked */
    struct endpoint own;
    struct endpoint peer;
    struct socket *next_caller; /* a listener's queue, linked through its callers */
};

void socket_free(struct host *host, struct socket *socket);
int64_t socket_receive(struct description *from, char *out, size_t size, int32_t flags);
int64_t socket_send(struct description *to, struct span bytes, int32_t flags);
/* Takes the gateway's word on a connection, if that has come. */
void socket_settle(struct socket *socket);

/* names.c. Returns a negative errno, or fills *answer. `stream` may be NULL. */
int gateway_ask(struct host *host, const struct line_question *question, struct line_answer *answer,
                int *stream);
/* Once the request has come. Forgets the line unless a gateway has greeted. */
void gateway_meet(struct host *host);
