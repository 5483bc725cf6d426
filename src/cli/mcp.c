/* `hutch mcp`: finds a server, or starts a private one, and relays to it. */
#include "api/mcp/mcp.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/mcp_relay.h"
#include "cli/run_request.h"
#include "engine/id.h"

#define MAX_HEADER_SIZE (8 * KIB)

/* The parent's side of a `hutch serve --private`. */
struct private_child {
    pid_t pid;
    int lifeline; /* its stdin */
    char folder[PATH_MAX];
};

static int write_header(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    buffer_add_text(out, MCP_SANDBOX_HEADER ": {");
    json_write_text_member(out, "cwd", invocation_option(invocation, "cwd"));
    if (write_sandbox_options(invocation, out, err) < 0 ||
        write_mount_options(invocation, out, err) < 0)
        return error_result(err);
    buffer_add_text(out, "}");
    if (out->size > MAX_HEADER_SIZE)
        return error_set(err, EINVAL, "the options exceed %zu KiB; put long values in a mount",
                         MAX_HEADER_SIZE / KIB);
    return 0;
}

/* A fork, and not an exec, so that it has these very settings. */
static _Noreturn void be_server(const struct invocation *invocation, int input, int output)
{
    struct invocation serving = {.settings = invocation->settings,
                                 .options = &(struct given_option){"private", ""},
                                 .option_count = 1};
    struct network_policy network = {0};
    struct error err = {EIO, "cannot hand the server its pipes"};
    serving.settings.engine.pool_size = 1;
    if (fd_arrange((int[]){input, output, STDERR_FILENO},
                   (int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}, 3) < 0 ||
        run_options_as_operator(invocation, &serving.settings, &network, &err) < 0) {
        log_error("%s", err.text);
        _exit(EXIT_FAILURE);
    }
    _exit(serve_commands->run(&serving));
}

static int read_folder(int fd, struct private_child *server, struct error *err)
{
    size_t size = 0;
    while (!memchr(server->folder, '\n', size)) {
        ssize_t more = read(fd, server->folder + size, sizeof server->folder - 1 - size);
        if (more <= 0)
            return error_set(err, EIO, "no server is up, and a private one could not start");
        size += (size_t)more;
    }
    char *slash = strrchr(server->folder, '/');
    *(slash ?: server->folder) = '\0';
    return 0;
}

static int start_server(const struct invocation *invocation, struct private_child *server,
                        struct error *err)
{
    int input[2];
    int output[2];
    if (pipe2(input, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    AUTO(fd_drop) int its_input = input[0];
    server->lifeline = input[1];
    if (pipe2(output, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    AUTO(fd_drop) int announcement = output[0];
    AUTO(fd_drop) int its_output = output[1];
    server->pid = fork();
    if (server->pid < 0)
        return error_errno(err, "fork");
    if (server->pid == 0)
        be_server(invocation, its_input, its_output);
    fd_drop(&its_output);
    return read_folder(announcement, server, err);
}

static void stop_server(struct private_child *server)
{
    fd_drop(&server->lifeline);
    if (server->pid > 0)
        (void)waitpid(server->pid, NULL, 0);
}

static int serve_mcp(const struct invocation *invocation)
{
    struct settings settings = invocation->settings;
    AUTO(buffer_drop) struct buffer header = {0};
    AUTO(stop_server) struct private_child server = {.lifeline = -1};
    struct id prefix = id_node_prefix(NULL);
    struct id name = id_generate(&prefix);
    AUTO(string_drop) char *path = string_format(MCP_PATH "/%s", name.text);
    struct error err;
    int result = write_header(invocation, &header, &err);
    struct mcp_target target = {.settings = &settings, .path = path, .header = header.data};
    if (result == 0)
        result = mcp_relay_check(&target, &err);
    if (result == -ENOENT && !settings.url &&
        (result = start_server(invocation, &server, &err)) == 0) {
        settings.data_dir = server.folder;
        result = mcp_relay_check(&target, &err);
    }
    if (result < 0) {
        log_error("%s", err.text);
        if (server.pid > 0 && result == -EINVAL && invocation_option(invocation, "environment"))
            log_info("with no server up, there are only the configuration file's environments");
        return result == -EINVAL ? EXIT_USAGE : EXIT_HUTCH_FAILED;
    }
    if (isatty(STDIN_FILENO))
        log_info("waiting for an MCP client on stdin; `hutch mcp --help` shows how to set one up");
    mcp_relay(&target);
    return EXIT_SUCCESS;
}

static const struct option options[] = {
    {.name = "environment", .value = "NAME", .help = "whose interpreters and packages [default]"},
    {.name = "network",
     .value = "HOSTS",
     .help = "off, public, or hosts with commas [the setting network]"},
    {.name = "isolation", .value = "I", .help = "native or gvisor [the setting isolation]"},
    {.name = "env", .value = "NAME=TEXT", .help = "set a variable; repeatable"},
    {.name = "limit", .value = "NAME=NUMBER", .help = "such as memory_mb=4096; repeatable"},
    {.name = "mount",
     .value = "NAME[=/PATH][:rw]",
     .help = "a folder in the setting sandboxes.mounts; repeatable"},
    {.name = "cwd", .value = "/PATH", .help = "where code and commands start [/workspace]"},
    {0},
};

const struct command mcp_commands[] = {
    {
        .name = "mcp",
        .summary = "Give an MCP client a code interpreter, over stdio",
        .examples =
            "  In the client's configuration:\n"
            "  {\"mcpServers\": {\"hutch\": {\"command\": \"hutch\", \"args\": [\"mcp\"]}}}\n"
            "\nIt uses HUTCH_URL or the local server, and with neither starts its own.\n",
        .options = options,
        .run = serve_mcp,
    },
    {0}};
