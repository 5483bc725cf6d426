/* Sleeping, poll and select. Only a connection can become ready while the guest waits. */
#include <poll.h>
#include <stdlib.h>

#include "base/memory.h"
#include "isolation/wasm/host/abi.h"
#include "isolation/wasm/host/sockets.h"

#define MAX_WATCHED (3 * ABI_FD_SETSIZE)

static const struct {
    short kernel;
    uint16_t guest;
} events[] = {
    {POLLIN, ABI_POLLIN}, {POLLOUT, ABI_POLLOUT}, {POLLERR, ABI_POLLERR}, {POLLHUP, ABI_POLLHUP}};

/* Either says what is so already, or returns what to ask the kernel. */
static struct pollfd prepare(const struct host *host, struct abi_pollfd *watch)
{
    const struct description *description = descriptor_get(host, watch->fd);
    struct socket *socket = description ? description->socket : NULL;
    struct pollfd asked = {.fd = -1};
    if (socket)
        socket_settle(socket);
    watch->found = 0;
    if (!description) {
        watch->found = watch->fd < 0 ? 0 : ABI_POLLNVAL;
    } else if (!socket) {
        watch->found = watch->wanted & (ABI_POLLIN | ABI_POLLOUT);
    } else if (socket->state == SOCKET_LISTENING) {
        watch->found = socket->next_caller ? watch->wanted & ABI_POLLIN : 0;
    } else if (socket->state == SOCKET_NEW) {
        watch->found =
            (watch->wanted & ABI_POLLOUT) | ABI_POLLHUP | (socket->failure ? ABI_POLLERR : 0);
    } else if (socket->state == SOCKET_CONNECTING) {
        asked = (struct pollfd){.fd = socket->stream, .events = POLLIN};
    } else {
        asked.fd = socket->stream;
        asked.events = (short)((watch->wanted & ABI_POLLIN ? POLLIN : 0) |
                               (watch->wanted & ABI_POLLOUT ? POLLOUT : 0));
    }
    return asked;
}

/* Returns how many have something to report. A NULL patience has no end. */
static int await(struct host *host, struct abi_pollfd *watches, size_t count,
                 const struct timespec *patience)
{
    static const struct timespec at_once = {0};
    struct pollfd *asked = memory_zeroed((count + 1) * sizeof *asked);
    int ready = 0;
    for (bool again = true; again && ready == 0;) {
        again = false;
        for (size_t i = 0; i < count; i++) {
            asked[i] = prepare(host, &watches[i]);
            patience = watches[i].found ? &at_once : patience;
        }
        if (ppoll(asked, count, patience, NULL) < 0 && errno != EINTR)
            ready = -errno;
        for (size_t i = 0; ready >= 0 && i < count; i++) {
            /* The gateway's word is no event of the guest's, so look again once it is taken. */
            bool settling = asked[i].revents &&
                            descriptor_get(host, watches[i].fd)->socket->state == SOCKET_CONNECTING;
            again |= settling;
            for (size_t j = 0; !settling && j < COUNT(events); j++)
                watches[i].found |= asked[i].revents & events[j].kernel ? events[j].guest : 0;
            ready += watches[i].found != 0;
        }
    }
    free(asked);
    return ready;
}

HOST_CALL(call_poll)
{
    size_t count = arguments[1].address;
    int32_t ms = arguments[2].number;
    struct abi_pollfd watches[MAX_WATCHED];
    if (count > COUNT(watches))
        return -EINVAL;
    machine_read(&host->machine, arguments[0].address, watches, count * sizeof *watches);
    struct timespec patience = {ms / 1000, ms % 1000 * 1000000L};
    int ready = await(host, watches, count, ms < 0 ? NULL : &patience);
    machine_write(&host->machine, arguments[0].address, watches, count * sizeof *watches);
    return ready;
}

/* An fd_set is a count and then that many descriptors. */
HOST_CALL(call_select)
{
    static const uint16_t wanted[] = {ABI_POLLIN, ABI_POLLOUT};
    struct machine *machine = &host->machine;
    struct abi_pollfd watches[MAX_WATCHED];
    size_t count = 0;
    for (size_t kind = 0; kind < COUNT(wanted); kind++) {
        uint32_t set = arguments[1 + kind].address;
        uint32_t size = set ? machine_word(machine, set) : 0;
        if (size > ABI_FD_SETSIZE)
            return -EINVAL;
        for (uint32_t i = 1; i <= size; i++)
            watches[count++] = (struct abi_pollfd){
                .fd = (int32_t)machine_word(machine, set + 4 * i), .wanted = wanted[kind]};
    }
    struct abi_timeval time = {0};
    if (arguments[4].address)
        machine_read(machine, arguments[4].address, &time, sizeof time);
    struct timespec patience = {time.seconds, time.microseconds % 1000000 * 1000};
    int ready = await(host, watches, count, arguments[4].address ? &patience : NULL);
    uint32_t sizes[3] = {0};
    for (size_t i = 0; ready >= 0 && i < count; i++) {
        size_t kind = watches[i].wanted == ABI_POLLOUT;
        if (watches[i].found & ABI_POLLNVAL)
            return -EBADF;
        if (watches[i].found)
            machine_set_word(machine, arguments[1 + kind].address + 4 * ++sizes[kind],
                             (uint32_t)watches[i].fd);
    }
    for (size_t kind = 0; kind < COUNT(sizes); kind++)
        if (arguments[1 + kind].address)
            machine_set_word(machine, arguments[1 + kind].address, sizes[kind]);
    return ready;
}

static int sleep_for(struct host *host, int flags, uint32_t address)
{
    struct abi_timespec time;
    machine_read(&host->machine, address, &time, sizeof time);
    return clock_nanosleep(CLOCK_MONOTONIC, flags,
                           &(struct timespec){time.seconds, time.nanoseconds}, NULL);
}

HOST_CALL(call_nanosleep)
{
    return -sleep_for(host, 0, arguments[0].address);
}

/* CPython sleeps by the monotonic clock alone. */
HOST_CALL(call_clock_nanosleep)
{
    int failure = sleep_for(host, arguments[1].number ? TIMER_ABSTIME : 0, arguments[2].address);
    return failure ? abi_errno(failure) : 0;
}

HOST_CALL(call_sleep)
{
    (void)clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){arguments[0].address, 0}, NULL);
    return 0;
}

const struct host_call waiting_calls[] = {{.name = "clock_nanosleep", .run = call_clock_nanosleep},
                                          {.name = "nanosleep", .run = call_nanosleep},
                                          {.name = "poll", .run = call_poll},
                                          {.name = "select", .run = call_select},
                                          {.name = "sleep", .run = call_sleep},
                                          {0}};
