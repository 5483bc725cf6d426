#include "guest/service/spawn.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/service/users.h"

#define BIRTH_FD 3

static int lacks_descriptors(struct error *err)
{
    return error_set(err, EAGAIN,
                     "the sandbox cannot open another stream (%s); end some of its commands or "
                     "sessions, or raise limits.open_files",
                     strerror(errno));
}

static int open_terminal(struct stream_ends *ends, struct terminal_size size, struct error *err)
{
    int master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    ends->ours[STREAM_STDOUT] = master;
    if (master < 0 && errno == ENOSPC)
        return error_set(err, EAGAIN, "all the sandbox's terminals are in use; close one");
    char name[32];
    if (master < 0 || unlockpt(master) < 0 || ptsname_r(master, name, sizeof name) != 0)
        return lacks_descriptors(err);
    int terminal = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC);
    ends->theirs[STREAM_STDOUT] = terminal;
    ends->ours[STREAM_STDIN] = fcntl(master, F_DUPFD_CLOEXEC, 0);
    struct termios modes;
    if (terminal < 0 || ends->ours[STREAM_STDIN] < 0 || tcgetattr(terminal, &modes) < 0)
        return lacks_descriptors(err);
    modes.c_iflag |= IUTF8;
    (void)tcsetattr(terminal, TCSANOW, &modes);
    (void)ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = size.rows, .ws_col = size.columns});
    return 0;
}

int stream_ends_open(struct stream_ends *ends, const struct process_options *options,
                     struct error *err)
{
    *ends = (struct stream_ends){{-1, -1, -1, -1}, {-1, -1, -1, -1}};
    bool piped = options->terminal.columns == 0;
    if (!piped && open_terminal(ends, options->terminal, err) < 0)
        return error_result(err);
    const bool wanted[STREAM_COUNT] = {piped && options->has_input, piped,
                                       piped && !options->merges_output, options->has_channel};
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        int pair[2];
        if (wanted[stream]) {
            if ((stream == STREAM_CHANNEL ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)
                                          : pipe2(pair, O_CLOEXEC)) < 0)
                return lacks_descriptors(err);
            ends->theirs[stream] = pair[stream != STREAM_STDIN];
            ends->ours[stream] = pair[stream == STREAM_STDIN];
        }
        if (ends->ours[stream] >= 0 && fcntl(ends->ours[stream], F_SETFL, O_NONBLOCK) < 0)
            return lacks_descriptors(err);
    }
    return 0;
}

void stream_ends_drop(struct stream_ends *ends)
{
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        fd_drop(&ends->theirs[stream]);
        fd_drop(&ends->ours[stream]);
    }
}

void stream_ends_attach(struct stream_ends *ends, struct child *child, pid_t pid)
{
    child_attach(child, pid, ends->ours);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        (void)fd_take(&ends->ours[stream]);
}

