/* IPv4 datagrams on a socket that answers for any address. */
#pragma once

#include <netinet/in.h>
#include <sys/types.h>

struct datagram_ends {
    struct sockaddr_in peer;
    struct in_addr local;
};

/* The socket needs IP_PKTINFO. Returns what recvmsg does. */
ssize_t datagram_receive(int socket, struct datagram_ends *ends, void *bytes, size_t capacity);
/* Never waits: one that cannot go now is lost, and the guest asks again. */
void datagram_send(int socket, const struct datagram_ends *ends, const void *bytes, size_t size);
