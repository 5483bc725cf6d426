#include "engine/process.h"

#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/environment.h"
#include "engine/service_link.h"

/* With so much unsent, input waits with its process, and then no process may start. */
#define INPUT_BACKLOG (1 * MIB)
#define START_BACKLOG (8 * MIB)

struct input {
    struct buffer bytes;
    size_t sent;
    size_t counted; /* toward the service's `unread` */
    size_t credit;
    bool ending;
};

struct process {
    TAILQ_ENTRY(process) entry;
    struct service *service; /* NULL once it has ended */
    uint32_t number;
    struct process_events events;
    struct event *wake;
    struct input inputs[2]; /* stdin and the channel */
    size_t unpaid;          /* output for which no credit has been given back */
    unsigned flushes;
    bool started;
    bool held;
    struct process_end *abandoned; /* for `wake` to tell of */
};

static struct input *input_of(struct process *process, enum stream stream)
{
    return &process->inputs[stream == STREAM_CHANNEL];
}

static void post(struct process *process, enum message_type type, uint32_t detail, struct span body)
{
    if (process->service)
        service_post(process->service, (struct message){type, process->number, detail, body});
}

/* After any change to the input's bytes. */
static void count_unread(struct service *service, struct input *input)
{
    service->unread += input->bytes.size - input->counted;
    *service->all_unread += input->bytes.size - input->counted;
    input->counted = input->bytes.size;
}

static void detach(struct process *process)
{
    if (!process->service)
        return;
    TAILQ_REMOVE(&process->service->processes, process, entry);
    process->service->process_count--;
    (void)event_del(process->wake);
    for (size_t i = 0; i < COUNT(process->inputs); i++) {
        buffer_drop(&process->inputs[i].bytes);
        process->inputs[i].sent = 0;
        count_unread(process->service, &process->inputs[i]);
    }
    process->service = NULL;
}

static void on_wake(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct process *process = context;
    if (process->abandoned) {
        struct process_end end = *process->abandoned;
        process->events.ended(process->events.context, &end);
    } else if (process->events.drained) {
        process->events.drained(process->events.context);
    }
}

static struct span name_of(struct span variable)
{
    struct span name = variable;
    (void)span_split(&variable, '=', &name);
    return name;
}

static bool sets(struct span variables, struct span name)
{
    for (struct span variable; span_split(&variables, '\0', &variable);)
        if (variable.size > name.size && variable.data[name.size] == '=' &&
            memcmp(variable.data, name.data, name.size) == 0)
            return true;
    return false;
}

/* Those that nothing after them replaces. */
static void add_variables(struct buffer *out, struct span variables, struct span later)
{
    for (struct span variable; span_split(&variables, '\0', &variable);)
        if (!sets(variables, name_of(variable)) && !sets(later, name_of(variable)))
            buffer_printf(out, "%.*s%c", (int)variable.size, variable.data, 0);
}

static void gather_variables(struct buffer *out, const struct service *service,
                             const struct process_spec *spec)
{
    AUTO(buffer_drop) struct buffer later = {0};
    struct span own = spec->variables;
    for (struct span variable; span_split(&own, '\0', &variable);)
        environment_add_override(service->environment, &later, variable.data);
    size_t own_size = later.size;
    /* The sandbox fills these in from its accounts. */
    static const char user_variables[] = "HOME=\0USER=\0LOGNAME=";
    if (spec->user)
        buffer_add(&later, user_variables, sizeof user_variables);
    if (!spec->without_default_variables)
        add_variables(out, buffer_span(&service->variables), buffer_span(&later));
    add_variables(out, (struct span){later.data, own_size}, span_of(""));
    if (spec->options.terminal.columns > 0 && !sets(buffer_span(out), span_of("TERM")))
        buffer_add_entry(out, "TERM=xterm-256color");
}

static void post_request(struct process *process, const struct process_spec *spec)
{
    const struct service *service = process->service;
    post(process, MESSAGE_REQUEST, PART_ARGUMENTS, spec->arguments);
    if (spec->user)
        post(process, MESSAGE_REQUEST, PART_USER, span_of(spec->user));
    if (spec->kind != PROCESS_FILES) {
        AUTO(buffer_drop) struct buffer part = {0};
        gather_variables(&part, service, spec);
        post(process, MESSAGE_REQUEST, PART_VARIABLES, buffer_span(&part));
        buffer_truncate(&part, 0);
        if (!spec->folder || *spec->folder != '/')
            buffer_add_entry(&part, service->folder);
        if (spec->folder)
            buffer_add_entry(&part, spec->folder);
        post(process, MESSAGE_REQUEST, PART_FOLDER, buffer_span(&part));
    }
    post(process, MESSAGE_START, spec->kind, BODY_OF(spec->options));
}

