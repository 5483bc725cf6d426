/*
 * The programs that callers have started in a long-lived sandbox: their deadlines, the output that
 * is kept for them, and who is attached to them.
 *
 * Events come from the event loop, never from within a call, and may drop anything.
 */
#pragma once

#include "engine/process.h"
#include "engine/run.h"

/* The end of a background command's output that is kept, and how many ended ones are. */
#define COMMAND_KEPT_OUTPUT (256 * KIB)
#define COMMANDS_KEPT 32
#define COMMAND_MAX_ATTACHMENTS 16
/* What may still arrive once a command is being stopped, whoever holds its output. */
#define COMMAND_LAST_OUTPUT (2 * MIB)

struct commands;
struct command;
struct attachment;

struct command_request {
    struct process_spec process;
    const char *tag;     /* the caller's name for it; may be NULL */
    double timeout_s;    /* zero for none */
    size_t output_limit; /* it is stopped for writing more; zero for none */
    bool background;     /* it outlives its attachments; otherwise it dies with the last */
};

/* A session's commands end in one of these too. */
struct command_result {
    struct error failure; /* as in struct process_end, or ETIMEDOUT if the sandbox was silent */
    enum run_status status;
    struct process_exit exit;
    double wall_ms;
    bool shell_ended; /* sessions only: the next command gets a new shell */
};

struct command_info {
    int pid; /* zero until it has started */
    struct buffer arguments;
    struct buffer variables;
    char *folder; /* these three may be NULL */
    char *user;
    char *tag;
    struct process_options options;
    bool background;
    bool ended;
    bool truncated; /* the kept output lacks its beginning */
    struct command_result result;
};

/* All but `ended` may be NULL. */
struct command_events {
    void (*started)(void *context, const struct command_info *info);
    void (*output)(void *context, enum stream stream, struct span bytes);
    void (*drained)(void *context); /* stdin's backlog has fallen to zero */
    void (*ended)(void *context, const struct command_result *result);
    void *context;
};

struct commands *commands_new(struct service *service);
/* Drop the service as well, so that those attached hear why. *commands may be NULL. */
void commands_drop(struct commands **commands);

/* Fails as process_start does. */
int command_start(struct commands *commands, const struct command_request *request,
                  struct command_events events, struct attachment **out, struct error *err);

/* Those that have started, newest first; NULL begins and ends. Valid within the loop's turn. */
struct command *commands_next(struct commands *commands, struct command *command);
/* Fails with ENOENT. */
int commands_find(struct commands *commands, int pid, struct command **out, struct error *err);
const struct command_info *command_info_of(const struct command *command);

/* The events begin with `started`, and then, if `replay`, the kept output. Fails with EBUSY. */
int command_attach(struct command *command, bool replay, struct command_events events,
                   struct attachment **out, struct error *err);
struct command *attachment_command(const struct attachment *attachment);
/* For one that only feeds stdin: it does not keep a command that is not in the background alive. */
void attachment_mark_passing(struct attachment *attachment);
/* The command blocks while any attachment holds its output: see process_hold. */
void attachment_hold(struct attachment *attachment, bool held);
/* *attachment may be NULL. */
void attachment_drop(struct attachment **attachment);

/*
 * Fails with EPIPE if it has no stdin, or no longer, and as service_check_room does. The caller
 * must let the backlog clear before it writes again.
 */
int command_write(struct command *command, struct span bytes, struct error *err);
size_t command_backlog(const struct command *command);

/* These do nothing once it has ended. */
void command_end_input(struct command *command);
void command_signal(struct command *command, int signal, enum signal_reach reach);
/* Fails with EINVAL if it has no terminal. */
int command_resize(struct command *command, struct terminal_size size, struct error *err);

/* For sessions too: the result of a command that ended so, or was stopped for that reason. */
void command_result_conclude(struct command_result *result, enum run_status stopped_for);
/* Whether such a result needs an inquest. */
bool command_result_is_suspicious(const struct command_result *result, enum run_status stopped_for);
