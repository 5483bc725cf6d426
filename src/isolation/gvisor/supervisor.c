/*
 * hutch-gvisor: process 1 of a native sandbox that holds gVisor. See briefing.h. Its arguments are
 * the host paths that the realm shows. It reads nothing that a guest has written.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/kernel.h"
#include "guest/standby.h"
#include "isolation/gvisor/bundle.h"
#include "isolation/gvisor/checkpoint.h"
#include "isolation/gvisor/runsc.h"

/* A folder that no guest can have replaced. */
#define BUILDING_SITE "/dev/pts"

static int read_briefing(struct bundle *bundle, struct packet_fds *checkpoint, struct error *err)
{
    static char lists[MAX_BRIEFED_SIZE];
    struct briefing *briefing = &bundle->briefing;
    if (packet_receive(INIT_SERVER_FD, briefing, sizeof *briefing, checkpoint) != sizeof *briefing)
        return error_set(err, EPROTO, "gVisor was given no briefing");
    size_t size = (size_t)briefing->arguments_size + briefing->variables_size;
    if (size > sizeof lists ||
        (size > 0 && recv(INIT_SERVER_FD, lists, size, MSG_WAITALL) != (ssize_t)size))
        return error_set(err, EPROTO, "gVisor's briefing is not whole");
    bundle->arguments = (struct span){lists, briefing->arguments_size};
    bundle->variables = (struct span){lists + briefing->arguments_size, briefing->variables_size};
    return 0;
}

/*
 * runsc trusts its surroundings (/tmp, /proc, /sys, /etc), and a root guest may have written its
 * own. So runsc gets a root of its own, with the guest's set aside in it.
 */
static int enter_own_root(struct error *err)
{
    static const char *const folders[] = {GUEST_ROOT, (RUNSC_FOLDER), "/proc", "/tmp", "/dev"};
    const unsigned long plain = MS_NOSUID | MS_NODEV | MS_NOEXEC;
    if (mount("runsc", BUILDING_SITE, "tmpfs", plain, "mode=0755,size=4m,nr_inodes=256") < 0 ||
        chdir(BUILDING_SITE) < 0)
        return error_errno(err, "mount a root for runsc");
    for (size_t i = 0; i < COUNT(folders); i++)
        if (mkdir(folders[i] + 1, 0755) < 0)
            return error_errno(err, "make %s for runsc", folders[i]);
    if (mount(GUEST_PROGRAMS RUNSC_FOLDER, "." RUNSC_FOLDER, NULL, MS_BIND | MS_REC, NULL) < 0 ||
        mknod("dev/null", S_IFREG, 0) < 0 ||
        mount("/dev/null", "dev/null", NULL, MS_BIND, NULL) < 0 ||
        mount("proc", "proc", "proc", plain, NULL) < 0)
        return error_errno(err, "furnish runsc's root");
    /* The gofer serves all that is beneath the guest's root, to a sentry that may be subverted. */
    if (mount("none", "/proc", "tmpfs", plain | MS_RDONLY, "mode=0555") < 0)
        return error_errno(err, "hide /proc from the gofer");
    if (syscall(SYS_pivot_root, ".", "." GUEST_ROOT) < 0 || chdir("/") < 0)
        return error_errno(err, "pivot into runsc's root");
    return 0;
}

static int write_bundle(const struct bundle *bundle, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    bundle_write(&text, bundle);
    AUTO(fd_drop) int file = open("/config.json", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file < 0 || fd_write_all(file, text.data, text.size) < 0)
        return error_errno(err, "write the OCI bundle");
    return 0;
}

/* True once init has announced its interpreter, and false if it has failed instead. */
static bool await_announcement(int output, int stream, struct buffer *line)
{
    struct pollfd watched[] = {{output, POLLIN, 0}, {stream, POLLIN, 0}};
    while (!span_ends_with_any_case(buffer_span(line), "\n")) {
        if (poll(watched, COUNT(watched), -1) < 0 || !watched[0].revents)
            return false;
        ssize_t got = read(output, buffer_reserve(line, 4 * KIB), 4 * KIB);
        if (got <= 0 || line->size > FRAME_MAX_PAYLOAD)
            return false;
        buffer_commit(line, (size_t)got);
    }
    return true;
}

