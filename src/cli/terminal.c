#include "cli/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"

#define INSISTENCE_MS 2000

/* Global, since signal handlers need them. */
static struct termios saved_modes;
static volatile sig_atomic_t is_raw;
static int signal_pipe[2];

void terminal_make_raw(void)
{
    if (tcgetattr(STDIN_FILENO, &saved_modes) < 0)
        return;
    struct termios raw = saved_modes;
    cfmakeraw(&raw);
    is_raw = true;
    (void)tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void terminal_restore(void)
{
    if (is_raw)
        (void)tcsetattr(STDIN_FILENO, TCSANOW, &saved_modes);
    is_raw = false;
}

static void on_signal(int signal)
{
    static double interrupted_ms = -INSISTENCE_MS;
    int saved_errno = errno;
    if (signal == SIGTERM || signal == SIGHUP ||
        (signal == SIGINT && clock_ms() - interrupted_ms < INSISTENCE_MS)) {
        terminal_restore();
        _exit(128 + signal);
    }
    if (signal == SIGINT)
        interrupted_ms = clock_ms();
    UNUSED ssize_t written = write(signal_pipe[1], &(char){(char)signal}, 1);
    errno = saved_errno;
}

int terminal_catch_signals(struct error *err)
{
    static const int caught[] = {SIGINT, SIGQUIT, SIGWINCH, SIGTERM, SIGHUP};
    if (pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, "catch signals");
    for (size_t i = 0; i < COUNT(caught); i++) {
        /* What nohup or a shell's background job ignores stays ignored. */
        struct sigaction action;
        if (sigaction(caught[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            (void)sigaction(caught[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
    return signal_pipe[0];
}

struct terminal_size terminal_measure(void)
{
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && size.ws_row > 0)
            return (struct terminal_size){.columns = size.ws_col, .rows = size.ws_row};
    return (struct terminal_size){.columns = 80, .rows = 24};
}
