#include "engine/guest.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/memory.h"
#include "engine/disks.h"

struct guest {
    const struct isolation_class *class;
    struct sandbox *sandbox; /* NULL once dropped from within a callback */
    struct disk *disk;
    int stream;
    struct event *readable;
    struct event *writable;
    struct guest_listener listener;
    struct buffer inbox;
    struct buffer outbox;
    size_t sent;
    bool dispatching;
};

static void free_guest(struct guest *guest)
{
    event_free(guest->readable);
    event_free(guest->writable);
    fd_drop(&guest->stream);
    buffer_drop(&guest->inbox);
    buffer_drop(&guest->outbox);
    free(guest);
}

static void on_readable(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct guest *guest = context;
    char bytes[FRAME_MAX_PAYLOAD];
    ssize_t got = recv(fd, bytes, sizeof bytes, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    buffer_add(&guest->inbox, bytes, got > 0 ? (size_t)got : 0);

    guest->dispatching = true;
    struct span rest = buffer_span(&guest->inbox);
    struct frame frame;
    int found = 0;
    while (guest->listener.frame && (found = frame_next(&rest, &frame)) > 0)
        guest->listener.frame(guest->listener.context, &frame);
    buffer_consume(&guest->inbox, guest->inbox.size - rest.size);
    if (guest->inbox.size == 0)
        buffer_drop(&guest->inbox);
    if (guest->listener.closed && (got <= 0 || found < 0)) {
        struct guest_listener listener = guest->listener;
        guest_stop_listening(guest);
        listener.closed(listener.context);
    }
    guest->dispatching = false;
    if (!guest->sandbox)
        free_guest(guest);
}

/* A failure to write shows again on the reading side, after whatever init said last. */
static void write_outbox(struct guest *guest)
{
    ssize_t sent =
        send(guest->stream, guest->outbox.data + guest->sent, guest_backlog(guest), MSG_NOSIGNAL);
    guest->sent += sent > 0 ? (size_t)sent : 0;
    if (guest_backlog(guest) > 0 && (sent >= 0 || errno == EAGAIN || errno == EINTR)) {
        (void)event_add(guest->writable, NULL);
        return;
    }
    buffer_drop(&guest->outbox);
    guest->sent = 0;
}

static void on_writable(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct guest *guest = context;
    write_outbox(guest);
    if (guest_backlog(guest) == 0 && guest->listener.sent)
        guest->listener.sent(guest->listener.context);
}

int guest_create(const struct guest_host *host, const struct sandbox_spec *spec,
                 struct guest_listener listener, struct guest **out, struct error *err)
{
    struct sandbox *sandbox = NULL;
    int stream = -1;
    if (host->class->sandbox_create(host->realm, spec, &sandbox, &stream, err) < 0)
        return error_result(err);
    struct guest *guest = NEW(struct guest);
    *guest = (struct guest){
        .class = host->class, .sandbox = sandbox, .stream = stream, .listener = listener};
    guest->readable = event_new(host->loop, stream, EV_READ | EV_PERSIST, on_readable, guest);
    guest->writable = event_new(host->loop, stream, EV_WRITE, on_writable, guest);
    (void)event_add(guest->readable, NULL);
    *out = guest;
    return 0;
}

int guest_create_on_disk(const struct guest_host *host, struct sandbox_spec spec,
                         struct guest_listener listener, struct guest **out, struct error *err)
{
    AUTO(disk_release) struct disk *disk = disk_create(host->disks, err);
    if (!disk)
        return error_result(err);
    spec.storage.disk = disk_path(disk);
    if (guest_create(host, &spec, listener, out, err) < 0)
        return error_result(err);
    (*out)->disk = disk_hold(host->disks, disk_id(disk));
    return 0;
}

struct disk *guest_disk(const struct guest *guest)
{
    return guest->disk;
}

void guest_listen(struct guest *guest, struct guest_listener listener)
{
    guest->listener = listener;
}

void guest_stop_listening(struct guest *guest)
{
    guest->listener = (struct guest_listener){0};
    (void)event_del(guest->readable);
}

void guest_send(struct guest *guest, struct buffer *frames)
{
    if (guest_backlog(guest) == 0) {
        guest->outbox = buffer_take(frames);
        write_outbox(guest);
        return;
    }
    buffer_consume(&guest->outbox, guest->sent);
    guest->sent = 0;
    buffer_add_span(&guest->outbox, buffer_span(frames));
    buffer_drop(frames);
}

size_t guest_backlog(const struct guest *guest)
{
    return guest->outbox.size - guest->sent;
}

bool guest_was_booted(const struct guest *guest)
{
    return guest->class->boots;
}

void guest_doze(struct guest *guest)
{
    if (guest->class->boots)
        guest->class->sandbox_doze(guest->sandbox);
}

void guest_claim(struct guest *guest)
{
    if (guest->class->boots)
        guest->class->sandbox_claim(guest->sandbox);
}

void guest_measure(struct guest *guest, sandbox_measured *done, void *context)
{
    guest->class->sandbox_measure(guest->sandbox, done, context);
}

struct socket_order *guest_open_socket(struct guest *guest, struct socket_spec spec,
                                       socket_opened *done, void *context)
{
    return guest->class->sandbox_open_socket(guest->sandbox, spec, done, context);
}

int guest_line(const struct guest *guest)
{
    return guest->class->sandbox_line ? guest->class->sandbox_line(guest->sandbox) : -1;
}

void guest_cancel_socket(struct guest *guest, struct socket_order **order)
{
    if (*order)
        guest->class->sandbox_cancel_socket(*order);
    *order = NULL;
}

int guest_fork(struct guest *guest, struct template *template, const char *door, int *report,
               struct error *err)
{
    if (!guest->class->sandbox_fork)
        return error_set(err, ENOTSUP, "this isolation cannot fork into a running sandbox");
    return guest->class->sandbox_fork(guest->sandbox, template, door, report, err);
}

void guest_pause(struct guest *guest, bool paused)
{
    guest->class->sandbox_pause(guest->sandbox, paused);
}

void guest_end(struct guest *guest, void (*ended)(void *context), void *context)
{
    guest_stop_listening(guest);
    guest->class->sandbox_end(guest->sandbox, ended, context);
}

void guest_drop(struct guest **guest)
{
    struct guest *dropped = *guest;
    *guest = NULL;
    if (!dropped)
        return;
    guest_stop_listening(dropped);
    dropped->class->sandbox_release(dropped->sandbox);
    dropped->sandbox = NULL;
    disk_release(&dropped->disk);
    if (!dropped->dispatching)
        free_guest(dropped);
}
