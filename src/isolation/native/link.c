#include "isolation/native/link.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "base/fd.h"
#include "base/memory.h"

#define RETRY_US 1000

struct parcel {
    STAILQ_ENTRY(parcel) entry;
    struct buffer bytes;
    struct packet_fds fds;
};

struct link {
    int socket;
    struct event *readable;
    struct event *retry;
    struct link_events events;
    STAILQ_HEAD(, parcel) queue;
};

static void drop_first_parcel(struct link *link)
{
    struct parcel *parcel = STAILQ_FIRST(&link->queue);
    STAILQ_REMOVE_HEAD(&link->queue, entry);
    buffer_drop(&parcel->bytes);
    packet_fds_drop(&parcel->fds);
    free(parcel);
}

static void send_queued(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct link *link = context;
    for (struct parcel *parcel; (parcel = STAILQ_FIRST(&link->queue)); drop_first_parcel(link)) {
        /* A timer rather than writability, which says nothing of ETOOMANYREFS or ENOMEM. */
        if (packet_send(link->socket, parcel->bytes.data, parcel->bytes.size, &parcel->fds) < 0) {
            (void)evtimer_add(link->retry, &(struct timeval){.tv_usec = RETRY_US});
            return;
        }
    }
}

static void receive(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct link *link = context;
    struct notice notice;
    AUTO(packet_fds_drop) struct packet_fds fds = {.fd = {-1}};
    ssize_t size = packet_receive(fd, &notice, sizeof notice, &fds);
    /* This process has no room for the descriptor, which is no fault of the builder's. */
    if (size < 0 && errno == EMSGSIZE)
        size = sizeof notice;
    if (size == sizeof notice && link->events.notice) {
        link->events.notice(link->events.context, &notice, &fds.fd[0]);
    } else if (size >= 0 || (errno != EAGAIN && errno != ECONNRESET)) {
        /* ECONNRESET only says that orders went unread; the builder's last words come after it. */
        (void)event_del(link->readable);
        link->events.closed(link->events.context);
    }
}

struct link *link_new(struct event_base *loop, int socket, struct link_events events)
{
    struct link *link = NEW(struct link);
    *link = (struct link){.socket = socket, .events = events};
    STAILQ_INIT(&link->queue);
    (void)fd_set_nonblocking(socket);
    link->readable = event_new(loop, socket, EV_READ | EV_PERSIST, receive, link);
    link->retry = evtimer_new(loop, send_queued, link);
    (void)event_add(link->readable, NULL);
    return link;
}

void link_drop(struct link **link)
{
    if (!*link)
        return;
    while (!STAILQ_EMPTY(&(*link)->queue))
        drop_first_parcel(*link);
    event_free((*link)->readable);
    event_free((*link)->retry);
    fd_drop(&(*link)->socket);
    free(*link);
    *link = NULL;
}

void link_send(struct link *link, const struct order *order, struct span tail,
               struct packet_fds fds)
{
    struct parcel *parcel = NEW(struct parcel);
    buffer_add(&parcel->bytes, order, sizeof *order);
    buffer_add_span(&parcel->bytes, tail);
    parcel->fds = fds;
    bool was_idle = STAILQ_EMPTY(&link->queue);
    STAILQ_INSERT_TAIL(&link->queue, parcel, entry);
    if (was_idle)
        send_queued(-1, 0, link);
}
