#include "net/linger.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"

#define MAX_LINGERING 64
#define LINGER_S 5

struct lingerer {
    struct event *event;
    double deadline_ms;
};

/* A ring: when it is full, the oldest makes way. */
struct linger_ring {
    struct event_base *loop;
    struct lingerer ring[MAX_LINGERING];
    size_t next;
};

static void dismiss(struct lingerer *lingerer)
{
    if (!lingerer->event)
        return;
    AUTO(fd_drop) int socket = event_get_fd(lingerer->event);
    event_free(lingerer->event);
    lingerer->event = NULL;
}

static void drain(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct lingerer *lingerer = context;
    char discarded[64 * KIB];
    if (recv(fd, discarded, sizeof discarded, MSG_DONTWAIT) <= 0 ||
        clock_ms() > lingerer->deadline_ms)
        dismiss(lingerer);
}

struct linger_ring *linger_new(struct event_base *loop)
{
    struct linger_ring *linger = NEW(struct linger_ring);
    linger->loop = loop;
    return linger;
}

void linger_free(struct linger_ring *linger)
{
    for (size_t i = 0; i < MAX_LINGERING; i++)
        dismiss(&linger->ring[i]);
    free(linger);
}

void linger_add(struct linger_ring *linger, int socket)
{
    if (socket < 0)
        return;
    struct lingerer *lingerer = &linger->ring[linger->next++ % MAX_LINGERING];
    dismiss(lingerer);
    lingerer->deadline_ms = clock_ms() + LINGER_S * 1e3;
    lingerer->event = event_new(linger->loop, socket, EV_READ | EV_PERSIST, drain, lingerer);
    (void)event_add(lingerer->event, &(struct timeval){.tv_sec = LINGER_S});
}
