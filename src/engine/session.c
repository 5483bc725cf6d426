#include "engine/session.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/inquest.h"
#include "engine/shell.h"

/* How long a command with no timeout waits for a shell to start. */
#define START_MS 30000
#define MAX_WAITING_TEXT (2 * SHELL_MAX_COMMAND)

struct session_call {
    TAILQ_ENTRY(session_call) entry;
    struct session *session; /* NULL once it has ended */
    struct session_events events;
    struct event *timer; /* the deadline, and then what tells of the end */
    struct buffer text;
    double timeout_s;
    double started_ms; /* when its turn came */
    size_t output_left;
    enum run_status stopped_for; /* RUN_ERROR for an interrupt */
    struct command_result result;
    struct inquest inquest;
};

struct session {
    TAILQ_ENTRY(session) entry;
    struct sessions *sessions;
    char *name;
    struct process_spec spec; /* owns what it points to */
    struct shell *shell;
    struct buffer legacy;
    struct buffer idle_output;
    struct event *wake;
    TAILQ_HEAD(, session_call) calls;
    struct session_call *running; /* the first, once the shell has it */
    bool stopping;                /* a command whose caller has gone */
    bool has_worked;
};

struct sessions {
    struct service *service;
    TAILQ_HEAD(, session) list;
    unsigned count;
};

static void leave_queue(struct session_call *call)
{
    struct session *session = call->session;
    TAILQ_REMOVE(&session->calls, call, entry);
    if (session->running == call)
        session->running = NULL;
    call->session = NULL;
    event_active(session->wake, 0, 0);
}

static void finish(void *context, bool out_of_memory)
{
    struct session_call *call = context;
    if (out_of_memory)
        call->result.status = RUN_MEMORY_LIMIT;
    event_active(call->timer, 0, 0);
}

static void conclude(struct session_call *call, const struct process_end *end)
{
    struct command_result *result = &call->result;
    result->failure = end->failure;
    result->exit = (struct process_exit){.code = end->exit.code, .signal = end->exit.signal};
    result->wall_ms = call->started_ms > 0 ? clock_ms() - call->started_ms : 0;
    command_result_conclude(result, call->stopped_for);
    if (call->stopped_for == RUN_ERROR)
        result->exit.code = 128 + (result->exit.signal = SIGINT);
    struct service *service = call->session->sessions->service;
    leave_queue(call);
    (void)evtimer_del(call->timer);
    if (command_result_is_suspicious(result, call->stopped_for))
        inquest_open(&call->inquest, service, finish, call);
    else
        finish(call, false);
}

static void end_session(struct session *session, const struct error *why)
{
    for (struct session_call *call; (call = TAILQ_FIRST(&session->calls));)
        conclude(call, &(struct process_end){.failure = *why});
    TAILQ_REMOVE(&session->sessions->list, session, entry);
    session->sessions->count--;
    shell_drop(&session->shell);
    event_free(session->wake);
    buffer_drop(&session->legacy);
    buffer_drop(&session->idle_output);
    free((char *)session->spec.arguments.data);
    free((char *)session->spec.variables.data);
    free((char *)session->spec.folder);
    free((char *)session->spec.user);
    free(session->name);
    free(session);
}

static void stop(struct session_call *call, enum run_status reason)
{
    if (call->stopped_for != RUN_OK)
        return;
    call->stopped_for = reason;
    (void)evtimer_del(call->timer);
    shell_interrupt(call->session->shell);
}

/* Afterwards anything may be gone. */
static void give_output(struct session_call *call, struct span bytes)
{
    if (bytes.size > call->output_left) {
        bytes.size = call->output_left;
        stop(call, RUN_OUTPUT_LIMIT);
    }
    call->output_left -= bytes.size;
    if (bytes.size > 0 && call->events.output)
        call->events.output(call->events.context, bytes);
}

static struct span last_of(const struct buffer *buffer, size_t size)
{
    return span_from(buffer_span(buffer), buffer->size > size ? buffer->size - size : 0);
}

static void on_output(void *context, struct span bytes)
{
    struct session *session = context;
    struct buffer *kept = &session->idle_output;
    if (session->running) {
        give_output(session->running, bytes);
    } else if (!session->stopping) {
        if (kept->size > 2 * SESSION_IDLE_OUTPUT)
            buffer_consume(kept, kept->size - SESSION_IDLE_OUTPUT);
        buffer_add_span(kept, bytes);
    }
}