int process_start(struct service *service, const struct process_spec *spec,
                  struct process_events events, struct process **out, struct error *err)
{
    if (spec->arguments.size + spec->variables.size > SERVICE_MAX_REQUEST)
        return error_set(err, E2BIG,
                         "the command and its variables exceed %zu MiB; pass large values as "
                         "files or on stdin",
                         SERVICE_MAX_REQUEST / MIB);
    if (service->process_count >= SERVICE_MAX_PROCESSES || service_backlog(service) > START_BACKLOG)
        return error_set(err, EBUSY,
                         "the sandbox has too many commands, sessions and transfers under way; "
                         "wait for some, or end them");
    struct process *process = NEW(struct process);
    *process = (struct process){.service = service,
                                .number = ++service->last_number,
                                .events = events,
                                .wake = event_new(service->loop, -1, 0, on_wake, process),
                                .inputs = {{.credit = SERVICE_WINDOW}, {.credit = SERVICE_WINDOW}}};
    TAILQ_INSERT_TAIL(&service->processes, process, entry);
    service->process_count++;
    post_request(process, spec);
    *out = process;
    return 0;
}

static void drop(struct process **process, enum signal_reach reach)
{
    struct process *dropped = *process;
    *process = NULL;
    if (!dropped)
        return;
    post(dropped, MESSAGE_DROP, reach, (struct span){0});
    detach(dropped);
    event_free(dropped->wake);
    free(dropped->abandoned);
    free(dropped);
}

void process_drop(struct process **process)
{
    drop(process, REACH_FAMILY);
}

void process_drop_alone(struct process **process)
{
    drop(process, REACH_PROCESS);
}

/* Returns how many of the bytes it sent. */
static size_t send_input(struct process *process, enum stream stream, struct span bytes)
{
    struct input *input = input_of(process, stream);
    size_t size = bytes.size < input->credit ? bytes.size : input->credit;
    if (size == 0)
        return 0;
    if (service_backlog(process->service) > INPUT_BACKLOG) {
        process->service->congested = true;
        return 0;
    }
    input->credit -= size;
    post(process, MESSAGE_DATA, stream, (struct span){bytes.data, size});
    return size;
}

static void resume_input(struct process *process, enum stream stream)
{
    struct input *input = input_of(process, stream);
    if (input->bytes.size == 0)
        return;
    input->sent += send_input(process, stream, span_from(buffer_span(&input->bytes), input->sent));
    if (input->sent < input->bytes.size)
        return;
    buffer_drop(&input->bytes);
    input->sent = 0;
    count_unread(process->service, input);
    if (input->ending)
        process_end_input(process, stream);
    event_active(process->wake, 0, 0);
}

void process_write(struct process *process, enum stream stream, struct span bytes)
{
    struct input *input = input_of(process, stream);
    if (!process->service)
        return;
    if (input->bytes.size == 0)
        bytes = span_from(bytes, send_input(process, stream, bytes));
    if (bytes.size == 0)
        return;
    buffer_consume(&input->bytes, input->sent);
    input->sent = 0;
    buffer_add_span(&input->bytes, bytes);
    count_unread(process->service, input);
}

size_t process_backlog(const struct process *process, enum stream stream)
{
    const struct input *input = &process->inputs[stream == STREAM_CHANNEL];
    return input->bytes.size - input->sent;
}

void process_end_input(struct process *process, enum stream stream)
{
    struct input *input = input_of(process, stream);
    input->ending = input->bytes.size > 0;
    if (!input->ending)
        post(process, MESSAGE_END_INPUT, stream, (struct span){0});
}

static void repay(struct process *process)
{
    uint32_t credit = (uint32_t)process->unpaid;
    if (process->held || credit < SERVICE_WINDOW / 4)
        return;
    process->unpaid = 0;
    post(process, MESSAGE_CREDIT, STREAM_STDOUT, BODY_OF(credit));
}

void process_hold(struct process *process, bool held)
{
    process->held = held;
    repay(process);
}

