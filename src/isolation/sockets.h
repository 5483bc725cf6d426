/*
 * A sandbox's network is a closed namespace. The server reaches into it through sockets that are
 * made there and handed out, so everything that crosses passes through the server's own code.
 *
 * Once SOCKET_WATCH exists, the sandbox has an address and a default route that leads back to its
 * own loopback. The kernel delivers a SYN for a foreign address but, as the address is not its
 * own, sends no reset. The server sees the SYN on the raw socket and answers it either with a
 * reset, or by connecting a SOCKET_STREAM from the address that the guest asked for to the one
 * that it asked from, which TCP completes as a simultaneous open.
 */
#pragma once

#include <netinet/in.h>

/* In host byte order. It and the addresses that stand for names come from 198.18.0.0/15. */
#define SANDBOX_ADDRESS 0xC6120001U

/* All are IPv4, non-blocking, and may use any address as their source (IP_TRANSPARENT). */
enum socket_kind {
    SOCKET_WATCH,    /* raw TCP; ask for it at most once, and before the other kinds need routes */
    SOCKET_DATAGRAM, /* UDP, bound to the address */
    SOCKET_STREAM,   /* TCP, bound to the address with SO_REUSEADDR, unless its port is zero */
    SOCKET_KIND_COUNT
};

struct socket_spec {
    enum socket_kind kind;
    struct sockaddr_in address;
};

/* The callee owns the socket. On failure it is a negative errno. */
typedef void socket_opened(void *context, int socket);

/* A question that has not been answered yet. It ends with its answer, or with its sandbox. */
struct socket_order;