static void on_idle(void *context, int exit_code)
{
    struct session *session = context;
    session->has_worked = true;
    session->stopping = false;
    buffer_drop(&session->legacy);
    shell_hold(session->shell, false);
    if (session->running)
        conclude(session->running, &(struct process_end){.exit.code = exit_code});
    event_active(session->wake, 0, 0);
}

/* The shell never came to take commands. */
static void fail_to_start(struct session *session, struct process_end end)
{
    if (end.failure.code == ENOEXEC)
        (void)error_context(&end.failure, "a session needs bash in the sandbox");
    else if (end.failure.code == 0)
        (void)error_set(&end.failure, ENOEXEC,
                        "the session's shell ended at once, with code %d: %s", end.exit.code,
                        last_of(&session->idle_output, 300).data);
    /* Lest the saved state be what ends it. */
    if (end.failure.code == ENOEXEC)
        buffer_drop(&session->legacy);
    if (!session->has_worked)
        end_session(session, &end.failure);
    else if (!TAILQ_EMPTY(&session->calls))
        conclude(TAILQ_FIRST(&session->calls), &end);
}

static void on_shell_ended(void *context, const struct process_end *end)
{
    struct session *session = context;
    bool had_started = session->running || session->stopping || shell_is_idle(session->shell);
    if (had_started)
        session->legacy = shell_take_legacy(session->shell);
    shell_drop(&session->shell);
    session->stopping = false;
    event_active(session->wake, 0, 0);
    if (session->running) {
        session->running->result.shell_ended = true;
        conclude(session->running, end);
    } else if (!had_started) {
        fail_to_start(session, *end);
    }
}

static void start_shell(struct session *session)
{
    struct shell_events events = {
        .output = on_output, .idle = on_idle, .ended = on_shell_ended, .context = session};
    struct process_end end = {0};
    if (shell_start(session->sessions->service, session->spec, buffer_span(&session->legacy),
                    events, &session->shell, &end.failure) < 0)
        fail_to_start(session, end);
}

static void on_wake(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct session *session = context;
    struct session_call *call = TAILQ_FIRST(&session->calls);
    if (!call || session->running || session->stopping)
        return;
    if (call->started_ms == 0) {
        call->started_ms = clock_ms();
        timer_arm(call->timer, call->timeout_s > 0 ? call->timeout_s * 1e3 : START_MS);
    }
    if (!session->shell) {
        start_shell(session);
    } else if (shell_is_idle(session->shell)) {
        if (call->timeout_s <= 0)
            (void)evtimer_del(call->timer);
        session->running = call;
        inquest_prepare(&call->inquest, session->sessions->service);
        shell_run(session->shell, buffer_span(&call->text));
        buffer_drop(&call->text);
        AUTO(buffer_drop) struct buffer earlier = buffer_take(&session->idle_output);
        /* It must not use up a small limit, and so stop a command that is not to blame. */
        size_t room = call->output_left / 2;
        give_output(call,
                    last_of(&earlier, room < SESSION_IDLE_OUTPUT ? room : SESSION_IDLE_OUTPUT));
    }
}

static void on_call_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct session_call *call = context;
    if (!call->session) {
        struct command_result result = call->result;
        call->events.ended(call->events.context, &result);
    } else if (call->session->running == call) {
        stop(call, RUN_TIMEOUT);
    } else {
        struct process_end end = {0};
        if (call->timeout_s > 0)
            call->stopped_for = RUN_TIMEOUT;
        else
            (void)error_set(&end.failure, ETIMEDOUT, "the sandbox does not answer; restart it");
        conclude(call, &end);
    }
}

int session_run(struct session *session, const struct session_command *command,
                struct session_events events, struct session_call **out, struct error *err)
{
    if (span_has_nul(command->text))
        return error_set(err, EINVAL, "bash cannot take a command that holds NUL; write it as \\0");
    if (command->text.size > SHELL_MAX_COMMAND)
        return error_set(err, E2BIG, "the command exceeds %zu MiB; upload it as a file instead",
                         SHELL_MAX_COMMAND / MIB);
    size_t count = 0;
    size_t size = command->text.size;
    struct session_call *call = NULL;
    TAILQ_FOREACH(call, &session->calls, entry)
    {
        count++;
        size += call->text.size;
    }
    if (count > SESSION_MAX_WAITING || size > MAX_WAITING_TEXT)
        return error_set(err, EBUSY,
                         "too many commands are waiting for this session; wait, or use another");
    call = NEW(struct session_call);
    *call = (struct session_call){
        .session = session,
        .events = events,
        .timer = evtimer_new(service_loop(session->sessions->service), on_call_timer, call),
        .timeout_s = command->timeout_s,
        .output_left = command->output_limit ?: SIZE_MAX,
    };
    language_add_bash(&call->text, command->text);
    TAILQ_INSERT_TAIL(&session->calls, call, entry);
    event_active(session->wake, 0, 0);
    *out = call;
    return 0;
}

