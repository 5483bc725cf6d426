#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/service/file_child.h"
#include "guest/service/service.h"

/* Above this, nothing more is read from any process until the server has caught up. */
#define OUTBOX_FULL (4 * FRAME_MAX_PAYLOAD)
/* A buffer that has grown beyond this is freed once empty, so that an idle sandbox stays small. */
#define BUFFER_KEPT (4 * KIB)

char service_scratch[FRAME_MAX_PAYLOAD];

static void consume(struct buffer *buffer, size_t size)
{
    buffer_consume(buffer, size);
    if (buffer->size == 0 && buffer->capacity > BUFFER_KEPT)
        buffer_drop(buffer);
}

void service_send(struct service *service, struct message message)
{
    message_add(&service->outbox, message);
}

static void write_server(struct service *service)
{
    struct buffer *outbox = &service->outbox;
    ssize_t sent = outbox->size > 0 ? write(INIT_SERVER_FD, outbox->data, outbox->size) : 0;
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        _exit(EXIT_SUCCESS);
    consume(outbox, sent > 0 ? (size_t)sent : 0);
    service->server.events = outbox->size > 0 ? POLLIN | POLLOUT : POLLIN;
}

static void on_server(void *context, short ready)
{
    struct service *service = context;
    if (!(ready & ~POLLOUT))
        return;
    ssize_t got = read(INIT_SERVER_FD, service_scratch, sizeof service_scratch);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0)
        _exit(EXIT_SUCCESS);
    buffer_add(&service->inbox, service_scratch, (size_t)got);
    struct span rest = buffer_span(&service->inbox);
    struct message message;
    for (struct frame frame; frame_next(&rest, &frame) > 0;)
        if (message_parse(&frame, &message))
            children_obey(service, &message);
    consume(&service->inbox, service->inbox.size - rest.size);
}

static void on_deaths(void *context, UNUSED short ready)
{
    struct service *service = context;
    struct signalfd_siginfo signal;
    if (read(service->deaths.fd, &signal, sizeof signal) > 0)
        children_reap(service);
}

void service_turn(struct service *service)
{
    for (write_server(service); service->outbox.size > OUTBOX_FULL; write_server(service))
        (void)poll(&(struct pollfd){INIT_SERVER_FD, POLLOUT, 0}, 1, -1);
    watchers_turn(&service->watchers);
}

int main(void)
{
    static struct service service;
    TAILQ_INIT(&service.watchers.all);
    TAILQ_INIT(&service.children);
    (void)umask(022);
    /* SIGPIPE needs no care: process 1 is spared every signal that it does not handle. */
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int deaths = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || deaths < 0 ||
        sigprocmask(SIG_BLOCK, &children, NULL) < 0 || fd_set_nonblocking(INIT_SERVER_FD) < 0) {
        frame_send_failure(INIT_SERVER_FD, "init cannot protect itself");
        return EXIT_FAILURE;
    }
    watcher_start(&service.server, &service.watchers, INIT_SERVER_FD, POLLIN, on_server, &service);
    watcher_start(&service.deaths, &service.watchers, deaths, POLLIN, on_deaths, &service);
    frame_add(&service.outbox, FRAME_READY, (struct span){0});
    for (;;) {
        service_turn(&service);
        file_children_borrow_service(&service);
    }
}
