/* What comes of a run, for the user. All of it may be the agent's own words. */
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/agent/parts.h"
#include "cli/env_report.h"
#include "cli/refused_hosts.h"

static char *text_in(struct span object, const char *name)
{
    return json_copy_string(json_get(object, name)) ?: span_copy(span_of(""));
}

static double number_in(struct span object, const char *name)
{
    double number = 0;
    return span_to_number(json_get(object, name), &number) ? number : 0;
}

static void report_step(struct span step)
{
    AUTO(string_drop) char *name = text_in(step, "name");
    AUTO(string_drop) char *status = text_in(step, "status");
    AUTO(string_drop) char *command = text_in(step, "command");
    double seconds = number_in(step, "wall_ms") / 1e3;
    if (!*status)
        log_info("%s%s%s", name, *command ? ": " : "", command);
    else if (json_type_of(json_get(step, "exit_code")) == JSON_IS_NUMBER &&
             (*command || strcmp(status, "ok") != 0))
        log_info("%s: exit code %.0f after %.1f s", name, number_in(step, "exit_code"), seconds);
    else if (strcmp(status, "ok") != 0)
        log_info("%s: %s after %.1f s", name, status, seconds);
}

void report_event(struct span name, struct span data)
{
    if (span_is(name, "started")) {
        AUTO(string_drop) char *id = text_in(data, "id");
        log_info("agent run %s", id);
    } else if (span_is(name, "step")) {
        report_step(data);
    } else if (span_is(name, "log")) {
        AUTO(buffer_drop) struct buffer text = {0};
        read_bytes_member(data, "text", "", &text);
        print_tamed(stderr, buffer_span(&text));
    }
}

char *describe_ending(struct span run)
{
    struct span score = json_get(json_get(run, "score"), "status");
    AUTO(string_drop) char *status = text_in(run, "status");
    AUTO(string_drop) char *message = text_in(json_get(run, "error"), "message");
    return string_format("%s%s", *message ? message : status,
                         score.size == 0               ? ""
                         : json_string_is(score, "ok") ? "; the score passed"
                                                       : "; the score failed");
}

int report_ending(struct span run)
{
    struct span status = json_get(run, "status");
    struct span score = json_get(json_get(run, "score"), "status");
    AUTO(string_drop) char *ending = describe_ending(run);
    describe_refused_hosts(json_or_empty(json_get(run, "refused_hosts"), JSON_IS_ARRAY));
    if (json_string_is(status, "ok")) {
        log_info("%s", ending);
        return score.size > 0 && !json_string_is(score, "ok") ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    log_error("%s", ending);
    double code = number_in(run, "exit_code");
    return json_string_is(status, "cancelled") ? EXIT_CANCELLED
           : json_string_is(status, "timeout") ? EXIT_TIMEOUT
           : code >= 1 && code <= 255          ? (int)code
                                               : EXIT_HUTCH_FAILED;
}

void report_patch(struct span run)
{
    AUTO(buffer_drop) struct buffer patch = {0};
    read_bytes_member(run, "patch", "patch_base64", &patch);
    if (isatty(STDOUT_FILENO))
        print_tamed(stdout, buffer_span(&patch));
    else
        (void)fwrite(buffer_text(&patch), 1, patch.size, stdout);
}

/* Returns 1 if git fails. The option may be NULL. */
static int git_apply(int patch, const char *folder, char *option, struct error *err)
{
    /*
     * git refuses paths that lead out of the folder or into .git. Without a repository, the paths
     * start from the folder, and no filter of the user's is run on the agent's bytes.
     */
    char *words[] = {"git", "-C", (char *)folder, "apply", "--whitespace=nowarn", option, NULL};
    char *variables[] = {"GIT_DIR=/dev/null", "GIT_CONFIG_NOSYSTEM=1", NULL};
    posix_spawn_file_actions_t actions;
    pid_t git = 0;
    int status = -1;
    if (lseek(patch, 0, SEEK_SET) < 0)
        return error_errno(err, "apply the patch");
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawn_file_actions_adddup2(&actions, patch, STDIN_FILENO);
    errno = posix_spawnp(&git, "git", &actions, NULL, words, variables);
    int result = errno ? error_errno(err, "cannot start git to apply the patch") : 0;
    (void)posix_spawn_file_actions_destroy(&actions);
    return result < 0 ? result : TEMP_FAILURE_RETRY(waitpid(git, &status, 0)) < 0 || status != 0;
}

int apply_patch(struct span run, const char *folder, struct error *err)
{
    AUTO(buffer_drop) struct buffer patch = {0};
    read_bytes_member(run, "patch", "patch_base64", &patch);
    if (patch.size == 0)
        return 0;
    AUTO(fd_drop) int file = memfd_create("patch", MFD_CLOEXEC);
    if (file < 0 || fd_write_all(file, patch.data, patch.size) < 0)
        return error_errno(err, "apply the patch");
    int result = git_apply(file, folder, "--check", err);
    if (result > 0)
        return error_set(err, EIO, "the patch does not apply, so %.200s is as it was", folder);
    /* git removes each file that it changes before it writes any, and undoes nothing. */
    result = result ?: git_apply(file, folder, NULL, err);
    return result <= 0 ? result
                       : error_set(err, EIO,
                                   "git stopped partway through the patch, so files that it "
                                   "changes may be missing from %.200s; check that folder",
                                   folder);
}
