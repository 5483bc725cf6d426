#include "fake_isolation.h"

#include "base/fd.h"
#include "base/packet.h"
#include "fuzz.h"
#include "isolation/isolation.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

struct isolation {
    struct event_base *loop;
};

struct realm {
    struct realm_events events;
    struct event *up;
};

/* An answer that is due from the loop. */
struct socket_order {
    struct socket_order *next;
    struct event *due;
    sandbox_measured *measured;
    void (*ended)(void *context);
    socket_opened *opened;
    struct socket_spec spec;
    void *context;
};

struct sandbox {
    int stream;
    int line[2]; /* so that its gateway needs no sockets */
    struct event *readable;
    struct buffer inbox;
    uint32_t process;
    struct socket_order *answers;
};

static struct isolation isolation;
static struct sandbox *speaker;
static struct sockaddr_in listening;

void fake_send(struct span bytes)
{
    if (speaker)
        (void)send(speaker->stream, bytes.data, bytes.size, MSG_DONTWAIT);
}

void fake_send_frame(uint32_t type, struct span payload)
{
    AUTO(buffer_drop) struct buffer frame = {0};
    frame_add(&frame, type, payload);
    fake_send(buffer_span(&frame));
}

void fake_send_message(uint32_t type, unsigned age, uint32_t detail, struct span body)
{
    AUTO(buffer_drop) struct buffer frame = {0};
    message_add(&frame, (struct message){type, speaker ? speaker->process - age : 0, detail, body});
    fake_send(buffer_span(&frame));
}

void fake_hang_up(void)
{
    if (speaker)
        (void)shutdown(speaker->stream, SHUT_WR);
    speaker = NULL;
}

uint16_t fake_listening_port(void)
{
    return ntohs(listening.sin_port);
}

static void say_ready(const struct sandbox *sandbox)
{
    struct frame_header ready = {.type = FRAME_READY};
    (void)send(sandbox->stream, &ready, sizeof ready, MSG_DONTWAIT);
}

static void on_readable(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct sandbox *sandbox = context;
    ssize_t got = recv(fd, buffer_reserve(&sandbox->inbox, 16 * KIB), 16 * KIB, 0);
    if (got == 0)
        (void)event_del(sandbox->readable);
    buffer_commit(&sandbox->inbox, got > 0 ? (size_t)got : 0);
    struct span rest = buffer_span(&sandbox->inbox);
    struct frame frame;
    int found;
    while ((found = frame_next(&rest, &frame)) > 0) {
        struct message message;
        if (frame.type == FRAME_SERVE)
            say_ready(sandbox);
        if (frame.type == FRAME_START || frame.type == MESSAGE_START)
            speaker = sandbox;
        if (frame.type == MESSAGE_START && message_parse(&frame, &message))
            sandbox->process = message.process;
    }
    PROVE(found == 0);
    buffer_consume(&sandbox->inbox, sandbox->inbox.size - rest.size);
}

static int sandbox_create(UNUSED struct realm *realm, UNUSED const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, UNUSED struct error *err)
{
    int pair[2];
    PROVE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
    struct sandbox *sandbox = *out = NEW(struct sandbox);
    PROVE(packet_pair(sandbox->line) == 0);
    *stream = pair[0];
    sandbox->stream = pair[1];
    sandbox->readable =
        event_new(isolation.loop, pair[1], EV_READ | EV_PERSIST, on_readable, sandbox);
    (void)event_add(sandbox->readable, NULL);
    say_ready(sandbox);
    return 0;
}

static void sandbox_release(struct sandbox *sandbox)
{
    for (struct socket_order *answer; (answer = sandbox->answers); free(answer)) {
        sandbox->answers = answer->next;
        event_free(answer->due);
    }
    speaker = speaker == sandbox ? NULL : speaker;
    event_free(sandbox->readable);
    fd_drop(&sandbox->stream);
    fd_drop(&sandbox->line[0]);
    fd_drop(&sandbox->line[1]);
    buffer_drop(&sandbox->inbox);
    free(sandbox);
}

/* Only what a model service asks for, and on a port of the kernel's choice. */
static int open_socket(struct socket_spec spec)
{
    if (spec.kind != SOCKET_STREAM)
        return -EPERM;
    int opened = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    listening = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    PROVE(bind(opened, (struct sockaddr *)&listening, sizeof listening) == 0);
    PROVE(getsockname(opened, (struct sockaddr *)&listening, &(socklen_t){sizeof listening}) == 0);
    return opened;
}

