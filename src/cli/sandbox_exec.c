/* `hutch sandbox exec` and `shell`: a process in a sandbox, joined to this one's streams. */
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/native/process_socket.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/utf8.h"
#include "cli/command.h"
#include "cli/refused_hosts.h"
#include "cli/remote.h"
#include "cli/terminal.h"

#define INPUT_PIECE (64 * KIB)
/* So that a flood of output leaves room for a Ctrl-C. */
#define MESSAGES_PER_TURN 8

struct relay {
    struct websocket_client socket;
    int signals;
    bool has_terminal;
    bool started;
    bool input_ended;
    bool ended;
    int exit_code;
};

static void write_size(struct buffer *out)
{
    struct terminal_size size = terminal_measure();
    buffer_printf(out, "{\"columns\":%u,\"rows\":%u}", size.columns, size.rows);
}

static int write_variables(struct buffer *out, const struct invocation *invocation,
                           bool has_terminal, struct error *err)
{
    buffer_add_text(out, ",\"env\":{");
    if (has_terminal && span_of(getenv("TERM")).size > 0)
        json_write_text_member(out, "TERM", getenv("TERM"));
    for (size_t i = 0; i < invocation->option_count; i++) {
        const struct given_option *option = &invocation->options[i];
        if (strcmp(option->name, "env") != 0)
            continue;
        const char *equals = strchr(option->value, '=');
        if (!equals)
            return error_set(err, EINVAL, "--env %.80s: write it as NAME=TEXT", option->value);
        json_write_separator(out);
        json_write_string(out, (struct span){option->value, (size_t)(equals - option->value)});
        buffer_add_text(out, ":");
        json_write_string(out, span_of(equals + 1));
    }
    buffer_add_text(out, "}");
    return 0;
}

static int write_order(struct buffer *out, const struct invocation *invocation, struct span words,
                       bool has_terminal, struct error *err)
{
    const char *timeout = invocation_option(invocation, "timeout");
    double seconds = 0;
    bool is_text = utf8_is_valid(words);
    for (size_t i = 0; i < invocation->option_count; i++)
        is_text &= utf8_is_valid(span_of(invocation->options[i].value));
    if (!is_text)
        return error_set(err, EINVAL, "the command and its options must be UTF-8");
    if (timeout && limit_parse(LIMIT_TIMEOUT_S, span_of(timeout), &seconds, err) < 0)
        return error_context(err, "--timeout");
    buffer_add_text(out, "{\"exec\":{\"keep_stdin\":true");
    json_write_entries_member(out, "command", words);
    json_write_text_member(out, "cwd", invocation_option(invocation, "cwd"));
    json_write_text_member(out, "user", invocation_option(invocation, "user"));
    if (timeout)
        buffer_printf(out, ",\"timeout_s\":%.10g", seconds);
    if (has_terminal) {
        json_write_key(out, "terminal");
        write_size(out);
    }
    if (write_variables(out, invocation, has_terminal, err) < 0)
        return error_result(err);
    buffer_add_text(out, "}}");
    return 0;
}

static void show(int fd, struct span bytes)
{
    while (bytes.size > 0) {
        ssize_t written = write(fd, bytes.data, bytes.size);
        if (written >= 0) {
            bytes = span_from(bytes, (size_t)written);
        } else if (errno == EAGAIN) {
            (void)poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1);
        } else if (errno != EINTR) {
            int exit_code = errno == EPIPE ? 128 + SIGPIPE : EXIT_HUTCH_FAILED;
            terminal_restore();
            _exit(exit_code);
        }
    }
}

static void hear_result(struct relay *relay, struct span result)
{
    struct span error = json_get(result, "error");
    struct span type = json_get(error, "type");
    AUTO(string_drop) char *message = json_copy_string(json_get(error, "message"));
    double code = EXIT_HUTCH_FAILED;
    (void)span_to_number(json_get(result, "exit_code"), &code);
    terminal_restore();
    describe_refused_hosts(json_or_empty(json_get(result, "refused_hosts"), JSON_IS_ARRAY));
    relay->ended = true;
    relay->exit_code = code >= 0 && code <= 255 ? (int)code : EXIT_HUTCH_FAILED;
    if (!message || json_string_is(type, "nonzero_exit"))
        return;
    if (json_string_is(type, "timeout")) {
        log_error("the command reached its --timeout, and was stopped");
        relay->exit_code = EXIT_TIMEOUT;
        return;
    }
    log_error("%s", message);
    if (!json_string_is(type, "cannot_start") && !json_string_is(type, "memory_limit"))
        relay->exit_code = EXIT_HUTCH_FAILED;
}

static int hear(struct relay *relay, struct websocket_message message, struct error *err)
{
    struct span event;
    if (message.opcode == WEBSOCKET_BINARY) {
        bool is_stderr = message.payload.size > 0 && message.payload.data[0] == SOCKET_STDERR;
        show(is_stderr ? STDERR_FILENO : STDOUT_FILENO, span_from(message.payload, 1));
        return 0;
    }
    if (!json_check(message.payload, &event, &(struct json_fault){0}))
        return error_set(err, EPROTO, "the server sent something that Hutch would not");
    struct span name = json_get(event, "event");
    if (json_string_is(name, "error"))
        return remote_read_refusal(json_get(event, "data"), err);
    if (json_string_is(name, "result"))
        hear_result(relay, json_get(event, "data"));
    if (json_string_is(name, "started")) {
        relay->started = true;
        if (relay->has_terminal)
            terminal_make_raw();
    }
    return 0;
}

