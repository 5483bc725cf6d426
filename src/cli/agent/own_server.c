#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/agent/parts.h"
#include "cli/run_request.h"

#define START_POLL_MS 10
#define STOP_POLL_MS 500

static _Noreturn void serve(const struct settings *settings, int lifeline, int log)
{
    struct invocation invocation = {.settings = *settings};
    invocation.settings.listen = "127.0.0.1:0";
    invocation.settings.no_auth = false;
    invocation.settings.engine.pool_size = 1;
    invocation.settings.api.ports.listen = "off";
    for (enum dialect dialect = 0; dialect < DIALECT_COUNT; dialect++)
        invocation.settings.api.speaks[dialect] = false;
    /* The kernel signals the pipe's end, even after a change of user, unlike a parent's death. */
    if (setsid() < 0 || dup2(lifeline, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 ||
        dup2(log, STDERR_FILENO) < 0 || fcntl(STDIN_FILENO, F_SETOWN, getpid()) < 0 ||
        fcntl(STDIN_FILENO, F_SETSIG, SIGINT) < 0 || fcntl(STDIN_FILENO, F_SETFL, O_ASYNC) < 0 ||
        poll(&(struct pollfd){.fd = STDIN_FILENO}, 1, 0) != 0)
        _exit(EXIT_HUTCH_FAILED);
    _exit(serve_commands[0].run(&invocation));
}

/* 1 if it can make sandboxes, and 0 if not yet. */
static int ask_health(const struct settings *settings, struct error *err)
{
    AUTO(buffer_drop) struct buffer status = {0};
    if (remote_call(settings, &(struct remote_request){.path = "/v1/status"}, &status, err) < 0)
        return error_result(err);
    return span_is(json_get(buffer_span(&status), "healthy"), "true");
}

static int explain_exit(int log, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (lseek(log, 0, SEEK_SET) == 0)
        (void)fd_read_all(log, MIB, &text, err);
    struct span last = span_of("it said nothing; try `hutch serve`");
    for (struct span rest = span_trim(buffer_span(&text)), line; span_split(&rest, '\n', &line);)
        if (span_starts_with(line, "hutch: error: "))
            last = span_from(line, sizeof "hutch: error: " - 1);
    return error_set(err, EIO, "cannot start a server: %.*s", (int)last.size, last.data);
}

int own_server_start(const struct invocation *invocation, struct own_server *out, struct error *err)
{
    const struct settings *settings = &invocation->settings;
    int health = ask_health(settings, err);
    if (health != -ENOENT)
        return health < 0 ? health : 0;
    struct settings chosen = *settings;
    AUTO(policy_drop) struct network_policy network = {0};
    chosen.model.url = invocation_option(invocation, "model-url") ?: settings->model.url;
    if (run_options_as_operator(invocation, &chosen, &network, err) < 0)
        return error_result(err);
    int ends[2];
    AUTO(fd_drop) int log = memfd_create("server-log", MFD_CLOEXEC);
    if (log < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "start a server");
    AUTO(fd_drop) int theirs = ends[0];
    AUTO(fd_drop) int ours = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return error_errno(err, "start a server");
    if (pid == 0) {
        fd_drop(&ours);
        serve(&chosen, theirs, log);
    }
    while (ask_health(settings, err) <= 0) {
        /* Another command may have claimed the data folder a moment earlier. */
        if (waitpid(pid, NULL, WNOHANG) == pid)
            return poll(NULL, 0, STOP_POLL_MS) == 0 && ask_health(settings, err) >= 0
                       ? 0
                       : explain_exit(log, err);
        (void)poll(NULL, 0, START_POLL_MS);
    }
    *out = (struct own_server){.pid = pid, .lifeline = fd_take(&ours)};
    return 0;
}

static bool has_runs(const struct settings *settings)
{
    AUTO(buffer_drop) struct buffer page = {0};
    struct remote_request request = {.path = "/v1/agent-runs?state=queued,running&limit=1"};
    return remote_call(settings, &request, &page, &(struct error){0}) == 0 &&
           !span_is(json_get(buffer_span(&page), "runs"), "[]");
}

void own_server_stop(const struct settings *settings, struct own_server *server)
{
    if (server->pid == 0)
        return;
    if (has_runs(settings)) {
        log_info("waiting for other agent runs, since they use this command's server");
        do
            (void)poll(NULL, 0, STOP_POLL_MS);
        while (has_runs(settings));
    }
    fd_drop(&server->lifeline);
    (void)TEMP_FAILURE_RETRY(waitpid(server->pid, NULL, 0));
    *server = (struct own_server){0};
}
