#include "isolation/wasm/host/sockets.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/memory.h"
#include "isolation/sockets.h"
#include "isolation/wasm/host/abi.h"

/* Together they bound the kernel's memory for buffers, which no other limit may count. */
#define MAX_SOCKETS 256
#define BUFFER_SIZE (64 * 1024)
#define FIRST_FREE_PORT 32768

static struct socket *socket_new(struct host *host)
{
    struct socket *socket = NEW(struct socket);
    socket->stream = -1;
    host->socket_count++;
    return socket;
}

void socket_free(struct host *host, struct socket *socket)
{
    for (struct socket *next; socket; socket = next) {
        next = socket->next_caller;
        fd_drop(&socket->stream);
        free(socket);
        host->socket_count--;
    }
}

static int find(const struct host *host, union wt_slot fd, struct description **out)
{
    *out = descriptor_get(host, fd.number);
    return !*out ? -EBADF : (*out)->socket ? 0 : -ENOTSOCK;
}

static int add(struct host *host, struct socket *socket, int32_t type)
{
    uint32_t flags = ABI_O_READ | ABI_O_WRITE | (type & ABI_SOCK_NONBLOCK ? ABI_O_NONBLOCK : 0);
    return descriptor_add(host, (struct description){DESCRIBES_SOCKET, flags, .socket = socket});
}

HOST_CALL(call_socket)
{
    int32_t type = arguments[1].number;
    if (arguments[0].number != ABI_AF_INET)
        return -EAFNOSUPPORT;
    if ((type & ~(ABI_SOCK_CLOEXEC | ABI_SOCK_NONBLOCK)) != ABI_SOCK_STREAM)
        return -EPROTONOSUPPORT;
    if (host->socket_count >= MAX_SOCKETS)
        return -ENOBUFS;
    return descriptors_are_full(host) ? -EMFILE : add(host, socket_new(host), type);
}

/* `pair` is an address and its size. */
static int read_endpoint(struct host *host, const union wt_slot *pair, struct endpoint *out)
{
    struct abi_sockaddr_in address;
    if (pair[1].address < sizeof address)
        return -EINVAL;
    machine_read(&host->machine, pair[0].address, &address, sizeof address);
    *out = (struct endpoint){ntohl(address.address), ntohs(address.port)};
    return address.family == ABI_AF_INET ? 0 : -EAFNOSUPPORT;
}

/* Copies out as much as the size, to which pair[1] points, has room for. */
static int write_sized(struct host *host, const union wt_slot *pair, const void *value,
                       uint32_t size)
{
    if (!pair[0].address)
        return 0;
    uint32_t room = machine_word(&host->machine, pair[1].address);
    machine_write(&host->machine, pair[0].address, value, room < size ? room : size);
    machine_set_word(&host->machine, pair[1].address, size);
    return 0;
}

static int write_endpoint(struct host *host, const union wt_slot *pair, struct endpoint endpoint)
{
    struct abi_sockaddr_in address = {
        .family = ABI_AF_INET, .port = htons(endpoint.port), .address = htonl(endpoint.address)};
    return write_sized(host, pair, &address, sizeof address);
}