static void pass_signals(struct relay *relay)
{
    for (char signal = 0; read(relay->signals, &signal, 1) == 1;) {
        AUTO(buffer_drop) struct buffer order = {0};
        if (signal != SIGWINCH) {
            buffer_printf(&order, "{\"signal\":{\"signal\":%d,\"target\":\"group\"}}", signal);
        } else if (relay->has_terminal) {
            buffer_add_text(&order, "{\"resize\":");
            write_size(&order);
            buffer_add_text(&order, "}");
        }
        if (order.size > 0)
            websocket_client_send(&relay->socket, WEBSOCKET_TEXT, buffer_span(&order));
    }
}

static void pass_input(struct relay *relay)
{
    char bytes[INPUT_PIECE];
    ssize_t got = read(STDIN_FILENO, bytes, sizeof bytes);
    relay->input_ended = got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN);
    if (got > 0)
        websocket_client_send(&relay->socket, WEBSOCKET_BINARY, (struct span){bytes, (size_t)got});
    else if (relay->input_ended)
        websocket_client_send(&relay->socket, WEBSOCKET_TEXT, span_of("{\"close_stdin\":{}}"));
}

static int run_relay(struct relay *relay, struct error *err)
{
    struct websocket_client *socket = &relay->socket;
    while (!relay->ended) {
        struct websocket_message message;
        int found = 1;
        for (int i = 0; i < MESSAGES_PER_TURN && found > 0 && !relay->ended; i++)
            if ((found = websocket_client_next(socket, &message, err)) < 0 ||
                (found > 0 && hear(relay, message, err) < 0))
                return error_result(err);
        websocket_client_flush(socket);
        bool takes_input = relay->started && !relay->input_ended && socket->outbox.size == 0;
        struct pollfd watched[] = {
            {takes_input ? STDIN_FILENO : -1, POLLIN, 0},
            {http_connection_fd(socket->connection),
             socket->outbox.size > 0 ? POLLIN | POLLOUT : POLLIN, 0},
            {relay->signals, POLLIN, 0},
        };
        if (!relay->ended && poll(watched, COUNT(watched), found > 0 ? 0 : -1) > 0 &&
            watched[0].revents)
            pass_input(relay);
        pass_signals(relay);
    }
    return 0;
}

static int run_process(const struct invocation *invocation, struct span words, bool has_terminal)
{
    struct relay relay = {.has_terminal = has_terminal};
    AUTO(buffer_drop) struct buffer order = {0};
    AUTO(buffer_drop) struct buffer path = {0};
    struct error err;
    buffer_add_text(&path, "/v1/sandboxes/");
    remote_add_escaped(&path, span_of(invocation->operand));
    buffer_add_text(&path, "/socket");
    int result = write_order(&order, invocation, words, has_terminal, &err)
                     ?: remote_open_socket(&invocation->settings, path.data, &relay.socket, &err);
    if (result == 0) {
        websocket_client_send(&relay.socket, WEBSOCKET_TEXT, buffer_span(&order));
        relay.signals = terminal_catch_signals(&err);
        result = relay.signals < 0 ? relay.signals : run_relay(&relay, &err);
    }
    terminal_restore();
    websocket_client_drop(&relay.socket);
    if (result == 0)
        return relay.exit_code;
    log_error("%s%s", err.text, err.code == ENOENT ? "; sandboxes need `hutch serve`" : "");
    return err.code == EINVAL ? EXIT_USAGE : EXIT_HUTCH_FAILED;
}

static int exec(const struct invocation *invocation)
{
    if (invocation->more_operands.size == 0) {
        log_error("missing COMMAND; see `hutch sandbox exec --help`");
        return EXIT_USAGE;
    }
    return run_process(invocation, buffer_span(&invocation->more_operands),
                       invocation_option(invocation, "tty") != NULL);
}

static int shell(const struct invocation *invocation)
{
    static const char words[] = "sh\0-c\0command -v bash >/dev/null && exec bash; exec sh";
    return run_process(invocation, (struct span){words, sizeof words}, isatty(STDIN_FILENO));
}

/* `shell` takes all but the first two. */
static const struct option options[] = {
    {.name = "tty", .help = "give it a terminal, joined to this one"},
    {.name = "timeout", .value = "SECONDS", .help = "stop it after so long [never]"},
    {.name = "cwd", .value = "DIR", .help = "where it starts"},
    {.name = "env", .value = "NAME=TEXT", .help = "set a variable; repeatable"},
    {.name = "user", .value = "NAME", .help = "one of the sandbox's users, or a number [root]"},
    {0},
};

const struct command sandbox_exec_commands[] = {
    {.name = "sandbox exec",
     .operand = "ID",
     .more_operands = "COMMAND [ARGUMENT]...",
     .summary = "Run a program in a sandbox",
     .examples = "  hutch sandbox exec $id ls -l /tmp\n"
                 "  hutch sandbox exec $id --cwd /tmp -- sh -c 'wc -l >count' <data.csv\n",
     .options = options,
     .ends_options_early = true,
     .only_calls_server = true,
     .run = exec},
    {.name = "sandbox shell",
     .operand = "ID",
     .summary = "Open an interactive shell in a sandbox",
     .examples = "  hutch sandbox shell $id\n",
     .options = options + 2,
     .only_calls_server = true,
     .run = shell},
    {0},
};
