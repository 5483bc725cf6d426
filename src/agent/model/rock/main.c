/*
 * `rock model-service`, as ROCK's SDK runs it in a sandbox. Its callers merge stderr into stdout.
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/model/rock/rock.h"
#include "base/fd.h"
#include "base/memory.h"

/* The service holds a lock on it, so one that a crash has left means nothing. */
#define PID_NAME "model-service.pid"
#define REPLY_TIMEOUT_S 30

static const char usage[] =
    "usage: rock model-service start [--type local|proxy] [--host ADDRESS] [--port N]\n"
    "                                [--replay-file PATH]\n"
    "       rock model-service stop\n"
    "       rock model-service watch-agent --pid N [--host ADDRESS] [--port N]\n"
    "       rock model-service anti-call-llm --index N [--response JSON | --response-file PATH]\n"
    "       rock model-service await-exit --pid N\n";

enum option { TYPE, HOST, PORT, REPLAY_FILE, PID, INDEX, RESPONSE, RESPONSE_FILE, OPTION_COUNT };

static const char *const option_names[OPTION_COUNT] = {"--type",        "--host",         "--port",
                                                       "--replay-file", "--pid",          "--index",
                                                       "--response",    "--response-file"};

#define PROXY_OPTIONS                                                                              \
    "--config-file --proxy-base-url --retryable-status-codes --request-timeout --recording-file"
#define PROXY_ADVICE                                                                               \
    "the proxy runs outside the sandbox, with the key; start it with POST "                        \
    "/v1/sandboxes/ID/model-service, and set it up with Hutch's settings model.*"

struct options {
    const char *values[OPTION_COUNT];
};

static int read_number(const struct options *options, enum option option, double least, double most,
                       double *out, struct error *err)
{
    if (!span_to_whole(span_of(options->values[option]), least, most, out))
        return error_set(err, EINVAL, "%s needs a whole number from %.0f to %.0f",
                         option_names[option], least, most);
    return 0;
}

static int read_address(const struct options *options, const char *usual_host,
                        struct sockaddr_in *out, struct error *err)
{
    const char *host = options->values[HOST] ?: usual_host;
    double port = 8080;
    if (options->values[PORT] && read_number(options, PORT, 1, UINT16_MAX, &port, err) < 0)
        return error_result(err);
    *out = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    if (inet_pton(AF_INET, strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, &out->sin_addr) !=
        1)
        return error_set(err, EINVAL, "--host needs an IPv4 address, such as 127.0.0.1");
    return 0;
}

/* Waits for the reply, but does not judge it. */
static int ask(const struct options *options, const char *route, const char *body,
               struct error *err)
{
    struct sockaddr_in address = {0};
    struct timeval patience = {.tv_sec = REPLY_TIMEOUT_S};
    if (read_address(options, "127.0.0.1", &address, err) < 0)
        return error_result(err);
    AUTO(string_drop)
    char *request = string_format("%s HTTP/1.0\r\nContent-Type: application/json\r\n"
                                  "Content-Length: %zu\r\n\r\n%s",
                                  route, strlen(body), body);
    AUTO(buffer_drop) struct buffer reply = {0};
    AUTO(fd_drop) int service = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (service < 0 ||
        setsockopt(service, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) < 0 ||
        connect(service, (struct sockaddr *)&address, sizeof address) < 0 ||
        send(service, request, strlen(request), MSG_NOSIGNAL) < 0)
        return error_errno(err, "reach the model service on port %u", ntohs(address.sin_port));
    return fd_read_all(service, MIB, &reply, err);
}

