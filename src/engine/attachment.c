/*
 * What a process says is put in its command's log, and each attachment catches up from there in an
 * event of its own. So one of them may drop anything without upsetting the others.
 */
#include <event2/event.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/command_parts.h"

struct attachment {
    LIST_ENTRY(attachment) entry;
    struct command *command;
    struct command_events events;
    struct event *wake;
    uint64_t position;
    bool held;
    bool passing;
    bool told_started;
    bool told_ended;
    bool due_drained;
    bool telling;
    bool dropped; /* while telling */
};

void attachments_wake(struct command *command)
{
    struct attachment *attachment = NULL;
    LIST_FOREACH(attachment, &command->attachments, entry)
    event_active(attachment->wake, 0, 0);
}

void attachments_regulate(struct command *command)
{
    uint64_t slowest = output_log_end(&command->log);
    bool held = false;
    struct attachment *attachment = NULL;
    LIST_FOREACH(attachment, &command->attachments, entry)
    {
        slowest = attachment->position < slowest ? attachment->position : slowest;
        held |= attachment->held;
    }
    held |= output_log_end(&command->log) - slowest > SERVICE_WINDOW;
    output_log_trim(&command->log, slowest, command->info.background ? COMMAND_KEPT_OUTPUT : 0);
    command->info.truncated = command->log.start > 0;
    if (command->process)
        process_hold(command->process, held && command->stopped_for == RUN_OK);
}

void attachments_note_drained(void *context)
{
    struct command *command = context;
    struct attachment *attachment = NULL;
    LIST_FOREACH(attachment, &command->attachments, entry)
    attachment->due_drained = true;
    attachments_wake(command);
}

/* Tells one thing. Returns false if there is nothing to tell; otherwise it may be gone. */
static bool tell(struct attachment *attachment)
{
    const struct command *command = attachment->command;
    const struct command_events *events = &attachment->events;
    enum stream stream;
    struct span bytes;
    if (command->info.pid > 0 && !attachment->told_started) {
        attachment->told_started = true;
        if (events->started)
            events->started(events->context, &command->info);
    } else if (attachment->due_drained) {
        attachment->due_drained = false;
        if (events->drained)
            events->drained(events->context);
    } else if (output_log_next(&command->log, &attachment->position, &stream, &bytes)) {
        if (events->output)
            events->output(events->context, stream, bytes);
    } else if (command->info.ended && !attachment->told_ended) {
        struct command_result result = command->info.result;
        attachment->told_ended = true;
        events->ended(events->context, &result);
    } else {
        return false;
    }
    return true;
}

static void on_wake(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct attachment *attachment = context;
    attachment->telling = true;
    while (!attachment->dropped && tell(attachment))
        continue;
    attachment->telling = false;
    if (attachment->dropped)
        free(attachment);
    else
        attachments_regulate(attachment->command);
}

struct attachment *attachment_new(struct command *command, bool replay,
                                  struct command_events events)
{
    struct attachment *attachment = NEW(struct attachment);
    *attachment = (struct attachment){
        .command = command,
        .events = events,
        .wake = event_new(command->loop, -1, 0, on_wake, attachment),
        .position = replay ? command->log.start : output_log_end(&command->log),
    };
    LIST_INSERT_HEAD(&command->attachments, attachment, entry);
    return attachment;
}

int command_attach(struct command *command, bool replay, struct command_events events,
                   struct attachment **out, struct error *err)
{
    unsigned count = 0;
    const struct attachment *other = NULL;
    LIST_FOREACH(other, &command->attachments, entry)
    count++;
    if (count >= COMMAND_MAX_ATTACHMENTS)
        return error_set(err, EBUSY, "%d clients are attached to the process already; detach one",
                         COMMAND_MAX_ATTACHMENTS);
    *out = attachment_new(command, replay, events);
    event_active((*out)->wake, 0, 0);
    return 0;
}

struct command *attachment_command(const struct attachment *attachment)
{
    return attachment->command;
}

void attachment_mark_passing(struct attachment *attachment)
{
    attachment->passing = true;
}

/* Whether nobody is left who waits for it. */
static bool is_deserted(const struct command *command)
{
    const struct attachment *attachment = NULL;
    LIST_FOREACH(attachment, &command->attachments, entry)
    if (!attachment->passing)
        return false;
    return !command->info.background;
}

void attachment_hold(struct attachment *attachment, bool held)
{
    attachment->held = held;
    /* Otherwise on_wake will, and the bytes that it is telling must stay where they are. */
    if (!attachment->telling)
        attachments_regulate(attachment->command);
}

void attachment_drop(struct attachment **attachment)
{
    struct attachment *dropped = *attachment;
    *attachment = NULL;
    if (!dropped)
        return;
    struct command *command = dropped->command;
    LIST_REMOVE(dropped, entry);
    event_free(dropped->wake);
    dropped->dropped = true;
    if (!dropped->telling)
        free(dropped);
    if (LIST_EMPTY(&command->attachments) && (!command->commands || !command->info.background))
        command_forget(command);
    else if (is_deserted(command) && command->process && command->stopped_for == RUN_OK)
        command_stop(command, RUN_ERROR);
    else
        attachments_regulate(command);
}
