#include "guest/service/relay.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "base/memory.h"
#include "guest/service/service.h"

/* More than a terminal holds. Its FIONREAD leaves out what the kernel has yet to pass along. */
#define TERMINAL_CAPACITY (128 * KIB)

static bool has_terminal(const struct child *child)
{
    return child->options.terminal.columns > 0;
}

static void owe(struct child *child, enum stream stream)
{
    struct relay_stream *source = &child->relay.streams[stream];
    int waiting = 0;
    if (!watcher_is_active(&source->watcher))
        source->owed = 0;
    else if (stream == STREAM_STDOUT && has_terminal(child))
        source->owed = TERMINAL_CAPACITY;
    else if (ioctl(source->watcher.fd, FIONREAD, &waiting) == 0)
        source->owed = (size_t)waiting;
}

void relay_owe_everything(struct child *child)
{
    /* The channel first, so that whatever was written before those bytes is counted too. */
    owe(child, STREAM_CHANNEL);
    owe(child, STREAM_STDOUT);
    owe(child, STREAM_STDERR);
}

/* Returns how many bytes it moved. There must be credit. */
static size_t forward(struct child *child, enum stream stream, size_t most)
{
    struct relay *relay = &child->relay;
    struct watcher *source = &relay->streams[stream].watcher;
    if (!watcher_is_active(source))
        return 0;
    most = most < relay->credit ? most : relay->credit;
    ssize_t got =
        read(source->fd, service_scratch, most < MESSAGE_MAX_BODY ? most : MESSAGE_MAX_BODY);
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN)
            watcher_stop(source);
        return 0;
    }
    relay->credit -= (size_t)got;
    child_send(child, MESSAGE_DATA, stream, (struct span){service_scratch, (size_t)got});
    return (size_t)got;
}

/* Returns whether nothing is owed any more. */
static bool pay(struct child *child)
{
    for (enum stream stream = STREAM_STDOUT; stream < STREAM_COUNT; stream++)
        for (size_t *owed = &child->relay.streams[stream].owed; *owed > 0;) {
            if (child->relay.credit == 0)
                return false;
            size_t moved = forward(child, stream, *owed);
            *owed = moved > 0 ? *owed - moved : 0;
        }
    return true;
}

/* Bytes for a stream that the child has closed are thrown away. */
static void pour(struct child *child, enum stream stream)
{
    struct relay_stream *sink = &child->relay.streams[stream];
    size_t taken = sink->pending.size;
    if (taken > 0 && watcher_is_active(&sink->watcher)) {
        ssize_t sent = write(sink->watcher.fd, sink->pending.data, sink->pending.size);
        if (sent >= 0 || errno == EAGAIN)
            taken = sent > 0 ? (size_t)sent : 0;
    }
    buffer_consume(&sink->pending, taken);
    sink->earned += taken;
    if (sink->earned >= SERVICE_WINDOW / 4) {
        uint32_t credit = (uint32_t)sink->earned;
        child_send(child, MESSAGE_CREDIT, stream, BODY_OF(credit));
        sink->earned = 0;
    }
    if (sink->pending.size > 0)
        return;
    buffer_drop(&sink->pending);
    if (sink->ending && stream == STREAM_STDIN)
        watcher_stop(&sink->watcher);
    else if (sink->ending && watcher_is_active(&sink->watcher))
        (void)shutdown(sink->watcher.fd, SHUT_WR);
    sink->ending = false;
}

void relay_advance(struct child *child)
{
    struct relay *relay = &child->relay;
    if (!child->started)
        return;
    pour(child, STREAM_STDIN);
    pour(child, STREAM_CHANNEL);
    if (pay(child)) {
        for (; relay->flushes > 0; relay->flushes--)
            child_send(child, MESSAGE_FLUSHED, 0, (struct span){0});
        if (child->exited) {
            child_send(child, MESSAGE_EXITED, 0, BODY_OF(child->exit));
            child_free(child);
            return;
        }
    }
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        relay->streams[stream].watcher.events =
            (short)((stream != STREAM_STDIN && relay->credit > 0 ? POLLIN : 0) |
                    (relay->streams[stream].pending.size > 0 ? POLLOUT : 0));
}