static int open_listener(const struct options *options, struct error *err)
{
    struct sockaddr_in address = {0};
    if (read_address(options, "0.0.0.0", &address, err) < 0)
        return error_result(err);
    AUTO(fd_drop) int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (listener < 0 ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return error_errno(err, "listen on port %u", ntohs(address.sin_port));
    return fd_take(&listener);
}

static int read_replay(const char *path, struct replay *replay, struct error *err)
{
    AUTO(fd_drop) int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return error_errno(err, "open %s", path);
    return replay_read_file(replay, file, err) < 0 ? error_context(err, "%s", path) : 0;
}

static int open_folder(struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/", log_folder());
    if (file_make_parents(AT_FDCWD, path, 0755, err) < 0)
        return error_context(err, "choose another folder with ROCK_MODEL_SERVICE_DATA_DIR");
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? error_errno(err, "open %s", path) : folder;
}

static _Noreturn void become_service(struct server *server)
{
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        (void)dup2(nothing, stream);
    (void)setsid();
    (void)signal(SIGCHLD, SIG_IGN);
    server_run(server);
}

static int start(const struct options *options, struct error *err)
{
    const char *type = options->values[TYPE] ?: "local";
    const char *replay_path = options->values[REPLAY_FILE];
    if (strcmp(type, "local") != 0 && strcmp(type, "proxy") != 0)
        return error_set(err, EINVAL, "--type needs local or proxy");
    if (strcmp(type, "proxy") == 0 && !replay_path)
        return ask(options, "GET /health", "", err) < 0 ? error_set(err, EINVAL, PROXY_ADVICE) : 0;
    /* Whatever the caller's shell had open must not stay open for as long as the service. */
    (void)fd_close_range(STDERR_FILENO + 1, ~0U);
    AUTO(replay_drop) struct replay replay = {0};
    AUTO(fd_drop) int folder = open_folder(err);
    if (folder < 0 || (replay_path && read_replay(replay_path, &replay, err) < 0))
        return error_result(err);
    AUTO(fd_drop) int pid_file = openat(folder, PID_NAME, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (pid_file < 0)
        return error_errno(err, "open %s/" PID_NAME, log_folder());
    if (flock(pid_file, LOCK_EX | LOCK_NB) < 0)
        return error_set(err, EEXIST, "it is running already; `rock model-service stop` ends it");
    AUTO(fd_drop) int listener = open_listener(options, err);
    struct server_setup setup = {listener, folder, replay_path ? &replay : NULL};
    struct server *server = NULL;
    if (listener < 0 || server_open(setup, &server, err) < 0)
        return error_result(err);
    pid_t pid = fork();
    if (pid == 0)
        become_service(server);
    if (pid < 0 || ftruncate(pid_file, 0) < 0 || dprintf(pid_file, "%d\n", pid) < 0)
        return error_errno(err, "start the service");
    return 0;
}

static int await(pid_t pid, struct error *err)
{
    AUTO(fd_drop) int process = exit_watch_open(pid, err);
    while (process >= 0 && poll(&(struct pollfd){.fd = process, .events = POLLIN}, 1, -1) < 0) {
    }
    return process < 0 ? error_result(err) : 0;
}

static int stop(UNUSED const struct options *options, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/" PID_NAME, log_folder());
    AUTO(string_drop) char *log_path = string_format("%s/" LOG_NAME, log_folder());
    AUTO(fd_drop) int pid_file = open(path, O_RDONLY | O_CLOEXEC);
    char text[32];
    double pid = 0;
    if (pid_file < 0 || flock(pid_file, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (!span_to_whole(span_trim(file_peek(AT_FDCWD, path, text, sizeof text)), 2, INT32_MAX, &pid))
        return error_set(err, EINVAL, "%s names no process", path);
    if (kill((pid_t)pid, SIGKILL) < 0)
        return error_errno(err, "stop process %.0f", pid);
    if (await((pid_t)pid, err) < 0)
        return error_result(err);
    /* Or a controller would wait for ever. */
    AUTO(fd_drop) int log = open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    (void)fd_write_all(log, LOG_END_MARKER "\n", strlen(LOG_END_MARKER "\n"));
    return 0;
}

static int watch_agent(const struct options *options, struct error *err)
{
    double pid = 0;
    if (read_number(options, PID, 1, INT32_MAX, &pid, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *body = string_format("{\"pid\": %.0f}", pid);
    return ask(options, "POST /v1/agent/watch", body, err);
}

static int await_exit(const struct options *options, struct error *err)
{
    double pid = 0;
    return read_number(options, PID, 1, INT32_MAX, &pid, err) < 0 ? error_result(err)
                                                                  : await((pid_t)pid, err);
}

static int anti_call_llm(const struct options *options, struct error *err)
{
    const char *path = options->values[RESPONSE_FILE];
    AUTO(buffer_drop) struct buffer response = {0};
    AUTO(buffer_drop) struct buffer next = {0};
    double index = 0;
    if (read_number(options, INDEX, 0, 1e15, &index, err) < 0)
        return error_result(err);
    if (!!path + !!options->values[RESPONSE] != (index > 0))
        return error_set(err, EINVAL,
                         "give --index 0 alone, and any other with --response or --response-file");
    if (path && file_read(AT_FDCWD, path, WIRE_MAX_BODY, &response, err) < 0)
        return error_result(err);
    struct span text = path ? buffer_span(&response) : span_of(options->values[RESPONSE]);
    if (take_turn((uint64_t)index, text, &next, err) < 0)
        return error_result(err);
    if (path)
        (void)unlink(path);
    buffer_add_text(&next, "\n");
    return fd_write_all(STDOUT_FILENO, next.data, next.size) < 0 ? error_errno(err, "print") : 0;
}

static const struct verb {
    const char *name;
    const char *options;
    int (*perform)(const struct options *options, struct error *err);
} verbs[] = {
    {"start", "--type --host --port --replay-file", start},
    {"stop", "", stop},
    {"watch-agent", "--pid --host --port", watch_agent},
    {"anti-call-llm", "--index --response --response-file", anti_call_llm},
    {"await-exit", "--pid", await_exit},
};

static int perform(const struct verb *verb, char **words, struct error *err)
{
    struct options options = {0};
    for (; *words; words++) {
        struct span name = {*words, strcspn(*words, "=")};
        enum option option = 0;
        while (option < OPTION_COUNT && !span_is(name, option_names[option]))
            option++;
        if (span_list_has(span_of(PROXY_OPTIONS), ' ', name))
            return error_set(err, EINVAL, "%.*s: " PROXY_ADVICE, SPAN_FORMAT(name));
        if (option == OPTION_COUNT || !span_list_has(span_of(verb->options), ' ', name))
            return error_set(err, EINVAL, "%s has no option \"%.*s\"; see `rock --help`",
                             verb->name, SPAN_FORMAT(name));
        options.values[option] = name.data[name.size] ? name.data + name.size + 1 : *++words;
        if (!options.values[option])
            return error_set(err, EINVAL, "%s needs a value", option_names[option]);
    }
    return verb->perform(&options, err);
}

int main(int count, char **words)
{
    struct error err;
    bool wants_help =
        count > 1 && span_list_has(span_of("-h --help"), ' ', span_of(words[count - 1]));
    for (size_t i = 0; !wants_help && count > 2 && i < COUNT(verbs); i++) {
        if (strcmp(words[1], "model-service") != 0 || strcmp(words[2], verbs[i].name) != 0)
            continue;
        if (perform(&verbs[i], words + 3, &err) >= 0)
            return EXIT_SUCCESS;
        (void)fprintf(stderr, "rock model-service: %s\n", err.text);
        return EXIT_FAILURE;
    }
    (void)fputs(usage, wants_help ? stdout : stderr);
    return wants_help ? EXIT_SUCCESS : 2;
}