static void on_due(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct socket_order *answer = context;
    if (answer->measured)
        answer->measured(answer->context, &(struct sandbox_usage){.cpu_us = 1, .memory_kb = 1});
    else if (answer->ended)
        answer->ended(answer->context);
    else
        answer->opened(answer->context, open_socket(answer->spec));
}

static struct socket_order *answer_soon(struct sandbox *sandbox, struct socket_order model)
{
    struct socket_order *answer = NEW(struct socket_order);
    *answer = model;
    answer->next = sandbox->answers;
    answer->due = event_new(isolation.loop, -1, 0, on_due, answer);
    event_active(answer->due, 0, 0);
    return sandbox->answers = answer;
}

static void cancel_answer(struct socket_order *answer)
{
    (void)event_del(answer->due);
}

static void sandbox_measure(struct sandbox *sandbox, sandbox_measured *done, void *context)
{
    for (struct socket_order *answer = sandbox->answers; answer; answer = answer->next)
        if (answer->measured && answer->context == context)
            cancel_answer(answer);
    (void)answer_soon(sandbox, (struct socket_order){.measured = done, .context = context});
}

static void sandbox_end(struct sandbox *sandbox, void (*ended)(void *context), void *context)
{
    (void)answer_soon(sandbox, (struct socket_order){.ended = ended, .context = context});
}

static struct socket_order *sandbox_open_socket(struct sandbox *sandbox, struct socket_spec spec,
                                                socket_opened *done, void *context)
{
    return answer_soon(sandbox,
                       (struct socket_order){.opened = done, .spec = spec, .context = context});
}

static int sandbox_line(struct sandbox *sandbox)
{
    return sandbox->line[0];
}

static void sandbox_pause(UNUSED struct sandbox *sandbox, UNUSED bool paused)
{
}

static int disk_measure(UNUSED struct realm *realm, UNUSED const char *disk,
                        UNUSED struct error *err)
{
    int ends[2];
    PROVE(pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0);
    PROVE(fd_write_all(ends[1], &(struct disk_usage){0}, sizeof(struct disk_usage)) == 0);
    fd_drop(&ends[1]);
    return ends[0];
}

static void on_up(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    static const struct isolation_traits traits = {
        .enforcement = "cgroup v2", .has_memory_xattrs = true, .root_uids = 65536};
    const struct realm *realm = context;
    realm->events.up(realm->events.context, &traits);
}

static int realm_open(UNUSED struct isolation *own, UNUSED const struct realm_spec *spec,
                      struct realm_events events, struct realm **out, UNUSED struct error *err)
{
    struct realm *realm = *out = NEW(struct realm);
    *realm = (struct realm){events, event_new(isolation.loop, -1, 0, on_up, realm)};
    event_active(realm->up, 0, 0);
    return 0;
}

static void realm_close(struct realm *realm)
{
    event_free(realm->up);
    free(realm);
}

static int open_isolation(struct event_base *loop, UNUSED const struct isolation_config *config,
                          struct isolation **out, UNUSED struct error *err)
{
    isolation.loop = loop;
    *out = &isolation;
    return 0;
}

static void close_isolation(UNUSED struct isolation *own)
{
}

static int shed_privileges(UNUSED struct error *err)
{
    return 0;
}

static int unprivileged_id(uid_t *out, UNUSED struct error *err)
{
    *out = (uid_t)-1;
    return 0;
}

static int refuse_to_open(UNUSED struct event_base *loop,
                          UNUSED const struct isolation_config *config,
                          UNUSED struct isolation **out, struct error *err)
{
    return error_set(err, ENOENT, "it is not set up");
}

const struct isolation_class native_isolation = {
    .name = "native",
    .abilities = ABILITY_ALL,
    .open = open_isolation,
    .close = close_isolation,
    .shed_privileges = shed_privileges,
    .unprivileged_id = unprivileged_id,
    .realm_open = realm_open,
    .realm_close = realm_close,
    .sandbox_create = sandbox_create,
    .sandbox_measure = sandbox_measure,
    .sandbox_open_socket = sandbox_open_socket,
    .sandbox_cancel_socket = cancel_answer,
    .sandbox_line = sandbox_line,
    .sandbox_release = sandbox_release,
    .sandbox_end = sandbox_end,
    .sandbox_pause = sandbox_pause,
    .disk_measure = disk_measure,
};
const struct isolation_class gvisor_isolation = {.name = "gvisor", .open = refuse_to_open};
const struct isolation_class wasm_isolation = {.name = "wasm", .open = refuse_to_open};
