#include "engine/shell.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/timer.h"
#include "engine/command.h"

/* The outer loop is for a stray `break`. Our own commands go untraced under `set -x`. */
static const char arguments[] = "--norc\0-c\0"
                                ". " GUEST_PROGRAMS "/hutch_session.sh || exit; "
                                "while { builtin :; } 2>/dev/null; do "
                                "while { __hutch_next; } 2>/dev/null; do "
                                "{ __hutch_recall && builtin :; } 2>/dev/null; "
                                "builtin . " GUEST_PROGRAMS "/bash; "
                                "done; done";

/*
 * How a command is stopped. Its processes are frozen first, so that a shell that is reading one's
 * output hears SIGURG instead of the end of it: `rm -r "$(slow)"/x` must not go on with half a
 * word. A shell that is waiting for a process hears SIGURG only once that has gone.
 */
#define STOP_TICK_MS 20
static const struct {
    unsigned at_ms;
    int signal;
    enum signal_reach reach;
} stop_steps[] = {
    {.at_ms = 0, .signal = SIGSTOP, .reach = REACH_OFFSPRING},
    {.at_ms = 0, .signal = SIGCONT, .reach = REACH_PROCESS},
    {.at_ms = 100, .signal = SIGTERM, .reach = REACH_OFFSPRING},
    {.at_ms = 100, .signal = SIGCONT, .reach = REACH_OFFSPRING},
    {.at_ms = 600, .signal = SIGKILL, .reach = REACH_OFFSPRING},
    {.at_ms = 1000, .signal = SIGKILL, .reach = REACH_OFFSPRING},
    {.at_ms = 1500, .signal = SIGTERM, .reach = REACH_PROCESS},
    {.at_ms = 2500, .signal = SIGKILL, .reach = REACH_PROCESS},
};
#define STOP_GIVE_UP_MS 4000

struct shell {
    struct process *process;
    struct shell_events events;
    enum { SHELL_STARTING, SHELL_RESTORING, SHELL_IDLE, SHELL_BUSY, SHELL_STOPPING } state;
    struct event *timer;
    unsigned stopping_ms;
    size_t output_left; /* while it is stopping */
    unsigned flushes;
    struct buffer report;
    bool report_overflowed;
    struct buffer legacy;
    struct buffer folder;
};

static void send_command(struct shell *shell, struct span text)
{
    bool ascii = true;
    for (size_t i = 0; i < text.size; i++)
        ascii &= (unsigned char)text.data[i] < 0x80;
    /* An empty read would fail, and one more newline changes nothing there. */
    text = text.size > 0 ? text : span_of("\n");
    AUTO(buffer_drop) struct buffer message = {0};
    buffer_printf(&message, "%c%08zu", ascii ? 'A' : 'B', text.size);
    buffer_add_span(&message, text);
    process_mark(shell->process);
    process_write(shell->process, STREAM_CHANNEL, buffer_span(&message));
}

static void hear_done(struct shell *shell, struct span report)
{
    struct span digits = span_of("");
    double code = 0;
    if (!span_split(&report, ' ', &digits) || !span_to_whole(digits, 0, 255, &code) ||
        shell->state == SHELL_IDLE)
        return;
    /* It cannot have run a command that it has not read, and the next would pile up behind that. */
    if (process_backlog(shell->process, STREAM_CHANNEL) > 0)
        return;
    if (shell->state == SHELL_STARTING && shell->legacy.size > 0) {
        shell->state = SHELL_RESTORING;
        send_command(shell, buffer_span(&shell->legacy));
        return;
    }
    if (shell->state == SHELL_STOPPING) {
        process_signal(shell->process, SIGKILL, REACH_OFFSPRING);
        (void)evtimer_del(shell->timer);
    }
    buffer_drop(&shell->legacy);
    buffer_truncate(&shell->folder, 0);
    if (report.size < PATH_MAX)
        buffer_add_span(&shell->folder, report);
    shell->state = SHELL_IDLE;
    shell->events.idle(shell->events.context, (int)code);
}

static void hear_reports(struct shell *shell, struct span bytes)
{
    while (bytes.size > 0) {
        size_t size = strnlen(bytes.data, bytes.size);
        shell->report_overflowed |= shell->report.size + size > SHELL_MAX_STATE;
        if (!shell->report_overflowed)
            buffer_add(&shell->report, bytes.data, size);
        if (size == bytes.size)
            return;
        bytes = span_from(bytes, size + 1);
        AUTO(buffer_drop) struct buffer report = buffer_take(&shell->report);
        struct span body = span_from(buffer_span(&report), 1);
        int kind = shell->report_overflowed ? '\0' : *buffer_text(&report);
        shell->report_overflowed = false;
        if (kind == 'D') {
            hear_done(shell, body);
        } else if (kind == 'S') {
            buffer_drop(&shell->legacy);
            buffer_add_span(&shell->legacy, body);
        }
    }
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct shell *shell = context;
    if (stream == STREAM_CHANNEL) {
        hear_reports(shell, bytes);
        return;
    }
    if (shell->state == SHELL_STOPPING) {
        bytes.size = bytes.size < shell->output_left ? bytes.size : shell->output_left;
        shell->output_left -= bytes.size;
    }
    if (bytes.size > 0 && shell->state != SHELL_RESTORING)
        shell->events.output(shell->events.context, bytes);
}

