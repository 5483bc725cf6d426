/*
 * Process 1 of a sandbox. It starts with no more rights than the guest, and the server
 * distrusts it just as much.
 *
 * It writes the run's files, then either starts the command, after any compiler, or hands the call
 * to an interpreter that is waiting: a template's fork, or under gVisor a standby. It relays the
 * program's streams until the program ends, sends the artifacts, and waits to be killed: tearing
 * down is the builder's to time. In a long-lived sandbox it execs the service instead.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/packet.h"
#include "guest/cpu_wait.h"
#include "guest/program.h"
#include "guest/service_protocol.h"
#include "guest/standby.h"
#include "guest/workspace.h"

/* After so little output, more is left to gather: waking for each line would slow the writer. */
#define TRICKLE_SIZE KIB
#define GATHERING_NS 200000

/* Bytes on their way into one of the program's streams. */
struct feed {
    struct buffer bytes;
    size_t sent;
};

struct init {
    int door;
    int child_signals;
    int streams[STREAM_COUNT];
    struct buffer from_server;
    struct buffer to_server;
    struct buffer from_channel;
    struct buffer compiler; /* the words of a command that comes first, until it has succeeded */
    struct buffer arguments;
    struct buffer variables;
    struct buffer directory;
    struct feed input;
    struct feed call;
    struct workspace workspace;
    struct artifact_rules artifact_rules;
    pid_t child;               /* zero when the program is a fork */
    struct cpu_wait *cpu_wait; /* NULL unless the server asked */
    bool gathering;
    bool started;
    bool ended;
    struct frame_end end;
};

static void flush(struct init *init)
{
    if (fd_write_all(INIT_SERVER_FD, init->to_server.data, init->to_server.size) < 0)
        _exit(EXIT_FAILURE);
    buffer_truncate(&init->to_server, 0);
}

static void send_frame(void *context, enum frame_type type, struct span payload)
{
    struct init *init = context;
    frame_add(&init->to_server, type, payload);
    if (init->to_server.size >= FRAME_MAX_PAYLOAD)
        flush(init);
}

/* Discards what the server still sends, so that it is never blocked from reading our last words. */
static _Noreturn void wait_for_death(struct init *init)
{
    flush(init);
    char *discarded = buffer_reserve(&init->from_server, 4 * KIB);
    while (read(INIT_SERVER_FD, discarded, 4 * KIB) > 0)
        continue;
    _exit(EXIT_SUCCESS);
}

static _Noreturn void fail(struct init *init, const char *text)
{
    send_frame(init, FRAME_FAILED, span_of(text));
    wait_for_death(init);
}

static void end_with(struct init *init, struct frame_end end)
{
    if (!init->ended)
        init->end = end;
    init->ended = true;
}

/* An image may name a folder that it lacks. */
static void enter_directory(const struct buffer *directory)
{
    if (directory->size == 0)
        return;
    (void)file_make_parents(AT_FDCWD, directory->data, 0755, &(struct error){0});
    if (chdir(directory->data) == 0)
        return;
    dprintf(STDERR_FILENO, "cannot enter the image's WORKDIR, %.200s: %s\n", directory->data,
            strerror(errno));
    _exit(127);
}

static _Noreturn void exec_command(const struct init *init, const char *program,
                                   const struct buffer *words, const int theirs[STREAM_COUNT])
{
    static const int numbers[STREAM_COUNT] = {0, 1, 2, RUNTIME_CHANNEL_FD};
    char **arguments = buffer_entries(words);
    sigset_t none;
    sigemptyset(&none);
    size_t count = init->call.bytes.size > 0 ? STREAM_COUNT : STREAM_CHANNEL;
    if (setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
        fd_arrange(theirs, numbers, count) == 0) {
        enter_directory(&init->directory);
        execve(program, arguments, buffer_entries(&init->variables));
    }
    dprintf(STDERR_FILENO, "cannot start %s: %s\n", arguments[0], strerror(errno));
    _exit(127);
}

static struct span search_path(const struct init *init)
{
    struct span rest = buffer_span(&init->variables);
    for (struct span variable; span_split(&rest, '\0', &variable);)
        if (span_starts_with(variable, "PATH="))
            return span_from(variable, strlen("PATH="));
    return (struct span){0};
}

