#include <signal.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/timer.h"
#include "engine/command_parts.h"

/* How long the sandbox has to say that a command has started, or has been killed. */
#define START_MS 30000
#define KILL_MS 2000

struct commands {
    struct service *service;
    TAILQ_HEAD(, command) list; /* newest first */
};

struct commands *commands_new(struct service *service)
{
    struct commands *commands = NEW(struct commands);
    commands->service = service;
    TAILQ_INIT(&commands->list);
    return commands;
}

void command_forget(struct command *command)
{
    if (command->commands)
        TAILQ_REMOVE(&command->commands->list, command, entry);
    command->commands = NULL;
    if (!LIST_EMPTY(&command->attachments))
        return;
    process_drop(&command->process);
    event_free(command->timer);
    inquest_drop(&command->inquest);
    output_log_drop(&command->log);
    buffer_drop(&command->info.arguments);
    buffer_drop(&command->info.variables);
    free(command->info.folder);
    free(command->info.user);
    free(command->info.tag);
    free(command);
}

void commands_drop(struct commands **commands)
{
    if (!*commands)
        return;
    for (struct command *command = TAILQ_FIRST(&(*commands)->list), *next; command;
         command = next) {
        next = TAILQ_NEXT(command, entry);
        command_forget(command);
    }
    free(*commands);
    *commands = NULL;
}

void command_result_conclude(struct command_result *result, enum run_status stopped_for)
{
    if (stopped_for != RUN_OK)
        result->exit.code = 128 + (result->exit.signal = SIGKILL);
    /* As for a command that was killed, or that a shell could not start. */
    if (result->failure.code && result->exit.code == 0)
        result->exit.code = result->failure.code == EAGAIN ? 126 : 128 + SIGKILL;
    result->status = stopped_for != RUN_OK                             ? stopped_for
                     : result->exit.code == 0 && !result->failure.code ? RUN_OK
                                                                       : RUN_ERROR;
}

bool command_result_is_suspicious(const struct command_result *result, enum run_status stopped_for)
{
    return stopped_for == RUN_OK && !result->failure.code && result->exit.code == 128 + SIGKILL;
}

static void forget_oldest_ended(struct commands *commands)
{
    unsigned count = 0;
    for (struct command *command = TAILQ_FIRST(&commands->list), *next; command; command = next) {
        next = TAILQ_NEXT(command, entry);
        if (command->info.ended && ++count >= COMMANDS_KEPT)
            command_forget(command);
    }
}

static void finish(void *context, bool out_of_memory)
{
    struct command *command = context;
    if (out_of_memory)
        command->info.result.status = RUN_MEMORY_LIMIT;
    attachments_wake(command);
    bool kept = command->commands && command->info.background && command->info.pid > 0;
    if (kept)
        forget_oldest_ended(command->commands);
    command->info.ended = true;
    if (!kept)
        command_forget(command);
}

static void on_ended(void *context, const struct process_end *end)
{
    struct command *command = context;
    struct command_result *result = &command->info.result;
    *result = (struct command_result){
        .failure = end->failure, .exit = end->exit, .wall_ms = clock_ms() - command->started_ms};
    /* It had ended in time, and only its output was still waiting to be read. */
    if (command->stopped_for == RUN_TIMEOUT && end->exit.signal != SIGKILL)
        command->stopped_for = RUN_OK;
    command_result_conclude(result, command->stopped_for);
    process_drop(&command->process);
    (void)evtimer_del(command->timer);
    if (command->commands && command_result_is_suspicious(result, command->stopped_for))
        inquest_open(&command->inquest, command->commands->service, finish, command);
    else
        finish(command, false);
}

void command_stop(struct command *command, enum run_status reason)
{
    command->stopped_for = reason;
    if (command->output_left > COMMAND_LAST_OUTPUT)
        command->output_left = COMMAND_LAST_OUTPUT;
    process_signal(command->process, SIGKILL, REACH_FAMILY);
    timer_arm(command->timer, KILL_MS);
    attachments_regulate(command);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct command *command = context;
    struct process_end end = {.exit.signal = SIGKILL};
    if (command->info.pid > 0 && command->stopped_for == RUN_OK) {
        command_stop(command, RUN_TIMEOUT);
        return;
    }
    if (command->timeout_s > 0 && command->timeout_s * 1e3 <= START_MS)
        command->stopped_for = command->stopped_for ?: RUN_TIMEOUT;
    if (command->stopped_for == RUN_OK)
        (void)error_set(&end.failure, ETIMEDOUT, "the sandbox does not answer; restart it");
    on_ended(command, &end);
}

