#include "engine/context_interpreter.h"

#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/packet.h"
#include "base/random.h"
#include "base/timer.h"
#include "engine/context_wire.h"
#include "engine/launch.h"
#include "guest/door.h"

/* The catalog itself gives up on a template that takes too long to start. */
#define TEMPLATE_POLL_MS 10
#define ARRIVAL_TIMEOUT_MS (DOOR_PATIENCE_MS + 1000)
#define EXEC_TIMEOUT_MS 60e3

enum way { WAY_UNDECIDED, WAY_FORK, WAY_EXEC, WAY_BRANCH };

struct interpreter {
    const struct context_home *home;
    struct context_spec spec;
    struct catalog_entry *template; /* until it is forked */
    struct interpreter_events events;
    enum way way;
    struct process *process;
    struct event *timer;
    struct event *report; /* how the fork fared on its way in */
    struct buffer inbox;
    const char *template_name;
    bool is_open;
};

static void stop_report(struct interpreter *interpreter)
{
    if (!interpreter->report)
        return;
    int fd = event_get_fd(interpreter->report);
    event_free(interpreter->report);
    fd_drop(&fd);
    interpreter->report = NULL;
}

static void stop_process(struct interpreter *interpreter)
{
    stop_report(interpreter);
    process_drop(&interpreter->process);
    buffer_drop(&interpreter->inbox);
    (void)evtimer_del(interpreter->timer);
}

static void start_by_exec(struct interpreter *interpreter);

static void on_ended(void *context, const struct process_end *end)
{
    struct interpreter *interpreter = context;
    struct process_end kept = *end;
    stop_process(interpreter);
    if (interpreter->way == WAY_FORK && !interpreter->is_open && kept.failure.code != ESHUTDOWN)
        start_by_exec(interpreter);
    else
        interpreter->events.ended(interpreter->events.context, &kept);
}

static void give_up(struct interpreter *interpreter, int code, const char *why)
{
    struct process_end end = {0};
    (void)error_set(&end.failure, code, "%s", why);
    on_ended(interpreter, &end);
}

static void take_frame(struct interpreter *interpreter, const struct frame *frame)
{
    if (interpreter->is_open) {
        if (interpreter->events.frame)
            interpreter->events.frame(interpreter->events.context, frame);
    } else if (frame->type == CONTEXT_OPEN) {
        /* A fork execs by itself if the sandbox's files would have made a difference. */
        if (span_is(frame->payload, "exec"))
            interpreter->template_name = NULL;
        interpreter->is_open = true;
        stop_report(interpreter);
        (void)evtimer_del(interpreter->timer);
        interpreter->events.opened(interpreter->events.context);
    }
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct interpreter *interpreter = context;
    if (stream != STREAM_CHANNEL) {
        if (interpreter->events.output && (interpreter->is_open || interpreter->way != WAY_FORK))
            interpreter->events.output(interpreter->events.context, stream, bytes);
        return;
    }
    buffer_add_span(&interpreter->inbox, bytes);
    struct span rest = buffer_span(&interpreter->inbox);
    struct frame frame;
    int found = 0;
    while ((found = frame_next(&rest, &frame)) > 0)
        take_frame(interpreter, &frame);
    if (found < 0)
        give_up(interpreter, EPROTO, "something else wrote to its channel");
    else if (rest.size == 0)
        buffer_drop(&interpreter->inbox);
    else
        buffer_consume(&interpreter->inbox, interpreter->inbox.size - rest.size);
}

static void on_started(void *context, UNUSED int pid)
{
    struct interpreter *interpreter = context;
    if (interpreter->way == WAY_FORK && !interpreter->is_open)
        timer_arm(interpreter->timer, EXEC_TIMEOUT_MS);
}

static int start_process(struct interpreter *interpreter, struct process_spec spec,
                         struct error *err)
{
    struct process_events events = {
        .started = on_started, .output = on_output, .ended = on_ended, .context = interpreter};
    spec.options.has_channel = true;
    timer_arm(interpreter->timer,
              spec.kind == PROCESS_ARRIVAL ? ARRIVAL_TIMEOUT_MS : EXEC_TIMEOUT_MS);
    return process_start(interpreter->home->service, &spec, events, &interpreter->process, err);
}

static void start_by_exec(struct interpreter *interpreter)
{
    enum language language = interpreter->spec.language;
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, interpreter->home->supply->environment.interpreters[language]);
    if (language == LANGUAGE_JAVASCRIPT)
        buffer_add_entry(&words, NODE_CONTEXT_OPTION);
    buffer_add_entry(&words, languages[language].runtime);
    buffer_add_entry(&words, "--context");
    interpreter->way = WAY_EXEC;
    interpreter->template_name = NULL;
    struct process_spec spec = {.arguments = buffer_span(&words),
                                .variables = interpreter->spec.variables,
                                .folder = interpreter->spec.folder};
    struct process_end end = {0};
    if (start_process(interpreter, spec, &end.failure) < 0)
        interpreter->events.ended(interpreter->events.context, &end);
}

static int open_door(struct interpreter *interpreter, struct buffer *door, struct error *err)
{
    buffer_add_text(door, "hutch-");
    random_add_hex(door, 32);
    struct process_spec spec = {.kind = PROCESS_ARRIVAL,
                                .arguments = {door->data, door->size + 1},
                                .without_default_variables = true};
    return start_process(interpreter, spec, err);
}

