#include "engine/context_runtime.h"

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
#define PAUSE_POLL_MS 200
#define ARRIVAL_TIMEOUT_MS (DOOR_PATIENCE_MS + 1000)
#define EXEC_TIMEOUT_MS 60e3

enum way { WAY_UNDECIDED, WAY_FORK, WAY_EXEC, WAY_BRANCH };

struct runtime {
    const struct context_home *home;
    struct context_spec spec;
    struct catalog_entry *template; /* until it is forked */
    struct runtime_events events;
    enum way way;
    struct process *process;
    struct event *timer;
    struct event *report; /* how the fork fared on its way in */
    struct buffer inbox;
    const char *template_name;
    bool is_open;
};

static void stop_report(struct runtime *runtime)
{
    if (!runtime->report)
        return;
    int fd = event_get_fd(runtime->report);
    event_free(runtime->report);
    fd_drop(&fd);
    runtime->report = NULL;
}

static void stop_process(struct runtime *runtime)
{
    stop_report(runtime);
    process_drop(&runtime->process);
    buffer_drop(&runtime->inbox);
    (void)evtimer_del(runtime->timer);
}

static void start_by_exec(struct runtime *runtime);

static void on_ended(void *context, const struct process_end *end)
{
    struct runtime *runtime = context;
    struct process_end kept = *end;
    stop_process(runtime);
    if (runtime->way == WAY_FORK && !runtime->is_open && kept.failure.code != ESHUTDOWN)
        start_by_exec(runtime);
    else
        runtime->events.ended(runtime->events.context, &kept);
}

static void give_up(struct runtime *runtime, int code, const char *why)
{
    struct process_end end = {0};
    (void)error_set(&end.failure, code, "%s", why);
    on_ended(runtime, &end);
}

static void take_frame(struct runtime *runtime, const struct frame *frame)
{
    if (runtime->is_open) {
        if (runtime->events.frame)
            runtime->events.frame(runtime->events.context, frame);
    } else if (frame->type == CONTEXT_OPEN) {
        /* A fork execs by itself if the sandbox's files would have made a difference. */
        if (span_is(frame->payload, "exec"))
            runtime->template_name = NULL;
        runtime->is_open = true;
        stop_report(runtime);
        (void)evtimer_del(runtime->timer);
        runtime->events.opened(runtime->events.context);
    }
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct runtime *runtime = context;
    if (stream != STREAM_CHANNEL) {
        if (runtime->events.output && (runtime->is_open || runtime->way != WAY_FORK))
            runtime->events.output(runtime->events.context, stream, bytes);
        return;
    }
    buffer_add_span(&runtime->inbox, bytes);
    struct span rest = buffer_span(&runtime->inbox);
    struct frame frame;
    int found = 0;
    while ((found = frame_next(&rest, &frame)) > 0)
        take_frame(runtime, &frame);
    if (found < 0)
        give_up(runtime, EPROTO, "something else wrote to its channel");
    else if (rest.size == 0)
        buffer_drop(&runtime->inbox);
    else
        buffer_consume(&runtime->inbox, runtime->inbox.size - rest.size);
}

static void on_started(void *context, UNUSED int pid)
{
    struct runtime *runtime = context;
    if (runtime->way == WAY_FORK && !runtime->is_open)
        timer_arm(runtime->timer, EXEC_TIMEOUT_MS);
}

static int start_process(struct runtime *runtime, struct process_spec spec, struct error *err)
{
    struct process_events events = {
        .started = on_started, .output = on_output, .ended = on_ended, .context = runtime};
    spec.options.has_channel = true;
    timer_arm(runtime->timer, spec.kind == PROCESS_ARRIVAL ? ARRIVAL_TIMEOUT_MS : EXEC_TIMEOUT_MS);
    return process_start(runtime->home->service, &spec, events, &runtime->process, err);
}

static void start_by_exec(struct runtime *runtime)
{
    enum language language = runtime->spec.language;
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, runtime->home->supply->environment.interpreters[language]);
    if (language == LANGUAGE_JAVASCRIPT)
        buffer_add_entry(&words, NODE_CONTEXT_OPTION);
    buffer_add_entry(&words, languages[language].runtime);
    buffer_add_entry(&words, "--context");
    runtime->way = WAY_EXEC;
    runtime->template_name = NULL;
    struct process_spec spec = {.arguments = buffer_span(&words),
                                .variables = runtime->spec.variables,
                                .folder = runtime->spec.folder};
    struct process_end end = {0};
    if (start_process(runtime, spec, &end.failure) < 0)
        runtime->events.ended(runtime->events.context, &end);
}

