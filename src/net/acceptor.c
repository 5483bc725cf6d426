#include "net/acceptor.h"

#include <netinet/ip.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"

#define ARRIVALS_PER_TURN 16
#define PAUSE_WITHOUT_DESCRIPTORS_MS 10

struct acceptor {
    int listener;
    struct acceptor_events events;
    struct event *arrival;
    struct event *resume;
};

/* False with errno. */
static bool accept_one(const struct acceptor *acceptor)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    int client =
        accept4(acceptor->listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client >= 0)
        acceptor->events.arrived(acceptor->events.context, client, (struct sockaddr *)&peer, size);
    return client >= 0;
}

static void on_arrival(UNUSED evutil_socket_t listener, UNUSED short what, void *context)
{
    struct acceptor *acceptor = context;
    for (int i = 0; i < ARRIVALS_PER_TURN; i++) {
        if (accept_one(acceptor))
            continue;
        /* After the first, it fails so even if nobody is waiting. */
        if (i == 0 && (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM)) {
            (void)event_del(acceptor->arrival);
            timer_arm(acceptor->resume, PAUSE_WITHOUT_DESCRIPTORS_MS);
            acceptor->events.starved(acceptor->events.context);
        }
        return;
    }
}

static void on_resume(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct acceptor *acceptor = context;
    (void)event_add(acceptor->arrival, NULL);
}

struct acceptor *acceptor_new(struct event_base *loop, int listener, struct acceptor_events events)
{
    struct acceptor *acceptor = NEW(struct acceptor);
    *acceptor = (struct acceptor){
        .listener = listener,
        .events = events,
        .arrival = event_new(loop, listener, EV_READ | EV_PERSIST, on_arrival, acceptor),
        .resume = evtimer_new(loop, on_resume, acceptor)};
    (void)event_add(acceptor->arrival, NULL);
    return acceptor;
}

void acceptor_finish(struct acceptor **acceptor)
{
    int listener = (*acceptor)->listener;
    /* Packets arrive with fewer hops left, so no connection is made after the last accept. */
    (void)setsockopt(listener, IPPROTO_IP, IP_MINTTL, &(int){MAXTTL}, sizeof(int));
    (void)setsockopt(listener, IPPROTO_IPV6, IPV6_MINHOPCOUNT, &(int){MAXTTL}, sizeof(int));
    for (int i = 0; i < SOMAXCONN && accept_one(*acceptor); i++)
        continue;
    acceptor_drop(acceptor);
}

void acceptor_drop(struct acceptor **acceptor)
{
    struct acceptor *dropped = *acceptor;
    *acceptor = NULL;
    if (!dropped)
        return;
    event_free(dropped->arrival);
    event_free(dropped->resume);
    fd_drop(&dropped->listener);
    free(dropped);
}

size_t descriptor_share(size_t wanted, unsigned part)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 || files.rlim_cur / part >= wanted)
        return wanted;
    return files.rlim_cur / part;
}