void session_interrupt(struct session *session)
{
    struct session_call *call = TAILQ_FIRST(&session->calls);
    if (session->running) {
        stop(session->running, RUN_ERROR);
    } else if (call) {
        call->stopped_for = RUN_ERROR;
        conclude(call, &(struct process_end){0});
    }
}

void session_call_hold(struct session_call *call, bool held)
{
    if (call->session && call->session->running == call)
        shell_hold(call->session->shell, held);
}

void session_call_drop(struct session_call **call)
{
    struct session_call *dropped = *call;
    *call = NULL;
    if (!dropped)
        return;
    if (dropped->session && dropped->session->running == dropped) {
        dropped->session->stopping = true;
        stop(dropped, RUN_ERROR);
    }
    if (dropped->session)
        leave_queue(dropped);
    event_free(dropped->timer);
    inquest_drop(&dropped->inquest);
    buffer_drop(&dropped->text);
    free(dropped);
}

bool session_name_is_valid(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return size > 0 && size <= SESSION_MAX_NAME && name[size] == '\0';
}

int session_create(struct sessions *sessions, const char *name, const struct process_spec *spec,
                   struct session **out, struct error *err)
{
    if (!session_name_is_valid(name))
        return error_set(err, EINVAL,
                         "a session's name must be 1 to %d letters, digits, \".\", \"_\" or \"-\"",
                         SESSION_MAX_NAME);
    if (sessions_find(sessions, name))
        return error_set(err, EEXIST, "the session \"%s\" exists; use it, or delete it first",
                         name);
    if (sessions->count >= MAX_SESSIONS)
        return error_set(err, EBUSY, "the sandbox has %d sessions already; delete one",
                         MAX_SESSIONS);
    struct session *session = NEW(struct session);
    *session = (struct session){
        .sessions = sessions,
        .name = string_format("%s", name),
        .spec = {.arguments = {span_copy(spec->arguments), spec->arguments.size},
                 .variables = {span_copy(spec->variables), spec->variables.size},
                 .without_default_variables = spec->without_default_variables,
                 .folder = string_copy(spec->folder),
                 .user = string_copy(spec->user)},
        .wake = event_new(service_loop(sessions->service), -1, 0, on_wake, session),
    };
    TAILQ_INIT(&session->calls);
    TAILQ_INSERT_TAIL(&sessions->list, session, entry);
    sessions->count++;
    *out = session;
    return 0;
}

void session_delete(struct session *session)
{
    end_session(session, &(struct error){ECANCELED, "the session was deleted"});
}

struct sessions *sessions_new(struct service *service)
{
    struct sessions *sessions = NEW(struct sessions);
    sessions->service = service;
    TAILQ_INIT(&sessions->list);
    return sessions;
}

void sessions_drop(struct sessions **sessions, const char *why)
{
    if (!*sessions)
        return;
    struct error reason;
    (void)error_set(&reason, ESHUTDOWN, "%s", why);
    for (struct session *session = TAILQ_FIRST(&(*sessions)->list), *next; session;
         session = next) {
        next = TAILQ_NEXT(session, entry);
        end_session(session, &reason);
    }
    free(*sessions);
    *sessions = NULL;
}

struct session *sessions_next(struct sessions *sessions, struct session *session)
{
    return session ? TAILQ_NEXT(session, entry) : TAILQ_FIRST(&sessions->list);
}

struct session *sessions_find(struct sessions *sessions, const char *name)
{
    struct session *session = NULL;
    TAILQ_FOREACH(session, &sessions->list, entry)
    if (strcmp(session->name, name) == 0)
        break;
    return session;
}

const char *session_name(const struct session *session)
{
    return session->name;
}

const char *session_folder(const struct session *session)
{
    return session->spec.folder;
}

bool session_is_busy(const struct session *session)
{
    return !TAILQ_EMPTY(&session->calls);
}