static void on_stream(void *context, short ready)
{
    struct relay_stream *ready_stream = context;
    struct child *child = ready_stream->child;
    enum stream stream = (enum stream)(ready_stream - child->relay.streams);
    /* With credit in hand nothing is owed, since relay_advance would have paid it. */
    bool readable = (ready & ~POLLOUT) && child->relay.credit > 0;
    if (stream == STREAM_STDIN && (ready & (POLLHUP | POLLERR))) {
        watcher_stop(&ready_stream->watcher);
    } else if (readable && stream == STREAM_CHANNEL) {
        relay_owe_everything(child);
        ready_stream->owed = ready_stream->owed ?: 1; /* to find the end */
    } else if (readable && stream != STREAM_STDIN) {
        (void)forward(child, stream, MESSAGE_MAX_BODY);
    }
    relay_advance(child);
}

void relay_open(struct child *child, const int streams[STREAM_COUNT])
{
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
        struct relay_stream *opened = &child->relay.streams[stream];
        opened->child = child;
        if (streams[stream] >= 0)
            watcher_start(&opened->watcher, &child->service->watchers, streams[stream], 0,
                          on_stream, opened);
    }
}

static void on_leftover_output(void *context, UNUSED short ready)
{
    struct watcher *drain = context;
    ssize_t got = read(drain->fd, service_scratch, sizeof service_scratch);
    if (got == 0 || (got < 0 && errno != EAGAIN)) {
        watcher_stop(drain);
        free(drain);
    }
}

void relay_close(struct child *child)
{
    /* Closing a pipe would kill a background job at its next write. */
    bool drains = child->kind != PROCESS_FILES && !has_terminal(child);
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
        struct relay_stream *closed = &child->relay.streams[stream];
        buffer_drop(&closed->pending);
        if (drains && (stream == STREAM_STDOUT || stream == STREAM_STDERR) &&
            watcher_is_active(&closed->watcher)) {
            struct watcher *drain = NEW(struct watcher);
            watcher_start(drain, &child->service->watchers, watcher_release(&closed->watcher),
                          POLLIN, on_leftover_output, drain);
        }
        watcher_stop(&closed->watcher);
    }
}

/* Negative if there is none. */
static int terminal_of(const struct child *child)
{
    const struct watcher *master = &child->relay.streams[STREAM_STDOUT].watcher;
    return has_terminal(child) && watcher_is_active(master) ? master->fd : -1;
}

pid_t relay_foreground_group(const struct child *child)
{
    pid_t group = terminal_of(child) < 0 ? -1 : tcgetpgrp(terminal_of(child));
    return group > 0 ? group : child->pid;
}

static void resize(const struct child *child, struct winsize size)
{
    int terminal = terminal_of(child);
    /*
     * gVisor neither names the foreground group to the master's side, nor tells it of the change.
     */
    if (ioctl(terminal, TIOCSWINSZ, &size) == 0 && tcgetpgrp(terminal) < 0 && child->pid > 0) {
        AUTO(family_drop) struct family family = {0};
        family_signal(&family, child->pid, SIGWINCH, true);
    }
}

static void end_input(struct child *child, struct relay_stream *input)
{
    struct termios modes;
    if (input != &child->relay.streams[STREAM_STDIN] || !has_terminal(child))
        input->ending = true;
    else if (tcgetattr(terminal_of(child), &modes) == 0)
        buffer_add(&input->pending, &modes.c_cc[VEOF], 1);
}

void relay_obey(struct child *child, const struct message *message)
{
    struct relay *relay = &child->relay;
    struct relay_stream *input =
        &relay->streams[message->detail == STREAM_CHANNEL ? STREAM_CHANNEL : STREAM_STDIN];
    uint32_t credit = 0;
    struct terminal_size size;
    if (message->type == MESSAGE_DATA) {
        buffer_add_span(&input->pending, message->body);
    } else if (message->type == MESSAGE_END_INPUT) {
        end_input(child, input);
    } else if (message->type == MESSAGE_CREDIT) {
        if (message_read_body(message, &credit, sizeof credit))
            relay->credit += credit;
    } else if (message->type == MESSAGE_RESIZE) {
        if (message_read_body(message, &size, sizeof size))
            resize(child, (struct winsize){.ws_row = size.rows, .ws_col = size.columns});
    } else if (message->type == MESSAGE_FLUSH) {
        relay->flushes++;
        if (!child->exited)
            relay_owe_everything(child);
    }
    relay_advance(child);
}