void process_flush(struct process *process)
{
    process->flushes++;
    post(process, MESSAGE_FLUSH, 0, (struct span){0});
}

void process_signal(struct process *process, int signal, enum signal_reach reach)
{
    uint32_t number = (uint32_t)signal;
    post(process, MESSAGE_SIGNAL, reach, BODY_OF(number));
}

void process_mark(struct process *process)
{
    post(process, MESSAGE_MARK, 0, (struct span){0});
}

void process_resize(struct process *process, struct terminal_size size)
{
    post(process, MESSAGE_RESIZE, 0, BODY_OF(size));
}

/* Each of these returns whether the message made sense, and tells the owner last of all. */

static bool hear_started(struct process *process, const struct message *message)
{
    if (process->started || message->detail == 0 || message->detail > INT32_MAX)
        return false;
    process->started = true;
    if (process->events.started)
        process->events.started(process->events.context, (int)message->detail);
    return true;
}

static bool hear_refused(struct process *process, const struct message *message)
{
    struct process_end end = {0};
    uint32_t code = message->detail;
    if (process->started)
        return false;
    if (code == ENOENT || code == ENOEXEC)
        end.exit.code = code == ENOENT ? 127 : 126;
    (void)error_set(&end.failure,
                    end.exit.code    ? ENOEXEC
                    : code == EINVAL ? EINVAL
                                     : EAGAIN,
                    "%.*s", (int)message->body.size, message->body.data);
    detach(process);
    process->events.ended(process->events.context, &end);
    return true;
}

static bool hear_data(struct process *process, const struct message *message)
{
    process->unpaid += message->body.size;
    if (message->detail == STREAM_STDIN || message->detail >= STREAM_COUNT ||
        message->body.size == 0 || process->unpaid > SERVICE_WINDOW)
        return false;
    repay(process);
    if (process->events.output)
        process->events.output(process->events.context, message->detail, message->body);
    return true;
}

static bool hear_credit(struct process *process, const struct message *message)
{
    enum stream stream = message->detail == STREAM_CHANNEL ? STREAM_CHANNEL : STREAM_STDIN;
    struct input *input = input_of(process, stream);
    uint32_t credit = 0;
    if (!message_read_body(message, &credit, sizeof credit) ||
        credit > SERVICE_WINDOW - input->credit)
        return false;
    input->credit += credit;
    resume_input(process, stream);
    return true;
}

static bool hear_flushed(struct process *process)
{
    if (process->flushes == 0)
        return false;
    process->flushes--;
    if (process->events.flushed)
        process->events.flushed(process->events.context);
    return true;
}

static bool hear_exited(struct process *process, const struct message *message)
{
    struct process_end end = {0};
    if (!message_read_body(message, &end.exit, sizeof end.exit) || end.exit.code < 0 ||
        end.exit.code > 255 || end.exit.signal < 0 || end.exit.signal >= NSIG)
        return false;
    detach(process);
    process->events.ended(process->events.context, &end);
    return true;
}

bool processes_hear(struct service *service, const struct message *message)
{
    struct process *process = NULL;
    TAILQ_FOREACH(process, &service->processes, entry)
    if (process->number == message->process)
        break;
    if (!process)
        return message->process > 0 && message->process <= service->last_number;
    switch (message->type) {
    case MESSAGE_STARTED:
        return hear_started(process, message);
    case MESSAGE_REFUSED:
        return hear_refused(process, message);
    case MESSAGE_DATA:
        return process->started && hear_data(process, message);
    case MESSAGE_CREDIT:
        return hear_credit(process, message);
    case MESSAGE_FLUSHED:
        return hear_flushed(process);
    case MESSAGE_EXITED:
        return process->started && hear_exited(process, message);
    default:
        return false;
    }
}

void processes_resume_input(struct service *service)
{
    struct process *process = NULL;
    TAILQ_FOREACH(process, &service->processes, entry)
    {
        resume_input(process, STREAM_STDIN);
        resume_input(process, STREAM_CHANNEL);
    }
}

void processes_abandon(struct service *service, const char *why)
{
    for (struct process *process; (process = TAILQ_FIRST(&service->processes));) {
        detach(process);
        process->abandoned = NEW(struct process_end);
        (void)error_set(&process->abandoned->failure, ESHUTDOWN, "%s", why);
        event_active(process->wake, 0, 0);
    }
}
