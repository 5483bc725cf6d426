/*
 * hutch-gvisor: process 1 of a native sandbox that holds gVisor. See briefing.h. Its arguments are
 * the host paths that the realm shows. It reads nothing that a guest has written.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/gvisor/bundle.h"
#include "isolation/native/orders.h"

/* A folder that no guest can have replaced. */
#define BUILDING_SITE "/dev/pts"
#define RUNSC_FOLDER "/" GVISOR_FOLDER
#define LOG_FILE "/runsc.log"

static int receive(void *bytes, size_t size, struct error *err)
{
    if (size > 0 && recv(INIT_SERVER_FD, bytes, size, MSG_WAITALL) != (ssize_t)size)
        return error_set(err, EPROTO, "gVisor's briefing was cut short");
    return 0;
}

static int read_briefing(struct bundle *bundle, struct error *err)
{
    static char lists[MAX_BRIEFED_SIZE];
    struct briefing *briefing = &bundle->briefing;
    if (receive(briefing, sizeof *briefing, err) < 0)
        return error_result(err);
    size_t size = (size_t)briefing->arguments_size + briefing->variables_size;
    if (size > sizeof lists)
        return error_set(err, EPROTO, "gVisor's briefing is too long");
    bundle->arguments = (struct span){lists, briefing->arguments_size};
    bundle->variables = (struct span){lists + briefing->arguments_size, briefing->variables_size};
    return receive(lists, size, err);
}

/*
 * runsc trusts its surroundings (/tmp, /proc, /sys, /etc), and a root guest may have written its
 * own. So runsc gets a root of its own, with the guest's set aside in it.
 */
static int enter_own_root(struct error *err)
{
    static const char *const folders[] = {GUEST_ROOT, RUNSC_FOLDER, "/proc", "/tmp", "/dev"};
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

static _Noreturn void become_runsc(const struct briefing *briefing)
{
    bool shared = briefing->has_host_folders;
    const char *const command[] = {
        RUNSC_FOLDER "/runsc",
        "--root=/state",
        "--log=" LOG_FILE,
        /* We are root only in a user namespace, and the cgroup is made already. */
        "--rootless",
        "--ignore-cgroups",
        /* "host" is the native sandbox's closed namespace, where the gateway's sockets are. */
        briefing->shape.offline ? "--network=none" : "--network=host",
        "--overlay2=none",
        shared ? "--file-access=shared" : "--file-access=exclusive",
        shared ? "--file-access-mounts=shared" : "--file-access-mounts=exclusive",
        "run",
        "--detach",
        "--bundle=/",
        "sandbox",
        NULL,
    };
    if (fd_arrange((int[]){INIT_SERVER_FD, 1, 2}, (int[]){0, 1, 2}, 3) == 0)
        execve(command[0], (char **)command, (char *[]){NULL});
    _exit(127);
}

/* The log is a run of JSON objects, and the first has the cause. */
static int explain_failure(int status, struct error *err)
{
    char text[4096];
    struct span first = file_peek(AT_FDCWD, LOG_FILE, text, sizeof text);
    const char *end = strstr(first.data, "Z\"}");
    first.size = end ? (size_t)(end + 3 - first.data) : 0;
    AUTO(string_drop)
    char *cause = json_check(first, &first, &(struct json_fault){0})
                      ? json_copy_string(json_get(first, "msg"))
                      : NULL;
    return error_set(err, EIO, "runsc ended with code %d: %s",
                     WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
                     cause ?: text);
}

static int boot(const struct briefing *briefing, struct error *err)
{
    int status = 0;
    pid_t runsc = fork();
    if (runsc == 0)
        become_runsc(briefing);
    if (runsc < 0 || waitpid(runsc, &status, 0) < 0)
        return error_errno(err, "start runsc");
    return status == 0 ? 0 : explain_failure(status, err);
}

int main(UNUSED int count, char **arguments)
{
    struct bundle bundle = {.host_paths = arguments + 1};
    struct error err;
    if (read_briefing(&bundle, &err) < 0 || enter_own_root(&err) < 0 ||
        write_bundle(&bundle, &err) < 0 || boot(&bundle.briefing, &err) < 0) {
        frame_send_failure(INIT_SERVER_FD, err.text);
        return EXIT_FAILURE;
    }
    /* The sentry and the gofer are ours now. When either ends, so does the sandbox. */
    (void)close(INIT_SERVER_FD);
    (void)wait(NULL);
    return EXIT_SUCCESS;
}
