#include "guest/standby.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"

#define MAX_OUTPUT_KEPT (4 * KIB)

static _Noreturn void become_interpreter(char **command, const int theirs[STREAM_COUNT + 1])
{
    static const int numbers[] = {0, 1, 2, RUNTIME_CHANNEL_FD, STANDBY_READY_FD};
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

/* What the preloads print is no part of the run's output. */
static void await_end_of(int ready, const int ours[STREAM_COUNT], struct buffer *modules,
                         struct buffer *output)
{
    struct pollfd watched[] = {
        {ready, POLLIN, 0}, {ours[STREAM_STDOUT], POLLIN, 0}, {ours[STREAM_STDERR], POLLIN, 0}};
    while (poll(watched, COUNT(watched), -1) > 0) {
        for (size_t i = 1; i < COUNT(watched); i++)
            while (watched[i].revents && read_more(watched[i].fd, output, MAX_OUTPUT_KEPT))
                continue;
        if (watched[0].revents && !read_more(ready, modules, FRAME_MAX_PAYLOAD))
            return;
    }
}

int standby_start(char **command, pid_t *child, int ours[STREAM_COUNT], struct buffer *modules,
                  struct error *err)
{
    int theirs[STREAM_COUNT + 1];
    int ends[2];
    if (streams_create(theirs, ours) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create the interpreter's streams");
    AUTO(fd_drop) int ready = ends[0];
    theirs[STREAM_COUNT] = ends[1];
    *child = fork();
    if (*child == 0)
        become_interpreter(command, theirs);
    for (size_t i = 0; i < COUNT(theirs); i++)
        fd_drop(&theirs[i]);
    if (*child < 0)
        return error_errno(err, "start the interpreter");

    AUTO(buffer_drop) struct buffer output = {0};
    await_end_of(ready, ours, modules, &output);
    if (span_ends_with_any_case(buffer_span(modules), "\n")) {
        buffer_truncate(modules, modules->size - 1);
        return 0;
    }
    struct span reason = interpreter_last_words(buffer_span(&output));
    return error_set(err, ECHILD, "%.*s", (int)reason.size, reason.data);
}
