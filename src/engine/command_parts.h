/* What command.c and attachment.c share. */
#pragma once

#include <sys/queue.h>

#include "engine/command.h"
#include "engine/inquest.h"
#include "engine/output_log.h"

struct command {
    TAILQ_ENTRY(command) entry;
    struct commands *commands; /* NULL once it is no longer listed */
    struct event_base *loop;
    struct command_info info;
    struct process *process;
    struct event *timer;
    struct inquest inquest;
    struct output_log log;
    LIST_HEAD(, attachment) attachments;
    double started_ms;
    double timeout_s;
    size_t output_left;
    enum run_status stopped_for; /* RUN_OK until it is being stopped */
    bool input_ended;
};

/* Takes it off the list, and frees it unless somebody is attached. */
void command_forget(struct command *command);
void command_stop(struct command *command, enum run_status reason);

struct attachment *attachment_new(struct command *command, bool replay,
                                  struct command_events events);
void attachments_wake(struct command *command);
void attachments_note_drained(void *command);
/* Forgets the output that nobody needs, and holds the process while somebody lags. */
void attachments_regulate(struct command *command);