static int explain_trial(int stream, struct error *err)
{
    char bytes[sizeof *err];
    ssize_t got = recv(stream, bytes, sizeof bytes, MSG_DONTWAIT);
    struct span why =
        got > 0 ? span_from((struct span){bytes, (size_t)got}, sizeof(struct frame_header))
                : span_of("its sandbox died");
    return error_set(err, ECHILD, "%.*s", (int)why.size, why.data);
}

/* Init gets a stream of ours, on which it is never told to go on. */
static int hold_trial(struct runsc runsc, int output, struct error *err)
{
    AUTO(buffer_drop) struct buffer line = {0};
    AUTO(buffer_drop) struct buffer frame = {0};
    AUTO(packet_fds_drop) struct packet_fds checkpoint = {0};
    int stream[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) < 0)
        return error_errno(err, "create the trial's socket");
    runsc.input = stream[1];
    if (runsc_boot(&runsc, err) < 0)
        return error_result(err);
    (void)close(stream[1]);
    if (!await_announcement(output, stream[0], &line))
        return explain_trial(stream[0], err);
    /* An older runsc cannot, and then each sandbox boots. */
    runsc.input = STDIN_FILENO;
    if (*buffer_text(&line) == STANDBY_RENEWS && checkpoint_make_room(err) == 0 &&
        runsc_checkpoint(&runsc, err) == 0)
        checkpoint_seal(&checkpoint);
    frame_add(&frame, FRAME_READY, span_trim(span_from(buffer_span(&line), 1)));
    if (packet_send(INIT_SERVER_FD, frame.data, frame.size, &checkpoint) < 0)
        return error_errno(err, "report on the trial");
    return 0;
}

static int restore_or_boot(const struct runsc *runsc, const struct packet_fds *checkpoint,
                           struct error *err)
{
    if (checkpoint->count > 0) {
        if (checkpoint_lay_out(checkpoint, err) == 0 && runsc_restore(runsc, err) == 0)
            return 0;
        /* It fails if a file that it had open has changed. This reaches only our own sandbox. */
        (void)kill(-1, SIGKILL);
        while (wait(NULL) > 0)
            continue;
    }
    return runsc_boot(runsc, err);
}

static int start(struct bundle *bundle, struct error *err)
{
    AUTO(packet_fds_drop) struct packet_fds checkpoint = {0};
    int output[2];
    if (getpid() != 1)
        return error_set(err, EPERM, "this program is part of Hutch, which starts it by itself");
    if (read_briefing(bundle, &checkpoint, err) < 0 || enter_own_root(err) < 0 ||
        write_bundle(bundle, err) < 0)
        return error_result(err);
    if (pipe2(output, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    struct runsc runsc = {
        .briefing = &bundle->briefing, .input = INIT_SERVER_FD, .output = output[1]};
    return bundle->briefing.is_trial ? hold_trial(runsc, output[0], err)
                                     : restore_or_boot(&runsc, &checkpoint, err);
}

/*
 * The sentry and the gofer are ours now. When either ends, or a pause fails, so does the sandbox.
 */
static void watch(const struct briefing *briefing)
{
    const struct runsc runsc = {
        .briefing = briefing, .input = STDIN_FILENO, .output = STDOUT_FILENO};
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    (void)sigprocmask(SIG_BLOCK, &children, NULL);
    struct pollfd watched[] = {{briefing->on_disk ? GVISOR_PAUSE_FD : -1, POLLIN, 0},
                               {signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN, 0}};
    bool is_paused = false;
    while (waitpid(-1, NULL, WNOHANG) == 0 && poll(watched, COUNT(watched), -1) > 0) {
        struct signalfd_siginfo signal;
        bool wanted = false;
        if (read(watched[1].fd, &signal, sizeof signal) > 0 || !watched[0].revents)
            continue;
        if (read(GVISOR_PAUSE_FD, &wanted, sizeof wanted) != sizeof wanted ||
            (wanted != is_paused && runsc_pause(&runsc, wanted, &(struct error){0}) < 0) ||
            packet_send(GVISOR_PAUSE_FD, &wanted, sizeof wanted, NULL) < 0)
            return;
        is_paused = wanted;
    }
}

int main(UNUSED int count, char **arguments)
{
    struct bundle bundle = {.host_paths = arguments + 1};
    struct error err;
    if (start(&bundle, &err) < 0) {
        frame_send_failure(INIT_SERVER_FD, err.text);
        return EXIT_FAILURE;
    }
    (void)close(INIT_SERVER_FD);
    watch(&bundle.briefing);
    return EXIT_SUCCESS;
}
