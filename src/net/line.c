/* The gateway's end of a line (see isolation/line.h). Every question is a guest's, so hostile. */
#include "isolation/line.h"

#include <event2/event.h>
#include <string.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/packet.h"
#include "net/gateway_parts.h"

/* Then other sockets get their turn. */
#define MAX_PER_TURN 32

static struct line_answer look_up(struct gateway *gateway, const struct line_question *question)
{
    struct host_name name;
    struct stub_answer answer = {0};
    uint32_t address = 0;
    if (host_name_parse(
            (struct span){question->name, strnlen(question->name, sizeof question->name)}, &name))
        (void)stub_look_up(&gateway->stub, &gateway->permit, &name, &address, &answer);
    if (answer.refused)
        gateway_refuse(gateway, &answer.to, &answer.why);
    return (struct line_answer){.failure = address ? 0 : ENOENT, .address = address};
}

static struct line_answer
connect_guest(struct gateway *gateway, const struct line_question *question, struct packet_fds *fds)
{
    int pair[2];
    uint16_t port = (uint16_t)question->port;
    bool is_own = question->address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET ||
                  question->address == INADDR_ANY || question->address == SANDBOX_ADDRESS;
    if (is_own && !gateway_lends(gateway, question->address, port))
        return (struct line_answer){.failure = ECONNREFUSED};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return (struct line_answer){.failure = ENOBUFS};
    AUTO(fd_drop) int theirs = pair[1];
    (void)fd_set_nonblocking(pair[0]);
    if (!passage_offer(gateway, pair[0], question->address, port))
        return (struct line_answer){.failure = ECONNREFUSED};
    *fds = (struct packet_fds){.fd = {fd_take(&theirs)}, .count = 1};
    return (struct line_answer){0};
}

static void on_question(evutil_socket_t line, UNUSED short what, void *context)
{
    struct gateway *gateway = context;
    for (int turn = 0; turn < MAX_PER_TURN; turn++) {
        struct line_question question;
        ssize_t size = recv(line, &question, sizeof question, MSG_DONTWAIT);
        if (size < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        AUTO(packet_fds_drop) struct packet_fds fds = {0};
        struct line_answer answer = {0};
        if (size == sizeof question)
            answer = question.topic == LINE_CONNECT ? connect_guest(gateway, &question, &fds)
                                                    : look_up(gateway, &question);
        /* A guest that talks nonsense, or does not listen, is heard no more. */
        if (size != sizeof question || packet_offer(line, &answer, sizeof answer, &fds) < 0) {
            (void)event_del(gateway->line);
            return;
        }
    }
}

void line_open(struct gateway *gateway, int line)
{
    gateway->line =
        event_new(gateway->egress->loop, line, EV_READ | EV_PERSIST, on_question, gateway);
    (void)event_add(gateway->line, NULL);
    (void)packet_offer(line, &(struct line_answer){0}, sizeof(struct line_answer), NULL);
}
