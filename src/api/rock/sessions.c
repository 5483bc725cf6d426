/* Bash sessions, and the habits that the SDK builds on them. */
#include <inttypes.h>
#include <string.h>

#include "api/rock/call.h"
#include "api/rock/text.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/shell.h"

#define CREATE_TIMEOUT_S 60
#define MAX_THROW_AWAY_SESSIONS 16
#define MAX_QUOTED_COMMAND 2000

/*
 * In nohup mode the SDK starts a job, asks at once whether it is alive, and then sleeps for 5 s or
 * more. So that question is answered only when the job has ended, or the SDK's patience soon will.
 * It has 10 s of that, or as little as 2 s if auto_clear_seconds is tiny.
 */
#define JOB_LAUNCH_END "& echo PIDSTART${!}PIDEND;disown"
#define JOB_POLL "kill -0 "
#define JOB_WAIT_MS 5000
#define SHORT_JOB_WAIT_MS 1000
#define MAX_JOB_PAUSE_MS 100

enum check { CHECK_RAISE, CHECK_SILENT, CHECK_IGNORE, CHECK_COUNT };

struct session_exchange {
    struct rock_call call;
    char *name;
    struct buffer text;
    double timeout_s;
    enum check check;
    struct session_call *running;
    void (*ended)(void *context, const struct command_result *result);
    struct buffer output;
    struct event *next_poll; /* only while a job is awaited */
    double began_ms;
    double job_wait_ms;
};

static void release(struct rock_call *call)
{
    struct session_exchange *self = (struct session_exchange *)call;
    session_call_drop(&self->running);
    if (self->next_poll)
        event_free(self->next_poll);
    string_drop(&self->name);
    buffer_drop(&self->text);
    buffer_drop(&self->output);
}

static struct session_exchange *open_exchange(struct api *api, struct http_request *request)
{
    struct session_exchange *self = rock_call_open(api, request, sizeof *self, release);
    struct span name = span_of(fields_string(&self->call.fields, "session", OPTIONAL) ?: "default");
    /* ROCK takes any name. */
    self->name = session_name_is_valid(name.data)
                     ? span_copy(name)
                     : string_format("rock-%016" PRIx64, span_hash(name));
    return self;
}

/* The SDK makes one, named for the nanosecond, for each lone command, and never closes it. */
static bool is_throw_away(const char *name)
{
    enum { DIGITS = 19 };
    return span_starts_with(span_of(name), "bash-") && strlen(name + 5) == DIGITS &&
           strspn(name + 5, "0123456789") == DIGITS;
}

/* One that is still being polled comes back at its next command. */
static void close_oldest_throw_away(struct sessions *sessions)
{
    struct session *oldest = NULL;
    unsigned count = 0;
    for (struct session *session = NULL; (session = sessions_next(sessions, session));) {
        if (!is_throw_away(session_name(session)) || session_is_busy(session))
            continue;
        oldest = oldest ?: session;
        count++;
    }
    if (count >= MAX_THROW_AWAY_SESSIONS)
        session_delete(oldest);
}

static void on_output(void *context, struct span bytes)
{
    struct session_exchange *self = context;
    http_charge(self->call.request, bytes.size);
    buffer_add_span(&self->output, bytes);
}

/* With a spec, it makes the session if there is none. */
static int begin(struct session_exchange *self, const struct process_spec *spec, struct error *err)
{
    struct box *box = self->call.visit.box;
    if (!box)
        return error_set(err, ESHUTDOWN, "the sandbox's processes have ended");
    struct session *session = sessions_find(box_sessions(box), self->name);
    if (!session && !spec && !is_throw_away(self->name))
        return error_set(err, ENOENT, "session '%s' does not exist; create it first", self->name);
    if (!session)
        close_oldest_throw_away(box_sessions(box));
    if (!session && session_create(box_sessions(box), self->name, spec ?: &(struct process_spec){0},
                                   &session, err) < 0)
        return error_result(err);
    struct session_command command = {.text = buffer_span(&self->text),
                                      .timeout_s = self->timeout_s,
                                      .output_limit = box_output_limit(box)};
    struct session_events events = {.output = on_output, .ended = self->ended, .context = self};
    return session_run(session, &command, events, &self->running, err);
}

static void run(struct session_exchange *self, const struct process_spec *spec)
{
    struct error err;
    if (begin(self, spec, &err) < 0)
        rock_fail_for(&self->call, &err);
}

static void on_next_poll(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    run(context, NULL);
}

/* Returns whether the command has been answered with a failure. */
static bool refuse_unfinished(struct session_exchange *self, const struct command_result *result)
{
    if (result->failure.code)
        rock_fail_for(&self->call, &result->failure);
    else if (result->status == RUN_TIMEOUT)
        rock_fail(&self->call, ROCK_NO_CODE,
                  "timeout after %.10g seconds while running command '%.500s'", self->timeout_s,
                  buffer_text(&self->text));
    else if (result->status == RUN_OUTPUT_LIMIT)
        rock_fail(&self->call, ROCK_NO_CODE,
                  "the output of '%.500s' exceeds the setting limits.output_kb; send it to a file",
                  buffer_text(&self->text));
    else
        return false;
    return true;
}

static void note_job(const struct session_exchange *self, const char *output)
{
    const char *mark = strstr(output, "PIDSTART");
    if (!mark || !span_ends_with_any_case(buffer_span(&self->text), JOB_LAUNCH_END))
        return;
    const char *pid = mark + strlen("PIDSTART");
    AUTO(string_drop)
    char *poll = string_format(JOB_POLL "%.*s", (int)strspn(pid, "0123456789"), pid);
    rock_remember(&self->call, poll);
}

