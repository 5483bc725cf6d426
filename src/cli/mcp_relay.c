/*
 * Tools' calls go one at a time, so that they keep their order. Each is made by a fork, so that
 * stdin is still read meanwhile. Killing the fork hangs up, which cancels the call.
 */
#include "cli/mcp_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/mcp/conversation.h"
#include "api/mcp/rpc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/remote.h"

#define PING "{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"ping\"}"
/* So that the sandbox does not count as idle while its client lives. */
#define PING_INTERVAL_MS 60000
#define READ_SIZE (64 * KIB)

struct waiting_call {
    struct buffer text;
    struct buffer id;
};

struct relay {
    const struct mcp_target *target;
    struct buffer line;
    bool is_overlong;
    bool has_input;
    bool must_stop;
    struct waiting_call calls[MAX_WAITING_CALLS];
    size_t call_count;

    /* Of the first call. */
    pid_t caller;
    int reply_pipe;
    struct buffer reply;
};

static int post(const struct mcp_target *target, struct span text, struct buffer *reply,
                struct error *err)
{
    struct remote_request request = {
        .path = target->path, .json = text, .header = target->header, .keeps_refusal = true};
    return remote_call(target->settings, &request, reply, err);
}

int mcp_relay_check(const struct mcp_target *target, struct error *err)
{
    AUTO(buffer_drop) struct buffer reply = {0};
    if (post(target, span_of(PING), &reply, err) < 0)
        return error_result(err);
    if (json_get(buffer_span(&reply), "result").size > 0)
        return 0;
    (void)remote_read_refusal(buffer_span(&reply), err);
    err->code = EINVAL;
    return error_result(err);
}

/* Always gives a reply with that id, on one line. */
static void ask(const struct mcp_target *target, struct span text, struct span id,
                struct buffer *out)
{
    AUTO(buffer_drop) struct buffer reply = {0};
    struct error err;
    if (post(target, text, &reply, &err) == 0) {
        if (span_equals(json_get(buffer_span(&reply), "id"), id)) {
            json_write_compact(out, buffer_span(&reply));
            return;
        }
        (void)remote_read_refusal(buffer_span(&reply), &err);
    }
    rpc_write_error(out, id, RPC_INTERNAL_ERROR, err.text, (struct span){0});
}

static void send_line(struct relay *relay, struct buffer *message)
{
    buffer_add_text(message, "\n");
    relay->must_stop |= fd_write_all(STDOUT_FILENO, message->data, message->size) < 0;
    buffer_drop(message);
}

static void send_error(struct relay *relay, struct span id, enum rpc_code code, const char *message)
{
    struct buffer reply = {0};
    rpc_write_error(&reply, id, code, message, (struct span){0});
    send_line(relay, &reply);
}

static void remove_call(struct relay *relay, size_t index)
{
    if (index == 0 && relay->caller > 0) {
        (void)kill(relay->caller, SIGKILL);
        (void)waitpid(relay->caller, NULL, 0);
        relay->caller = 0;
        fd_drop(&relay->reply_pipe);
        buffer_drop(&relay->reply);
    }
    buffer_drop(&relay->calls[index].text);
    buffer_drop(&relay->calls[index].id);
    relay->call_count--;
    memmove(&relay->calls[index], &relay->calls[index + 1],
            (relay->call_count - index) * sizeof *relay->calls);
}

static _Noreturn void be_caller(const struct relay *relay, pid_t parent, int out)
{
    struct buffer reply = {0};
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    ask(relay->target, buffer_span(&relay->calls->text), buffer_span(&relay->calls->id), &reply);
    _exit(fd_write_all(out, reply.data, reply.size) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static int start_caller(struct relay *relay, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "make a pipe");
    AUTO(fd_drop) int reader = ends[0];
    AUTO(fd_drop) int writer = ends[1];
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0)
        return error_errno(err, "fork");
    if (child == 0)
        be_caller(relay, parent, writer);
    relay->caller = child;
    relay->reply_pipe = fd_take(&reader);
    return 0;
}

static void start_next_call(struct relay *relay)
{
    struct error err;
    while (relay->call_count > 0 && relay->caller == 0 && start_caller(relay, &err) < 0) {
        send_error(relay, buffer_span(&relay->calls->id), RPC_INTERNAL_ERROR, err.text);
        remove_call(relay, 0);
    }
}

static void read_reply(struct relay *relay)
{
    ssize_t size = read(relay->reply_pipe, buffer_reserve(&relay->reply, READ_SIZE), READ_SIZE);
    if (size > 0) {
        buffer_commit(&relay->reply, (size_t)size);
        return;
    }
    if (json_check(buffer_span(&relay->reply), &(struct span){0}, &(struct json_fault){0}))
        send_line(relay, &relay->reply);
    else
        send_error(relay, buffer_span(&relay->calls->id), RPC_INTERNAL_ERROR,
                   "the process that made the call was killed");
    remove_call(relay, 0);
}