static int open_door(struct runtime *runtime, struct buffer *door, struct error *err)
{
    buffer_add_text(door, "hutch-");
    random_add_hex(door, 32);
    struct process_spec spec = {.kind = PROCESS_ARRIVAL,
                                .arguments = {door->data, door->size + 1},
                                .without_default_variables = true};
    return start_process(runtime, spec, err);
}

static void on_report(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct runtime *runtime = context;
    struct door_message message = {0};
    bool has_message = packet_receive(fd, &message, sizeof message, NULL) == sizeof message;
    if (has_message && message.type == DOOR_EXITED)
        return; /* only the first of the forks that lead to it */
    stop_report(runtime);
    if (has_message && message.type == DOOR_JOINED)
        return;
    log_warning("the template %s could not fork a context: %.255s", runtime->template_name,
                has_message ? message.text : "the fork died");
    give_up(runtime, ECHILD, "the fork failed");
}

static int start_by_fork(struct runtime *runtime, struct error *err)
{
    const struct context_home *home = runtime->home;
    AUTO(buffer_drop) struct buffer door = {0};
    int report = -1;
    runtime->way = WAY_FORK;
    runtime->template_name = runtime->template->kind->name;
    if (open_door(runtime, &door, err) < 0 ||
        guest_fork(home->guest, runtime->template->template, door.data, &report, err) < 0)
        return error_result(err);
    runtime->report =
        event_new(service_loop(home->service), report, EV_READ | EV_PERSIST, on_report, runtime);
    (void)event_add(runtime->report, NULL);

    AUTO(buffer_drop) struct buffer variables = {0};
    AUTO(buffer_drop) struct buffer opening = {0};
    buffer_add_span(&variables, home->defaults.variables);
    buffer_add_span(&variables, runtime->spec.variables);
    wire_write_opening(&opening, runtime->spec.folder, buffer_span(&variables));
    process_write(runtime->process, STREAM_CHANNEL, buffer_span(&opening));
    return 0;
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct runtime *runtime = context;
    enum template_state state = runtime->template ? runtime->template->state : TEMPLATE_IDLE;
    struct error err;
    if (*runtime->home->is_paused)
        timer_arm(runtime->timer,
                  runtime->way == WAY_UNDECIDED ? PAUSE_POLL_MS : ARRIVAL_TIMEOUT_MS);
    else if (runtime->way != WAY_UNDECIDED)
        give_up(runtime, ETIMEDOUT, "it did not start in time");
    else if (state == TEMPLATE_STARTING)
        timer_arm(runtime->timer, TEMPLATE_POLL_MS);
    else if (state != TEMPLATE_READY)
        start_by_exec(runtime);
    else if (start_by_fork(runtime, &err) < 0)
        give_up(runtime, err.code, err.text);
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

struct catalog_entry *runtime_template_for(const struct context_home *home,
                                           const struct context_spec *spec, struct span code)
{
    struct supply *supply = home->supply;
    if (supply->style == SUPPLY_BARE || supply->environment.is_image || !supply->running ||
        !supply->host.class->sandbox_fork ||
        changes_start_up(home->defaults.variables, &supply->environment) ||
        changes_start_up(spec->variables, &supply->environment))
        return NULL;
    unsigned scores[CATALOG_SIZE];
    struct run_request request = {.language = spec->language,
                                  .code = {.data = (char *)code.data, .size = code.size}};
    catalog_score(&request, scores);
    return catalog_choose(&supply->catalog, spec->language, scores);
}

static struct runtime *runtime_new(const struct context_home *home, struct runtime_events events)
{
    struct runtime *runtime = NEW(struct runtime);
    runtime->home = home;
    runtime->events = events;
    runtime->timer = evtimer_new(service_loop(home->service), on_timer, runtime);
    return runtime;
}

struct runtime *runtime_start(const struct context_home *home, const struct context_spec *spec,
                              struct catalog_entry *template, struct runtime_events events)
{
    struct runtime *runtime = runtime_new(home, events);
    runtime->spec = *spec;
    runtime->template = template;
    timer_arm(runtime->timer, 0);
    return runtime;
}

int runtime_branch(struct runtime *parent, struct runtime_events events, struct runtime **out,
                   struct error *err)
{
    AUTO(runtime_drop) struct runtime *twin = runtime_new(parent->home, events);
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

void runtime_listen(struct runtime *runtime, struct runtime_events events)
{
    runtime->events = events;
}

void runtime_drop(struct runtime **runtime)
{
    if (!*runtime)
        return;
    stop_process(*runtime);
    event_free((*runtime)->timer);
    free(*runtime);
    *runtime = NULL;
}

struct process *runtime_process(const struct runtime *runtime)
{
    return runtime && runtime->is_open ? runtime->process : NULL;
}

const char *runtime_template_name(const struct runtime *runtime)
{
    return runtime->template_name;
}