static void on_started(void *context, int pid)
{
    struct command *command = context;
    command->info.pid = pid;
    if (command->timeout_s > 0)
        timer_arm(command->timer, command->started_ms + command->timeout_s * 1e3 - clock_ms());
    else
        (void)evtimer_del(command->timer);
    attachments_wake(command);
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct command *command = context;
    bool too_much = bytes.size > command->output_left;
    bytes.size = too_much ? command->output_left : bytes.size;
    command->output_left -= bytes.size;
    if (bytes.size > 0)
        output_log_add(&command->log, stream, bytes);
    if (too_much && command->stopped_for == RUN_OK)
        command_stop(command, RUN_OUTPUT_LIMIT);
    attachments_regulate(command);
    attachments_wake(command);
}

int command_start(struct commands *commands, const struct command_request *request,
                  struct command_events events, struct attachment **out, struct error *err)
{
    const struct process_spec *spec = &request->process;
    struct command *command = NEW(struct command);
    struct process_events heard = {.started = on_started,
                                   .output = on_output,
                                   .drained = attachments_note_drained,
                                   .ended = on_ended,
                                   .context = command};
    struct process *process = NULL;
    if (process_start(commands->service, spec, heard, &process, err) < 0) {
        free(command);
        return error_result(err);
    }
    struct event_base *loop = service_loop(commands->service);
    *command = (struct command){.commands = commands,
                                .loop = loop,
                                .info = {.folder = string_copy(spec->folder),
                                         .user = string_copy(spec->user),
                                         .tag = string_copy(request->tag),
                                         .options = spec->options,
                                         .background = request->background},
                                .process = process,
                                .timer = evtimer_new(loop, on_timer, command),
                                .started_ms = clock_ms(),
                                .timeout_s = request->timeout_s,
                                .output_left = request->output_limit ?: SIZE_MAX};
    buffer_add_span(&command->info.arguments, spec->arguments);
    buffer_add_span(&command->info.variables, spec->variables);
    inquest_prepare(&command->inquest, commands->service);
    TAILQ_INSERT_HEAD(&commands->list, command, entry);
    double timeout_ms = request->timeout_s * 1e3;
    timer_arm(command->timer, timeout_ms > 0 && timeout_ms < START_MS ? timeout_ms : START_MS);
    *out = attachment_new(command, true, events);
    return 0;
}

struct command *commands_next(struct commands *commands, struct command *command)
{
    do
        command = command ? TAILQ_NEXT(command, entry) : TAILQ_FIRST(&commands->list);
    while (command && command->info.pid == 0);
    return command;
}

int commands_find(struct commands *commands, int pid, struct command **out, struct error *err)
{
    for (*out = NULL; (*out = commands_next(commands, *out));)
        if ((*out)->info.pid == pid)
            return 0;
    return error_set(err, ENOENT,
                     "the sandbox lists no such process; it lists those that exec started, until "
                     "they end, and the last %d that ended in the background",
                     COMMANDS_KEPT);
}

const struct command_info *command_info_of(const struct command *command)
{
    return &command->info;
}

int command_write(struct command *command, struct span bytes, struct error *err)
{
    const struct process_options *options = &command->info.options;
    if (!command->process)
        return error_set(err, EPIPE, "the process has ended");
    if (options->terminal.columns == 0 && (!options->has_input || command->input_ended))
        return error_set(err, EPIPE,
                         "the process's stdin is closed; start it with \"keep_stdin\": true, and "
                         "close it only at the end");
    if (service_check_room(command->commands->service, bytes.size, err) < 0)
        return error_result(err);
    process_write(command->process, STREAM_STDIN, bytes);
    return 0;
}

size_t command_backlog(const struct command *command)
{
    return command->process ? process_backlog(command->process, STREAM_STDIN) : 0;
}

void command_end_input(struct command *command)
{
    command->input_ended = true;
    if (command->process)
        process_end_input(command->process, STREAM_STDIN);
}

void command_signal(struct command *command, int signal, enum signal_reach reach)
{
    if (command->process)
        process_signal(command->process, signal, reach);
}

int command_resize(struct command *command, struct terminal_size size, struct error *err)
{
    if (command->info.options.terminal.columns == 0)
        return error_set(err, EINVAL, "the process has no terminal; start it with one");
    if (command->process)
        process_resize(command->process, size);
    return 0;
}