static void take_message(struct relay *relay, struct span text)
{
    struct buffer reply = {0};
    struct rpc_message message;
    if (rpc_read(text, &message, &reply) < 0) {
        send_line(relay, &reply);
    } else if (!rpc_is_request(&message)) {
        for (size_t i = relay->call_count; i-- > 0;)
            if (span_equals(buffer_span(&relay->calls[i].id), rpc_cancelled_id(&message)))
                remove_call(relay, i);
    } else if (!json_string_is(message.method, "tools/call")) {
        ask(relay->target, text, message.id, &reply);
        send_line(relay, &reply);
    } else if (relay->call_count == MAX_WAITING_CALLS) {
        send_error(relay, message.id, RPC_INTERNAL_ERROR,
                   "too many calls are waiting already; wait for their results");
    } else {
        struct waiting_call *call = &relay->calls[relay->call_count++];
        *call = (struct waiting_call){0};
        buffer_add_span(&call->text, text);
        buffer_add_span(&call->id, message.id);
    }
}

static void end_line(struct relay *relay)
{
    struct span text = span_trim(buffer_span(&relay->line));
    if (relay->is_overlong)
        send_error(relay, (struct span){0}, RPC_INVALID_REQUEST,
                   "the message is too long; send less, or raise the setting max_request_mb");
    else if (text.size > 0)
        take_message(relay, text);
    buffer_drop(&relay->line);
    relay->is_overlong = false;
}

static void read_input(struct relay *relay)
{
    char bytes[READ_SIZE];
    ssize_t size = read(STDIN_FILENO, bytes, sizeof bytes);
    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    relay->has_input = size > 0;
    if (!relay->has_input) {
        end_line(relay);
        return;
    }
    for (struct span rest = {bytes, (size_t)size}, piece; span_split(&rest, '\n', &piece);) {
        relay->is_overlong |= relay->line.size + piece.size > relay->target->settings->api.max_body;
        if (!relay->is_overlong)
            buffer_add_span(&relay->line, piece);
        if (piece.data + piece.size < bytes + size)
            end_line(relay);
    }
}

static void wait_for_news(struct relay *relay, int stops)
{
    enum { STOPS, OUTPUT, REPLY, INPUT };
    struct pollfd watched[] = {
        [STOPS] = {.fd = stops, .events = POLLIN},
        [OUTPUT] = {.fd = STDOUT_FILENO}, /* for its reader's departure */
        [REPLY] = {.fd = relay->reply_pipe, .events = POLLIN},
        [INPUT] = {.fd = relay->has_input ? STDIN_FILENO : -1, .events = POLLIN},
    };
    if (poll(watched, COUNT(watched), PING_INTERVAL_MS) == 0)
        (void)mcp_relay_check(relay->target, &(struct error){0});
    relay->must_stop = watched[STOPS].revents || watched[OUTPUT].revents;
    if (watched[REPLY].revents)
        read_reply(relay);
    if (watched[INPUT].revents)
        read_input(relay);
}

void mcp_relay(const struct mcp_target *target)
{
    sigset_t signals;
    (void)sigemptyset(&signals);
    (void)sigaddset(&signals, SIGINT);
    (void)sigaddset(&signals, SIGTERM);
    (void)sigaddset(&signals, SIGHUP);
    AUTO(fd_drop) int stops = signalfd(-1, &signals, SFD_CLOEXEC);
    if (stops >= 0)
        (void)sigprocmask(SIG_BLOCK, &signals, NULL);

    struct relay relay = {.target = target, .has_input = true, .reply_pipe = -1};
    while (!relay.must_stop && (relay.has_input || relay.call_count > 0)) {
        wait_for_news(&relay, stops);
        start_next_call(&relay);
    }
    while (relay.call_count > 0)
        remove_call(&relay, 0);
    buffer_drop(&relay.line);

    /* A second signal need not wait for the server. */
    struct signalfd_siginfo heard;
    if (poll(&(struct pollfd){.fd = stops, .events = POLLIN}, 1, 0) > 0)
        (void)!read(stops, &heard, sizeof heard);
    (void)sigprocmask(SIG_UNBLOCK, &signals, NULL);
    struct error err;
    struct remote_request request = {.method = "DELETE", .path = target->path};
    if (remote_call(target->settings, &request, NULL, &err) < 0)
        log_warning("the sandbox is left to expire: %s", err.text);
}
