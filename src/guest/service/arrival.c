#include "guest/service/arrival.h"

#include <poll.h>
#include <signal.h>

#include "base/fd.h"
#include "base/packet.h"
#include "guest/door.h"

/* Returns the sender's pid, or zero. */
static pid_t receive(int door, struct packet_fds *streams)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(STREAM_COUNT * sizeof(int))];
    } control;
    char byte = 0;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                             .msg_iovlen = 1,
                             .msg_control = control.bytes,
                             .msg_controllen = sizeof control.bytes};
    struct ucred sender = {0};
    if (recvmsg(door, &message, MSG_CMSG_CLOEXEC) < 0)
        return 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        if (part->cmsg_type == SCM_CREDENTIALS) {
            memcpy(&sender, CMSG_DATA(part), sizeof sender);
        } else if (part->cmsg_type == SCM_RIGHTS) {
            streams->count = (part->cmsg_len - CMSG_LEN(0)) / sizeof(int);
            memcpy(streams->fd, CMSG_DATA(part), streams->count * sizeof(int));
        }
    }
    return sender.pid;
}

static void on_knock(void *context, UNUSED short ready)
{
    struct child *child = context;
    AUTO(packet_fds_drop) struct packet_fds streams = {0};
    pid_t pid = receive(child->birth.fd, &streams);
    watcher_stop(&child->birth);
    /* One that has been reaped already would never be reported. */
    bool is_whole = pid > 1 && streams.count == STREAM_COUNT && kill(pid, 0) == 0;
    for (size_t i = 0; i < streams.count; i++)
        is_whole &= fd_set_nonblocking(streams.fd[i]) == 0;
    if (!is_whole) {
        child_refuse(child, &(struct error){EAGAIN, "the process died, or lost its streams"});
        return;
    }
    fd_drop(&streams.fd[STREAM_STDIN]);
    streams.count = 0;
    child_adopt(child, pid, streams.fd);
}

int arrival_expect(struct child *child, struct error *err)
{
    struct sockaddr_un address;
    socklen_t size = door_address(buffer_text(&child->request[PART_ARGUMENTS]), &address);
    AUTO(fd_drop) int door = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (door < 0 || setsockopt(door, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0 ||
        bind(door, (const struct sockaddr *)&address, size) < 0)
        return error_set(err, EAGAIN, "cannot open a door: %s", strerror(errno));
    watcher_start(&child->birth, &child->service->watchers, fd_take(&door), POLLIN, on_knock,
                  child);
    return 0;
}