static void observe(struct session_exchange *self, int exit_code)
{
    AUTO(buffer_drop) struct buffer output = {0};
    AUTO(buffer_drop) struct buffer reply = {0};
    rock_decode_terminal(&output, buffer_span(&self->output));
    note_job(self, buffer_text(&output));
    if (exit_code != 0 && self->check == CHECK_RAISE) {
        buffer_printf(&reply, "Command '%.*s' failed with exit code %d. Here is the output:\n%s",
                      MAX_QUOTED_COMMAND, buffer_text(&self->text), exit_code,
                      buffer_text(&output));
        rock_fail_with_result(&self->call, reply.data, span_of("null"));
        return;
    }
    buffer_add_text(
        &reply,
        "{\"session_type\":\"bash\",\"failure_reason\":\"\",\"expect_string\":\"\",\"output\":");
    json_write_string(&reply, buffer_span(&output));
    buffer_printf(&reply,
                  self->check == CHECK_IGNORE ? ",\"exit_code\":null}" : ",\"exit_code\":%d}",
                  exit_code);
    rock_succeed(&self->call, buffer_span(&reply));
}

static void on_ended(void *context, const struct command_result *result)
{
    struct session_exchange *self = context;
    double waited_ms = clock_ms() - self->began_ms;
    session_call_drop(&self->running);
    if (refuse_unfinished(self, result))
        return;
    if (self->next_poll && result->exit.code == 0 && waited_ms < self->job_wait_ms)
        timer_arm(self->next_poll,
                  waited_ms / 4 < MAX_JOB_PAUSE_MS ? 1 + waited_ms / 4 : MAX_JOB_PAUSE_MS);
    else
        observe(self, result->exit.code);
}

static void read_action(struct session_exchange *self, struct fields *fields)
{
    static const char *const checks[CHECK_COUNT] = {"raise", "silent", "ignore"};
    const char *check = fields_string(fields, "check", OPTIONAL);
    while (check && self->check < CHECK_COUNT && strcmp(check, checks[self->check]) != 0)
        self->check++;
    if (self->check == CHECK_COUNT)
        fields_reject(fields, "check", "must be raise, silent or ignore");
    if (fields_flag(fields, "is_interactive_command") || fields_flag(fields, "is_interactive_quit"))
        fields_reject(fields, "is_interactive_command",
                      "a session has no terminal; the native API's exec can have one");
    fields_read_text(fields, "command", REQUIRED, &self->text);
    self->timeout_s =
        fields_number(fields, "timeout", 0.001, ROCK_MAX_TIMEOUT_S, ROCK_USUAL_TIMEOUT_S);
}

static void run_in_session(struct api *api, struct http_request *request)
{
    struct session_exchange *self = open_exchange(api, request);
    read_action(self, &self->call.fields);
    struct box *box = rock_enter(&self->call);
    if (!box)
        return;
    if (self->timeout_s == ROCK_USUAL_TIMEOUT_S &&
        span_starts_with(buffer_span(&self->text), JOB_POLL) &&
        rock_recalls(&self->call, self->text.data)) {
        self->next_poll = evtimer_new(api->loop, on_next_poll, self);
        self->job_wait_ms = box_lifetime(box).idle_s > 60 ? JOB_WAIT_MS : SHORT_JOB_WAIT_MS;
    }
    self->began_ms = clock_ms();
    self->ended = on_ended;
    run(self, NULL);
}

static void on_created(void *context, const struct command_result *result)
{
    struct session_exchange *self = context;
    self->check = CHECK_SILENT;
    if (!refuse_unfinished(self, result))
        observe(self, result->exit.code);
}

/* There is always a first command, so that a bad user is refused now. */
static void read_start_up(struct fields *fields, struct buffer *out)
{
    AUTO(buffer_drop) struct buffer paths = {0};
    fields_read_strings(fields, "startup_source", &paths);
    buffer_add_text(out, ":");
    struct span rest = buffer_span(&paths);
    for (struct span path; span_split(&rest, '\0', &path);) {
        bool is_in_home = span_starts_with(path, "~/");
        buffer_add_text(out, is_in_home ? "\nsource ~/" : "\nsource ");
        shell_quote(out, span_from(path, is_in_home ? 2 : 0));
    }
}

static void create_session(struct api *api, struct http_request *request)
{
    struct session_exchange *self = open_exchange(api, request);
    struct fields *fields = &self->call.fields;
    AUTO(buffer_drop) struct buffer variables = {0};
    rock_read_variables(fields, &variables);
    read_start_up(fields, &self->text);
    struct process_spec spec = {.variables = buffer_span(&variables),
                                .user = fields_string(fields, "remote_user", OPTIONAL)};
    self->timeout_s = CREATE_TIMEOUT_S;
    self->ended = on_created;
    struct box *box = rock_enter(&self->call);
    if (box && sessions_find(box_sessions(box), self->name))
        observe(self, 0);
    else if (box)
        run(self, &spec);
}

static void close_session(struct api *api, struct http_request *request)
{
    struct session_exchange *self = open_exchange(api, request);
    struct box *box = rock_enter(&self->call);
    if (!box)
        return;
    struct session *session = sessions_find(box_sessions(box), self->name);
    if (session)
        session_delete(session);
    rock_succeed(&self->call, span_of("{\"session_type\":\"bash\"}"));
}

const struct route rock_session_routes[] = {
    ROCK_ROUTE("POST", "/create_session", .takes_body = true, .handle = create_session),
    ROCK_ROUTE("POST", "/run_in_session", .takes_body = true, .handle = run_in_session),
    ROCK_ROUTE("POST", "/close_session", .takes_body = true, .handle = close_session),
    {0},
};