/* What follows is only bash's remarks about the killing. */
static void on_flushed(void *context)
{
    struct shell *shell = context;
    if (--shell->flushes == 0)
        shell->output_left = 0;
}

static void on_ended(void *context, const struct process_end *end)
{
    struct shell *shell = context;
    shell->events.ended(shell->events.context, end);
}

static void take_stop_step(struct shell *shell)
{
    for (size_t i = 0; i < COUNT(stop_steps); i++)
        if (stop_steps[i].at_ms == shell->stopping_ms)
            process_signal(shell->process, stop_steps[i].signal, stop_steps[i].reach);
    process_signal(shell->process, SIGURG, REACH_PROCESS);
    shell->stopping_ms += STOP_TICK_MS;
    timer_arm(shell->timer, STOP_TICK_MS);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct shell *shell = context;
    if (shell->stopping_ms < STOP_GIVE_UP_MS)
        take_stop_step(shell);
    else
        on_ended(shell, &(struct process_end){.exit = {.code = 128 + SIGKILL, .signal = SIGKILL}});
}

int shell_start(struct service *service, struct process_spec spec, struct span legacy,
                struct shell_events events, struct shell **out, struct error *err)
{
    spec.kind = PROCESS_PROGRAM;
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, spec.arguments.size > 0 ? spec.arguments.data : "bash");
    buffer_add(&words, arguments, sizeof arguments);
    spec.arguments = buffer_span(&words);
    spec.options = (struct process_options){.has_channel = true, .merges_output = true};
    /* The legacy has a folder of its own, and the first may be gone by now. */
    if (legacy.size > 0)
        spec.folder = "/";
    struct shell *shell = NEW(struct shell);
    struct process_events heard = {
        .output = on_output, .flushed = on_flushed, .ended = on_ended, .context = shell};
    if (process_start(service, &spec, heard, &shell->process, err) < 0) {
        free(shell);
        return error_result(err);
    }
    shell->events = events;
    shell->timer = evtimer_new(service_loop(service), on_timer, shell);
    buffer_add_span(&shell->legacy, legacy);
    *out = shell;
    return 0;
}

void shell_drop(struct shell **shell)
{
    struct shell *dropped = *shell;
    *shell = NULL;
    if (!dropped)
        return;
    if (dropped->state == SHELL_BUSY || dropped->state == SHELL_STOPPING) {
        process_signal(dropped->process, SIGSTOP, REACH_PROCESS);
        process_signal(dropped->process, SIGKILL, REACH_OFFSPRING);
    }
    process_drop_alone(&dropped->process);
    event_free(dropped->timer);
    buffer_drop(&dropped->report);
    buffer_drop(&dropped->legacy);
    buffer_drop(&dropped->folder);
    free(dropped);
}

bool shell_is_idle(const struct shell *shell)
{
    return shell->state == SHELL_IDLE;
}

void shell_run(struct shell *shell, struct span text)
{
    shell->state = SHELL_BUSY;
    send_command(shell, text);
}

void shell_interrupt(struct shell *shell)
{
    if (shell->state != SHELL_BUSY)
        return;
    shell->state = SHELL_STOPPING;
    shell->stopping_ms = 0;
    shell->output_left = COMMAND_LAST_OUTPUT;
    shell->flushes++;
    process_hold(shell->process, false);
    take_stop_step(shell);
    process_flush(shell->process);
}

void shell_hold(struct shell *shell, bool held)
{
    process_hold(shell->process, held && shell->state == SHELL_BUSY);
}

struct buffer shell_take_legacy(struct shell *shell)
{
    if (shell->legacy.size > 0 || shell->folder.size == 0)
        return buffer_take(&shell->legacy);
    struct buffer script = {0};
    buffer_add_text(&script, "builtin cd -- ");
    shell_quote(&script, buffer_span(&shell->folder));
    return script;
}

void shell_quote(struct buffer *out, struct span text)
{
    buffer_add_text(out, "'");
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == '\'')
            buffer_add_text(out, "'\\''");
        else
            buffer_add(out, &text.data[i], 1);
    buffer_add_text(out, "'");
}