static void on_report(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct interpreter *interpreter = context;
    struct door_message message = {0};
    bool has_message = packet_receive(fd, &message, sizeof message, NULL) == sizeof message;
    if (has_message && message.type == DOOR_EXITED)
        return; /* only the first of the forks that lead to it */
    stop_report(interpreter);
    if (has_message && message.type == DOOR_JOINED)
        return;
    log_warning("the template %s could not fork a context: %.255s", interpreter->template_name,
                has_message ? message.text : "the fork died");
    give_up(interpreter, ECHILD, "the fork failed");
}

static int start_by_fork(struct interpreter *interpreter, struct error *err)
{
    const struct context_home *home = interpreter->home;
    AUTO(buffer_drop) struct buffer door = {0};
    int report = -1;
    interpreter->way = WAY_FORK;
    interpreter->template_name = interpreter->template->kind->name;
    if (open_door(interpreter, &door, err) < 0 ||
        guest_fork(home->guest, interpreter->template->template, door.data, &report, err) < 0)
        return error_result(err);
    interpreter->report = event_new(service_loop(home->service), report, EV_READ | EV_PERSIST,
                                    on_report, interpreter);
    (void)event_add(interpreter->report, NULL);

    AUTO(buffer_drop) struct buffer variables = {0};
    AUTO(buffer_drop) struct buffer opening = {0};
    buffer_add_span(&variables, home->defaults.variables);
    buffer_add_span(&variables, interpreter->spec.variables);
    wire_write_opening(&opening, interpreter->spec.folder, buffer_span(&variables));
    process_write(interpreter->process, STREAM_CHANNEL, buffer_span(&opening));
    return 0;
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct interpreter *interpreter = context;
    enum template_state state =
        interpreter->template ? interpreter->template->state : TEMPLATE_IDLE;
    struct error err;
    if (interpreter->way != WAY_UNDECIDED)
        give_up(interpreter, ETIMEDOUT, "it did not start in time");
    else if (state == TEMPLATE_STARTING)
        timer_arm(interpreter->timer, TEMPLATE_POLL_MS);
    else if (state != TEMPLATE_READY)
        start_by_exec(interpreter);
    else if (start_by_fork(interpreter, &err) < 0)
        give_up(interpreter, err.code, err.text);
}

/* Whether any of them would have changed how a template started. */
static bool changes_start_up(struct span variables, const struct environment *environment)
{
    for (struct span variable; span_split(&variables, '\0', &variable);) {
        /* The runtimes follow a new home by themselves. */
        bool differs =
            launch_is_start_up_variable(variable) && !span_starts_with(variable, "HOME=");
        struct span known = buffer_span(&environment->variables);
        for (struct span same; differs && span_split(&known, '\0', &same);)
            differs = !span_equals(variable, same);
        if (differs)
            return true;
    }
    return false;
}

struct catalog_entry *interpreter_template_for(const struct context_home *home,
                                               const struct context_spec *spec, struct span code)
{
    struct supply *supply = home->supply;
    if (supply->style == SUPPLY_BARE || supply->environment.is_image || !supply->running ||
        changes_start_up(home->defaults.variables, &supply->environment) ||
        changes_start_up(spec->variables, &supply->environment))
        return NULL;
    unsigned scores[CATALOG_SIZE];
    struct run_request request = {.language = spec->language,
                                  .code = {.data = (char *)code.data, .size = code.size}};
    catalog_score(&request, scores);
    return catalog_choose(&supply->catalog, spec->language, scores);
}

static struct interpreter *interpreter_new(const struct context_home *home,
                                           struct interpreter_events events)
{
    struct interpreter *interpreter = NEW(struct interpreter);
    interpreter->home = home;
    interpreter->events = events;
    interpreter->timer = evtimer_new(service_loop(home->service), on_timer, interpreter);
    return interpreter;
}

struct interpreter *interpreter_start(const struct context_home *home,
                                      const struct context_spec *spec,
                                      struct catalog_entry *template,
                                      struct interpreter_events events)
{
    struct interpreter *interpreter = interpreter_new(home, events);
    interpreter->spec = *spec;
    interpreter->template = template;
    timer_arm(interpreter->timer, 0);
    return interpreter;
}

int interpreter_branch(struct interpreter *parent, struct interpreter_events events,
                       struct interpreter **out, struct error *err)
{
    AUTO(interpreter_drop) struct interpreter *twin = interpreter_new(parent->home, events);
    AUTO(buffer_drop) struct buffer door = {0};
    AUTO(buffer_drop) struct buffer request = {0};
    twin->way = WAY_BRANCH;
    twin->template_name = parent->template_name;
    if (open_door(twin, &door, err) < 0)
        return error_result(err);
    wire_write_branch(&request, door.data);
    process_write(parent->process, STREAM_CHANNEL, buffer_span(&request));
    *out = twin;
    twin = NULL;
    return 0;
}

void interpreter_listen(struct interpreter *interpreter, struct interpreter_events events)
{
    interpreter->events = events;
}

void interpreter_drop(struct interpreter **interpreter)
{
    if (!*interpreter)
        return;
    stop_process(*interpreter);
    event_free((*interpreter)->timer);
    free(*interpreter);
    *interpreter = NULL;
}

struct process *interpreter_process(const struct interpreter *interpreter)
{
    return interpreter && interpreter->is_open ? interpreter->process : NULL;
}

const char *interpreter_template_name(const struct interpreter *interpreter)
{
    return interpreter->template_name;
}