static int start_command(struct init *init, struct error *err)
{
    const struct buffer *words = init->compiler.size > 0 ? &init->compiler : &init->arguments;
    bool is_path = strchr(words->data, '/');
    char found[PATH_MAX];
    if (!is_path && !program_find(words->data, search_path(init), found)) {
        send_frame(init, FRAME_MISSING, span_of(words->data));
        wait_for_death(init);
    }
    int theirs[STREAM_COUNT];
    if (streams_create(theirs, init->streams) < 0)
        return error_errno(err, "create the program's streams");
    init->child = fork();
    if (init->child < 0)
        return error_errno(err, "start the program");
    if (init->child == 0)
        exec_command(init, is_path ? words->data : found, words, theirs);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        fd_drop(&theirs[stream]);
    if (words == &init->compiler)
        fd_drop(&init->streams[STREAM_STDIN]);
    return 0;
}

static int start(struct init *init, struct span rules, struct error *err)
{
    if (rules.size != sizeof init->artifact_rules)
        return error_set(err, EPROTO, "a malformed START frame");
    memcpy(&init->artifact_rules, rules.data, rules.size);
    if (workspace_end_file(&init->workspace, err) < 0)
        return error_result(err);
    init->started = true;
    if (init->cpu_wait)
        init->cpu_wait->measured_ms = clock_ms();
    return init->arguments.size > 0 ? start_command(init, err) : 0;
}

/* A run's init stays small, since what only a long-lived sandbox needs is another program. */
static int become_service(struct init *init, struct error *err)
{
    if (workspace_end_file(&init->workspace, err) < 0)
        return error_result(err);
    if (init->directory.size > 0)
        (void)file_make_parents(AT_FDCWD, init->directory.data, 0755, &(struct error){0});
    execve(SERVICE_PROGRAM, (char *[]){"init", NULL}, (char *[]){NULL});
    return error_errno(err, "start " SERVICE_PROGRAM);
}

static int obey(struct init *init, const struct frame *frame, struct error *err)
{
    switch (frame->type) {
    case FRAME_FILE:
        return workspace_begin_file(&init->workspace, frame->payload, err);
    case FRAME_FILE_DATA:
        return workspace_write(&init->workspace, frame->payload, err);
    case FRAME_STDIN:
        buffer_add_span(&init->input.bytes, frame->payload);
        return 0;
    case FRAME_CALL:
        buffer_add_span(&init->call.bytes, frame->payload);
        return 0;
    case FRAME_ARGUMENT:
        buffer_add_span(&init->arguments, frame->payload);
        return 0;
    case FRAME_VARIABLE:
        buffer_add_span(&init->variables, frame->payload);
        return 0;
    case FRAME_DIRECTORY:
        buffer_add_span(&init->directory, frame->payload);
        return 0;
    case FRAME_COMPILE:
        buffer_add_span(&init->compiler, frame->payload);
        return 0;
    case FRAME_FETCH:
        buffer_add_span(&init->workspace.fetched, frame->payload);
        return 0;
    case FRAME_CPU_WAIT:
        init->cpu_wait = init->cpu_wait ?: NEW(struct cpu_wait);
        return 0;
    case FRAME_START:
        return start(init, frame->payload, err);
    case FRAME_SERVE:
        return become_service(init, err);
    default:
        return error_set(err, EPROTO, "an unknown frame");
    }
}

static void read_server(struct init *init)
{
    struct buffer *inbox = &init->from_server;
    ssize_t got = read(INIT_SERVER_FD, buffer_reserve(inbox, FRAME_MAX_PAYLOAD), FRAME_MAX_PAYLOAD);
    if (got <= 0)
        _exit(EXIT_SUCCESS);
    buffer_commit(inbox, (size_t)got);
    struct span rest = buffer_span(inbox);
    struct error err;
    for (struct frame frame; !init->ended && frame_next(&rest, &frame) > 0;) {
        if (obey(init, &frame, &err) == 0)
            continue;
        if (err.code != ENOSPC)
            fail(init, err.text);
        init->artifact_rules.max_count = 0;
        end_with(init, (struct frame_end){.exit_code = 1});
    }
    buffer_consume(inbox, inbox->size - rest.size);
}

