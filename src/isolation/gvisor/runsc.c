#include "isolation/gvisor/runsc.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "isolation/gvisor/checkpoint.h"

#define LOG_FILE "/runsc.log"
#define IMAGE_FLAG ("--image-path=" CHECKPOINT_FOLDER)
#define MAX_WORDS 5

static _Noreturn void become_runsc(const struct runsc *runsc, const char *const words[MAX_WORDS])
{
    bool shared = runsc->briefing->has_host_folders;
    const char *const flags[] = {
        RUNSC_FOLDER "/runsc",
        "--root=/state",
        "--log=" LOG_FILE,
        "--ignore-cgroups", /* ours is made already */
        /* "host" is the native sandbox's closed namespace, where the gateway's sockets are. */
        runsc->briefing->shape.offline ? "--network=none" : "--network=host",
        "--overlay2=none",
        shared ? "--file-access=shared" : "--file-access=exclusive",
        shared ? "--file-access-mounts=shared" : "--file-access-mounts=exclusive",
    };
    AUTO(buffer_drop) struct buffer command = {0};
    for (size_t i = 0; i < COUNT(flags); i++)
        buffer_add_entry(&command, flags[i]);
    for (size_t i = 0; i < MAX_WORDS && words[i]; i++)
        buffer_add_entry(&command, words[i]);
    if (fd_arrange((int[]){runsc->input, runsc->output, 2}, (int[]){0, 1, 2}, 3) == 0)
        execve(flags[0], buffer_entries(&command), (char *[]){NULL});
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

static int command(const struct runsc *runsc, const char *const words[MAX_WORDS], struct error *err)
{
    int status = 0;
    (void)unlink(LOG_FILE);
    pid_t child = fork();
    if (child == 0)
        become_runsc(runsc, words);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return error_errno(err, "start runsc");
    return status == 0 ? 0 : explain_failure(status, err);
}

int runsc_boot(const struct runsc *runsc, struct error *err)
{
    /* Older releases need the first to do with one uid. Those that we restore with do not. */
    static const char *const words[MAX_WORDS] = {"--rootless", "run", "--detach", "--bundle=/",
                                                 "booted"};
    return command(runsc, words, err);
}

int runsc_restore(const struct runsc *runsc, struct error *err)
{
    static const char *const words[MAX_WORDS] = {"restore", "--detach", "--bundle=/", IMAGE_FLAG,
                                                 "restored"};
    return command(runsc, words, err);
}

int runsc_pause(const struct runsc *runsc, bool paused, struct error *err)
{
    return command(runsc, (const char *[MAX_WORDS]){paused ? "pause" : "resume", "booted"}, err);
}

int runsc_checkpoint(const struct runsc *runsc, struct error *err)
{
    static const char *const words[MAX_WORDS] = {"checkpoint", "--compression=none", IMAGE_FLAG,
                                                 "booted"};
    return command(runsc, words, err);
}
