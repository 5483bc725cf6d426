#include "guest/standby.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

#define MAX_OUTPUT_KEPT (4 * KIB)

static _Noreturn void become_interpreter(char **command, const int theirs[STREAM_COUNT + 1])
{
    static const int numbers[] = {0, 1, 2, RUNTIME_CHANNEL_FD, STANDBY_FD};
    sigset_t none;
    sigemptyset(&none);
    if (setsid() >= 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
        fd_arrange(theirs, numbers, COUNT(numbers)) == 0)
        execv(command[0], command);
    dprintf(STDERR_FILENO, "cannot start %s: %s\n", command[0], strerror(errno));
    _exit(127);
}

/* Keeps the last `limit` bytes. Returns false if there were no more. */
static bool read_more(int fd, struct buffer *text, size_t limit)
{
    ssize_t got = read(fd, buffer_reserve(text, 4 * KIB), 4 * KIB);
    buffer_commit(text, got > 0 ? (size_t)got : 0);
    if (text->size > limit)
        buffer_consume(text, text->size - limit);
    return got > 0;
}

/* False if the socket ends first. What the preloads print is no part of the run's output. */
static bool await_line(int socket, const int ours[STREAM_COUNT], struct buffer *line,
                       struct buffer *output)
{
    struct pollfd watched[] = {
        {socket, POLLIN, 0}, {ours[STREAM_STDOUT], POLLIN, 0}, {ours[STREAM_STDERR], POLLIN, 0}};
    buffer_truncate(line, 0);
    while (!span_ends_with_any_case(buffer_span(line), "\n")) {
        if (poll(watched, COUNT(watched), -1) < 0 && errno != EINTR)
            return false;
        for (size_t i = 1; i < COUNT(watched); i++)
            while (read_more(watched[i].fd, output, MAX_OUTPUT_KEPT))
                continue;
        if (watched[0].revents && !read_more(socket, line, FRAME_MAX_PAYLOAD))
            return false;
    }
    return true;
}

static bool converse(int socket, const int ours[STREAM_COUNT], pid_t *child, struct buffer *output)
{
    AUTO(buffer_drop) struct buffer line = {0};
    char order = 0;
    if (!await_line(socket, ours, &line, output) ||
        fd_write_all(STDOUT_FILENO, line.data, line.size) < 0 ||
        TEMP_FAILURE_RETRY(read(INIT_SERVER_FD, &order, 1)) != 1 || write(socket, &order, 1) != 1 ||
        !await_line(socket, ours, &line, output))
        return false;
    *child = (pid_t)strtol(line.data, NULL, 10);
    return true;
}

int standby_start(char **command, pid_t *child, int ours[STREAM_COUNT], struct error *err)
{
    int theirs[STREAM_COUNT + 1];
    int ends[2];
    if (streams_create(theirs, ours) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "create the interpreter's streams");
    AUTO(fd_drop) int socket = ends[0];
    theirs[STREAM_COUNT] = ends[1];
    *child = fork();
    if (*child == 0)
        become_interpreter(command, theirs);
    for (size_t i = 0; i < COUNT(theirs); i++)
        fd_drop(&theirs[i]);
    if (*child < 0)
        return error_errno(err, "start the interpreter");

    AUTO(buffer_drop) struct buffer output = {0};
    if (converse(socket, ours, child, &output))
        return 0;
    struct span reason = interpreter_last_words(buffer_span(&output));
    return error_set(err, ECHILD, "%.*s", (int)reason.size, reason.data);
}
