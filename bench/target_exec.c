#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "target.h"

static int spawn(char *const *command, const char *arguments, int output, pid_t *pid,
                 struct error *err)
{
    AUTO(buffer_drop) struct buffer words = {0};
    for (char *const *word = command; *word; word++)
        buffer_add_entry(&words, *word);
    buffer_add_entry(&words, arguments);
    char **argv = buffer_entries(&words);

    posix_spawn_file_actions_t actions;
    int code = posix_spawn_file_actions_init(&actions);
    if (code == 0) {
        code = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
        if (code == 0)
            code = posix_spawn(pid, argv[0], &actions, NULL, argv, environ);
        (void)posix_spawn_file_actions_destroy(&actions);
    }
    free(argv);
    return code ? error_set(err, code, "start %s: %s", command[0], strerror(code)) : 0;
}

int exec_call(char *const *command, const char *arguments, struct buffer *reply,
              struct span *result, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    AUTO(fd_drop) int reader = ends[0];
    AUTO(fd_drop) int writer = ends[1];

    pid_t pid = -1;
    if (spawn(command, arguments, writer, &pid, err) < 0)
        return error_result(err);
    fd_drop(&writer);
    int read_result = fd_read_all(reader, REPLY_LIMIT, reply, err);
    fd_drop(&reader);

    int status;
    if (waitpid(pid, &status, 0) < 0)
        return error_errno(err, "wait for %s", command[0]);
    if (read_result < 0)
        return error_context(err, "read from %s", command[0]);
    if (WIFSIGNALED(status))
        return error_set(err, ECHILD, "%s died of signal %d", command[0], WTERMSIG(status));
    if (WEXITSTATUS(status) != 0)
        return error_set(err, ECHILD, "%s exited with %d", command[0], WEXITSTATUS(status));

    struct json_fault fault;
    if (!json_check(buffer_span(reply), result, &fault))
        return error_set(err, EPROTO, "the output is not JSON: %s", buffer_text(reply));
    return 0;
}