static bool is_own(uint32_t address)
{
    return address == INADDR_ANY || address >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* The socket that is bound there and not connected. */
static struct socket *holder_of(const struct host *host, struct endpoint wanted)
{
    for (uint32_t fd = 0; fd < host->descriptor_count; fd++) {
        struct socket *socket = host->descriptors[fd] ? host->descriptors[fd]->socket : NULL;
        if (socket && socket->state <= SOCKET_LISTENING && socket->own.port == wanted.port &&
            (!socket->own.address || !wanted.address || socket->own.address == wanted.address))
            return socket;
    }
    return NULL;
}

static void give_port(struct host *host, struct socket *socket)
{
    while (socket->own.port == 0) {
        uint16_t port = FIRST_FREE_PORT | ++host->last_port;
        socket->own.port = holder_of(host, (struct endpoint){.port = port}) ? 0 : port;
    }
}

HOST_CALL(call_bind)
{
    struct description *bound = NULL;
    struct endpoint own;
    int result = find(host, arguments[0], &bound) ?: read_endpoint(host, arguments + 1, &own);
    if (result < 0 || bound->socket->own.port != 0)
        return result ?: -EINVAL;
    if (!is_own(own.address))
        return -EADDRNOTAVAIL;
    if (own.port != 0 && holder_of(host, own))
        return -EADDRINUSE;
    bound->socket->own = own;
    give_port(host, bound->socket);
    return 0;
}

HOST_CALL(call_listen)
{
    struct description *listener = NULL;
    int result = find(host, arguments[0], &listener);
    if (result < 0 || listener->socket->state > SOCKET_LISTENING)
        return result ?: -EINVAL;
    give_port(host, listener->socket);
    listener->socket->state = SOCKET_LISTENING;
    return 0;
}

HOST_CALL(call_accept4)
{
    struct description *listener = NULL;
    int result = find(host, arguments[0], &listener);
    if (result < 0 || listener->socket->state != SOCKET_LISTENING)
        return result ?: -EINVAL;
    struct socket *caller = listener->socket->next_caller;
    /* With one thread and no way in from outside, nobody could call during a wait. */
    if (!caller)
        return listener->flags & ABI_O_NONBLOCK ? -EAGAIN : -EDEADLK;
    if (descriptors_are_full(host))
        return -EMFILE;
    listener->socket->next_caller = caller->next_caller;
    caller->next_caller = NULL;
    (void)write_endpoint(host, arguments + 1, caller->peer);
    return add(host, caller, arguments[3].number);
}

HOST_CALL(call_accept)
{
    return call_accept4(host, (union wt_slot[]){arguments[0], arguments[1], arguments[2], {0}});
}

static int join(struct host *host, struct socket *socket, struct socket *listener)
{
    int pair[2];
    if (host->socket_count >= MAX_SOCKETS)
        return -ENOBUFS;
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
        return -errno;
    for (size_t i = 0; i < COUNT(pair); i++)
        (void)setsockopt(pair[i], SOL_SOCKET, SO_SNDBUF, &(int){BUFFER_SIZE}, sizeof(int));
    struct socket **last = &listener->next_caller;
    while (*last)
        last = &(*last)->next_caller;
    *last = socket_new(host);
    **last = (struct socket){SOCKET_CONNECTED, pair[1], .own = socket->peer, .peer = socket->own};
    socket->stream = pair[0];
    socket->state = SOCKET_CONNECTED;
    return 0;
}

void socket_settle(struct socket *socket)
{
    if (socket->state != SOCKET_CONNECTING)
        return;
    ssize_t got = recv(socket->stream, &(char){0}, 1, MSG_DONTWAIT);
    if (got == 1) {
        socket->state = SOCKET_CONNECTED;
    } else if (got == 0 || errno != EAGAIN) {
        fd_drop(&socket->stream);
        socket->state = SOCKET_NEW;
        socket->failure = ECONNREFUSED;
    }
}

static int take_failure(struct socket *socket)
{
    int failure = socket->failure;
    socket->failure = 0;
    return -failure;
}

/* Zero once it is connected. */
static int await_connection(struct description *description, bool may_wait)
{
    struct socket *socket = description->socket;
    for (socket_settle(socket); socket->state == SOCKET_CONNECTING; socket_settle(socket)) {
        if (!may_wait)
            return -EAGAIN;
        (void)poll(&(struct pollfd){socket->stream, POLLIN, 0}, 1, -1);
    }
    return socket->state == SOCKET_CONNECTED ? 0 : take_failure(socket) ?: -ENOTCONN;
}

HOST_CALL(call_connect)
{
    struct description *caller = NULL;
    struct endpoint to;
    int result = find(host, arguments[0], &caller) ?: read_endpoint(host, arguments + 1, &to);
    if (result < 0)
        return result;
    struct socket *socket = caller->socket;
    socket_settle(socket);
    if (socket->state != SOCKET_NEW)
        return socket->state == SOCKET_CONNECTING ? -EALREADY : -EISCONN;
    socket->failure = 0;
    socket->peer = (struct endpoint){to.address ?: INADDR_LOOPBACK, to.port};
    socket->own.address = is_own(to.address) ? INADDR_LOOPBACK : SANDBOX_ADDRESS;
    give_port(host, socket);
    struct socket *listener = is_own(to.address) ? holder_of(host, socket->peer) : NULL;
    if (listener && listener->state == SOCKET_LISTENING)
        return join(host, socket, listener);
    struct line_question question = {
        .topic = LINE_CONNECT, .address = socket->peer.address, .port = to.port};
    result = gateway_ask(host, &question, &(struct line_answer){0}, &socket->stream);
    if (result < 0)
        return is_own(to.address) ? -ECONNREFUSED : result;
    socket->state = SOCKET_CONNECTING;
    return caller->flags & ABI_O_NONBLOCK ? -EINPROGRESS : await_connection(caller, true);
}

static int flags_for_kernel(const struct description *description, int32_t flags)
{
    return (flags & (MSG_PEEK | MSG_WAITALL | MSG_DONTWAIT)) |
           (description->flags & ABI_O_NONBLOCK ? MSG_DONTWAIT : 0);
}

int64_t socket_receive(struct description *from, char *out, size_t size, int32_t flags)
{
    int own = flags_for_kernel(from, flags);
    int result = await_connection(from, !(own & MSG_DONTWAIT));
    ssize_t got = result < 0 ? 0 : recv(from->socket->stream, out, size, own);
    return result ?: got < 0 ? -errno : got;
}

int64_t socket_send(struct description *to, struct span bytes, int32_t flags)
{
    int own = (flags_for_kernel(to, flags) & MSG_DONTWAIT) | MSG_NOSIGNAL;
    int result = await_connection(to, !(own & MSG_DONTWAIT));
    ssize_t sent = result < 0 ? 0 : send(to->socket->stream, bytes.data, bytes.size, own);
    return result ?: sent < 0 ? -errno : sent;
}

HOST_CALL(call_recv)
{
    struct description *from = NULL;
    size_t size = arguments[2].address;
    return find(host, arguments[0], &from)
               ?: socket_receive(from, machine_bytes(&host->machine, arguments[1].address, size),
                                 size, arguments[3].number);
}

HOST_CALL(call_recvfrom)
{
    if (arguments[4].address)
        machine_set_word(&host->machine, arguments[5].address, 0);
    return call_recv(host, arguments);
}

HOST_CALL(call_send)
{
    struct description *to = NULL;
    size_t size = arguments[2].address;
    struct span bytes = {machine_bytes(&host->machine, arguments[1].address, size), size};
    return find(host, arguments[0], &to) ?: socket_send(to, bytes, arguments[3].number);
}

HOST_CALL(call_shutdown)
{
    struct description *ended = NULL;
    int result = find(host, arguments[0], &ended);
    if (result < 0 || ended->socket->state != SOCKET_CONNECTED)
        return result ?: -ENOTCONN;
    return shutdown(ended->socket->stream, (int)(arguments[1].address - ABI_SHUT_RD)) < 0 ? -errno
                                                                                          : 0;
}

HOST_CALL(call_getsockname)
{
    struct description *asked = NULL;
    return find(host, arguments[0], &asked)
               ?: write_endpoint(host, arguments + 1, asked->socket->own);
}

HOST_CALL(call_getpeername)
{
    struct description *asked = NULL;
    int result = find(host, arguments[0], &asked);
    if (result < 0 || asked->socket->state != SOCKET_CONNECTED)
        return result ?: -ENOTCONN;
    return write_endpoint(host, arguments + 1, asked->socket->peer);
}

HOST_CALL(call_getsockopt)
{
    struct description *asked = NULL;
    int result = find(host, arguments[0], &asked);
    if (result < 0)
        return result;
    socket_settle(asked->socket);
    uint32_t value = 0;
    switch (arguments[1].number == ABI_SOL_SOCKET ? arguments[2].number : 0) {
    case SO_ERROR:
        value = asked->socket->failure ? abi_errno(-take_failure(asked->socket)) : 0;
        break;
    case SO_TYPE:
        value = ABI_SOCK_STREAM;
        break;
    case SO_SNDBUF:
    case SO_RCVBUF:
        value = BUFFER_SIZE;
        break;
    default:
        break;
    }
    return write_sized(host, arguments + 3, &value, sizeof value);
}

/* The options tune a TCP stack, and the only one is the gateway's. */
HOST_CALL(call_setsockopt)
{
    return find(host, arguments[0], &(struct description *){0});
}

const struct host_call socket_calls[] = {{.name = "accept", .run = call_accept},
                                         {.name = "accept4", .run = call_accept4},
                                         {.name = "bind", .run = call_bind},
                                         {.name = "connect", .run = call_connect},
                                         {.name = "getpeername", .run = call_getpeername},
                                         {.name = "getsockname", .run = call_getsockname},
                                         {.name = "getsockopt", .run = call_getsockopt},
                                         {.name = "listen", .run = call_listen},
                                         {.name = "recv", .run = call_recv},
                                         {.name = "recvfrom", .run = call_recvfrom},
                                         {.name = "send", .run = call_send},
                                         {.name = "sendto", .run = call_send},
                                         {.name = "setsockopt", .run = call_setsockopt},
                                         {.name = "shutdown", .run = call_shutdown},
                                         {.name = "socket", .run = call_socket},
                                         {0}};