static void read_door(struct init *init)
{
    struct door_message message;
    struct packet_fds fds;
    if (packet_receive(init->door, &message, sizeof message, &fds) != sizeof message)
        fail(init, "the template stopped");
    if (message.type == DOOR_JOINED && fds.count == STREAM_COUNT) {
        memcpy(init->streams, fds.fd, sizeof init->streams);
        send_frame(init, FRAME_READY, (struct span){0});
    } else if (message.type == DOOR_EXITED && init->started) {
        end_with(init, message.end);
    } else if (message.type == DOOR_EXITED) {
        (void)snprintf(message.text, sizeof message.text,
                       "the interpreter ended early, with code %d", message.end.exit_code);
        fail(init, message.text);
    } else {
        message.text[sizeof message.text - 1] = '\0';
        fail(init, message.text);
    }
}

static void reap(struct init *init)
{
    struct signalfd_siginfo signal;
    if (read(init->child_signals, &signal, sizeof signal) < 0)
        return;
    int status = 0;
    struct rusage usage;
    for (pid_t pid; (pid = wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;)
        if (pid == init->child)
            end_with(init, frame_end_from_wait(status, &usage));
}

static void relay_reports(struct init *init)
{
    struct span rest = buffer_span(&init->from_channel);
    struct frame frame;
    int found = 0;
    while ((found = frame_next(&rest, &frame)) > 0) {
        if (frame.type == FRAME_RESULT || frame.type == FRAME_ERROR) {
            send_frame(init, frame.type, frame.payload);
        } else if (frame.type == FRAME_EXIT && frame.payload.size == sizeof init->end) {
            struct frame_end end;
            memcpy(&end, frame.payload.data, sizeof end);
            end_with(init, end);
        }
    }
    buffer_consume(&init->from_channel, init->from_channel.size - rest.size);
    if (found < 0)
        fd_drop(&init->streams[STREAM_CHANNEL]);
}

/* Returns how many bytes it moved. */
static size_t relay(struct init *init, enum stream stream)
{
    static char bytes[FRAME_MAX_PAYLOAD];
    ssize_t got = read(init->streams[stream], bytes, sizeof bytes);
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN)
            fd_drop(&init->streams[stream]);
        return 0;
    }
    if (stream == STREAM_CHANNEL) {
        buffer_add(&init->from_channel, bytes, (size_t)got);
        relay_reports(init);
    } else {
        send_frame(init, stream == STREAM_STDOUT ? FRAME_STDOUT : FRAME_STDERR,
                   (struct span){bytes, (size_t)got});
    }
    return (size_t)got;
}

/* Takes only what is there now: a background process could go on writing for ever. */
static void drain(struct init *init, enum stream stream)
{
    int waiting = 0;
    if (ioctl(init->streams[stream], FIONREAD, &waiting) < 0)
        return;
    for (size_t moved = 1; waiting > 0 && moved > 0; waiting -= (int)moved)
        moved = relay(init, stream);
}

/* Returns whether more remains to be written. */
static bool pour(struct feed *feed, int fd)
{
    if (feed->sent < feed->bytes.size) {
        ssize_t sent = write(fd, feed->bytes.data + feed->sent, feed->bytes.size - feed->sent);
        if (sent >= 0)
            feed->sent += (size_t)sent;
        else if (errno != EAGAIN)
            feed->sent = feed->bytes.size;
    }
    return feed->sent < feed->bytes.size;
}

/* Returns how long init may sleep, as poll takes it. */
static int report_time(struct init *init)
{
    if (!init->started || !init->cpu_wait)
        return -1;
    int left_ms = CPU_WAIT_INTERVAL_MS - (int)(clock_ms() - init->cpu_wait->measured_ms);
    if (left_ms > 0 && !init->ended)
        return left_ms;
    uint64_t ns = cpu_wait_advance(init->cpu_wait);
    send_frame(init, FRAME_CPU_WAIT, BODY_OF(ns));
    return CPU_WAIT_INTERVAL_MS;
}

