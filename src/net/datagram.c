#include "net/datagram.h"

#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(struct in_pktinfo))];
};

static struct msghdr message_of(struct sockaddr_in *peer, struct iovec *body,
                                union control *control)
{
    memset(control, 0, sizeof *control);
    return (struct msghdr){.msg_name = peer,
                           .msg_namelen = sizeof *peer,
                           .msg_iov = body,
                           .msg_iovlen = 1,
                           .msg_control = control,
                           .msg_controllen = sizeof *control};
}

ssize_t datagram_receive(int socket, struct datagram_ends *ends, void *bytes, size_t capacity)
{
    union control control;
    struct iovec body = {bytes, capacity};
    struct msghdr message = message_of(&ends->peer, &body, &control);
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT);
    struct in_pktinfo info = {0};
    if (control.header.cmsg_level == IPPROTO_IP && control.header.cmsg_type == IP_PKTINFO)
        memcpy(&info, CMSG_DATA(&control.header), sizeof info);
    ends->local = info.ipi_addr;
    return size;
}

void datagram_send(int socket, const struct datagram_ends *ends, const void *bytes, size_t size)
{
    union control control;
    struct sockaddr_in peer = ends->peer;
    struct iovec body = {(void *)bytes, size};
    struct msghdr message = message_of(&peer, &body, &control);
    struct in_pktinfo info = {.ipi_spec_dst = ends->local};
    control.header.cmsg_level = IPPROTO_IP;
    control.header.cmsg_type = IP_PKTINFO;
    control.header.cmsg_len = CMSG_LEN(sizeof info);
    memcpy(CMSG_DATA(&control.header), &info, sizeof info);
    (void)sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}
