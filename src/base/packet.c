#include "base/packet.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(PACKET_MAX_FDS * sizeof(int))];
};

int packet_pair(int pair[2])
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair);
}

static int send_with(int flags, int socket, const void *message, size_t size,
                     const struct packet_fds *fds)
{
    union control control = {.bytes = {0}};
    struct iovec part = {.iov_base = (void *)message, .iov_len = size};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (fds && fds->count > 0) {
        size_t fds_size = fds->count * sizeof(int);
        header.msg_control = control.bytes;
        header.msg_controllen = CMSG_SPACE(fds_size);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(fds_size);
        memcpy(control.bytes + CMSG_LEN(0), fds->fd, fds_size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int packet_send(int socket, const void *message, size_t size, const struct packet_fds *fds)
{
    return send_with(0, socket, message, size, fds);
}

int packet_offer(int socket, const void *message, size_t size, const struct packet_fds *fds)
{
    return send_with(MSG_DONTWAIT, socket, message, size, fds);
}

ssize_t packet_receive(int socket, void *message, size_t capacity, struct packet_fds *fds)
{
    union control control = {.bytes = {0}};
    struct iovec part = {.iov_base = message, .iov_len = capacity};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (fds) {
        fds->count = 0;
        header.msg_control = control.bytes;
        header.msg_controllen = sizeof control.bytes;
    }
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
    if (size < 0)
        return -1;
    if (fds && header.msg_controllen > 0 && control.header.cmsg_type == SCM_RIGHTS) {
        fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds->fd, control.bytes + CMSG_LEN(0), fds->count * sizeof(int));
    }
    if (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        if (fds)
            packet_fds_drop(fds);
        errno = EMSGSIZE;
        return -1;
    }
    return size;
}

void packet_fds_drop(struct packet_fds *fds)
{
    while (fds->count > 0)
        fd_drop(&fds->fd[--fds->count]);
}