static void serve_once(struct init *init)
{
    bool calling = false;
    int sleep_ms = report_time(init);
    if (init->started && init->compiler.size == 0) {
        if (!pour(&init->input, init->streams[STREAM_STDIN]))
            fd_drop(&init->streams[STREAM_STDIN]);
        calling = pour(&init->call, init->streams[STREAM_CHANNEL]);
    }
    flush(init);

    enum { SERVER = STREAM_COUNT, DOOR, SIGNALS };
    struct pollfd watched[] = {
        [STREAM_STDIN] = {init->started ? init->streams[STREAM_STDIN] : -1, POLLOUT, 0},
        [STREAM_STDOUT] = {init->streams[STREAM_STDOUT], POLLIN, 0},
        [STREAM_STDERR] = {init->streams[STREAM_STDERR], POLLIN, 0},
        [STREAM_CHANNEL] = {init->streams[STREAM_CHANNEL], calling ? POLLIN | POLLOUT : POLLIN, 0},
        [SERVER] = {INIT_SERVER_FD, POLLIN, 0},
        [DOOR] = {init->door, POLLIN, 0},
        [SIGNALS] = {init->child_signals, POLLIN, 0},
    };
    if (init->gathering)
        watched[STREAM_STDOUT].fd = watched[STREAM_STDERR].fd = -1;
    int ready = init->gathering
                    ? ppoll(watched, COUNT(watched), &(struct timespec){0, GATHERING_NS}, NULL)
                    : poll(watched, COUNT(watched), sleep_ms);
    if (ready < 0 && errno != EINTR)
        fail(init, "init cannot wait for the program");
    size_t output_size = 0;
    for (enum stream stream = STREAM_STDOUT; stream <= STREAM_STDERR; stream++)
        output_size += watched[stream].revents ? relay(init, stream) : 0;
    init->gathering = output_size > 0 && output_size < TRICKLE_SIZE;
    if (watched[STREAM_CHANNEL].revents & ~POLLOUT)
        (void)relay(init, STREAM_CHANNEL);
    if (watched[SERVER].revents)
        read_server(init);
    if (watched[DOOR].revents)
        read_door(init);
    if (watched[SIGNALS].revents)
        reap(init);
}

static void serve_command(struct init *init)
{
    while (!init->ended)
        serve_once(init);
    (void)report_time(init);
    for (enum stream stream = STREAM_STDOUT; stream < STREAM_COUNT; stream++)
        drain(init, stream);
}

static void leave_compiler(struct init *init)
{
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        fd_drop(&init->streams[stream]);
    buffer_drop(&init->compiler);
    init->ended = false;
    send_frame(init, FRAME_COMPILE, (struct span){0});
    flush(init);
    struct error err;
    if (start_command(init, &err) < 0)
        fail(init, err.text);
}

/* runsc hands on only the standard streams, and its kernel spares process 1 no signal. */
static int settle_in_gvisor(void)
{
    sigset_t all;
    sigfillset(&all);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (fd_arrange((int[]){null, 1, null, 0}, (int[]){0, 1, 2, INIT_SERVER_FD}, 4) < 0 ||
        fcntl(INIT_SERVER_FD, F_SETFL, 0) < 0)
        return -1;
    return sigprocmask(SIG_BLOCK, &all, NULL);
}

static void greet(struct init *init, char **standby_command)
{
    struct error err;
    if (*standby_command && standby_start(standby_command, &init->child, init->streams, &err) < 0)
        fail(init, err.text);
    if (dup2(STDIN_FILENO, STDOUT_FILENO) < 0) /* gVisor's pipe has served; this is /dev/null */
        fail(init, "init cannot close its output");
    send_frame(init, FRAME_READY, (struct span){0});
}

int main(int count, char **arguments)
{
    bool is_in_gvisor = count > 1 && strcmp(arguments[1], INIT_ON_STDIN) == 0;
    if (is_in_gvisor && settle_in_gvisor() < 0)
        return EXIT_FAILURE;
    bool has_door = fcntl(INIT_DOOR_FD, F_GETFD) >= 0;
    if (!has_door && errno != EBADF)
        return EXIT_FAILURE;
    struct init init = {
        .door = has_door ? INIT_DOOR_FD : -1,
        .streams = {-1, -1, -1, -1},
        .workspace = workspace_new(),
    };
    /* SIGPIPE needs no care: process 1 is spared every signal that it does not handle. */
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    init.child_signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || init.child_signals < 0 ||
        sigprocmask(SIG_BLOCK, &children, NULL) < 0)
        fail(&init, "init cannot protect itself");
    if (init.door < 0)
        greet(&init, arguments + (is_in_gvisor ? 2 : count));

    serve_command(&init);
    if (init.compiler.size > 0 && init.end.exit_code == 0) {
        leave_compiler(&init);
        serve_command(&init);
    }
    workspace_collect(&init.workspace, &init.artifact_rules, send_frame, &init);
    init.end.disk_full = init.end.exit_code != 0 && workspace_is_full();
    send_frame(&init, FRAME_END, BODY_OF(init.end));
    wait_for_death(&init);
}