pid_t spawn_fork(struct error *err)
{
    pid_t pid = fork();
    if (pid < 0)
        return error_set(err, EAGAIN,
                         "the sandbox cannot start another process; end some of its processes, "
                         "or raise limits.%s",
                         errno == EAGAIN ? "processes" : "memory_mb");
    if (pid == 0) {
        sigset_t none;
        sigemptyset(&none);
        if (setsid() < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
            _exit(EXIT_FAILURE);
    }
    return pid;
}

static int arrange_streams(const struct child *child, const struct stream_ends *ends, int *birth,
                           struct error *err)
{
    static const int numbers[] = {0, 1, 2, BIRTH_FD, RUNTIME_CHANNEL_FD};
    const int *theirs = ends->theirs;
    bool has_terminal = child->options.terminal.columns > 0;
    int output = theirs[STREAM_STDOUT];
    /* The service's own stdin is /dev/null. */
    int input = has_terminal ? output : theirs[STREAM_STDIN] >= 0 ? theirs[STREAM_STDIN] : 0;
    int sources[] = {input, output, theirs[STREAM_STDERR] >= 0 ? theirs[STREAM_STDERR] : output,
                     *birth, theirs[STREAM_CHANNEL]};
    /* Makes room for fd_arrange, should every descriptor be taken. */
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        (void)close(ends->ours[stream]);
    (void)close(INIT_SERVER_FD);
    if (fd_arrange(sources, numbers, COUNT(numbers) - !child->options.has_channel) < 0)
        return lacks_descriptors(err);
    *birth = BIRTH_FD;
    if (fcntl(BIRTH_FD, F_SETFD, FD_CLOEXEC) < 0 || (has_terminal && ioctl(0, TIOCSCTTY, 0) < 0))
        return error_errno(err, "set up the program's streams");
    return 0;
}

static int change_user(const struct child *child, struct error *err)
{
    struct user user;
    if (user_find(buffer_text(&child->request[PART_USER]), &user, err) < 0)
        return error_result(err);
    if (*user.name && (setenv("HOME", user.home, 0) < 0 || setenv("USER", user.name, 0) < 0 ||
                       setenv("LOGNAME", user.name, 0) < 0))
        return error_errno(err, "set the user's variables");
    /* Or else /dev/stdout and the like would be closed to it. */
    for (int fd = child->options.has_input ? 0 : 1; user.is_other && fd <= STDERR_FILENO; fd++)
        if (fchown(fd, user.uid, user.gid) < 0)
            break;
    return user_become(&user, err);
}

static int enter_folders(const struct child *child, struct error *err)
{
    struct span folders = buffer_span(&child->request[PART_FOLDER]);
    for (struct span folder; span_split(&folders, '\0', &folder);)
        if (chdir(folder.data) < 0)
            return error_set(err, EINVAL, "cannot enter the folder %.300s: %s", folder.data,
                             strerror(errno));
    return 0;
}

static _Noreturn void become_program(const struct child *child, const struct stream_ends *ends,
                                     int birth)
{
    char **arguments = buffer_entries(&child->request[PART_ARGUMENTS]);
    environ = buffer_entries(&child->request[PART_VARIABLES]);
    struct error err = {0};
    if (arrange_streams(child, ends, &birth, &err) == 0 && change_user(child, &err) == 0 &&
        enter_folders(child, &err) == 0) {
        execvp(arguments[0], arguments);
        (void)error_set(&err, errno == ENOENT ? ENOENT : ENOEXEC, "cannot start %.300s: %s",
                        arguments[0], strerror(errno));
    }
    (void)fd_write_all(birth, &err, sizeof err);
    _exit(EXIT_FAILURE);
}

static void on_birth(void *context, UNUSED short ready)
{
    struct child *child = context;
    struct error err;
    ssize_t got = read(child->birth.fd, &err, sizeof err);
    watcher_stop(&child->birth);
    if (got != sizeof err) {
        child_announce(child);
        return;
    }
    err.text[sizeof err.text - 1] = '\0';
    child_refuse(child, &err);
}

int spawn_program(struct child *child, struct error *err)
{
    if (child->request[PART_ARGUMENTS].size == 0)
        return error_set(err, EINVAL, "the command is empty");
    AUTO(stream_ends_drop) struct stream_ends ends;
    int pair[2];
    if (stream_ends_open(&ends, &child->options, err) < 0)
        return error_result(err);
    if (pipe2(pair, O_CLOEXEC | O_NONBLOCK) < 0)
        return lacks_descriptors(err);
    AUTO(fd_drop) int hear_birth = pair[0];
    AUTO(fd_drop) int tell_birth = pair[1];
    pid_t pid = spawn_fork(err);
    if (pid < 0)
        return error_result(err);
    if (pid == 0)
        become_program(child, &ends, tell_birth);
    stream_ends_attach(&ends, child, pid);
    watcher_start(&child->birth, &child->service->watchers, fd_take(&hear_birth), POLLIN, on_birth,
                  child);
    return 0;
}
