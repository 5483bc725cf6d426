/* Whole messages, with descriptors attached, on SOCK_SEQPACKET sockets. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define PACKET_MAX_FDS 12

struct packet_fds {
    int fd[PACKET_MAX_FDS];
    size_t count;
};

/* All return -1 and set errno on failure. fds may be NULL. */
int packet_pair(int pair[2]);
int packet_send(int socket, const void *message, size_t size, const struct packet_fds *fds);
/* Fails rather than wait for room. */
int packet_offer(int socket, const void *message, size_t size, const struct packet_fds *fds);
/* Returns the size, or 0 at the end. A message or descriptor list that does not fit is EMSGSIZE. */
ssize_t packet_receive(int socket, void *message, size_t capacity, struct packet_fds *fds);

/* Suits AUTO(packet_fds_drop). */
void packet_fds_drop(struct packet_fds *fds);
