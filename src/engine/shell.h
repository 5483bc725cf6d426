/* One bash process that takes a session's commands. Its other half is runtimes/bash. */
#pragma once

#include "engine/process.h"

#define SHELL_MAX_COMMAND (16 * MIB)
/* A shell whose variables and functions come to more leaves only its folder to the next. */
#define SHELL_MAX_STATE (2 * MIB)

struct shell;

struct shell_events {
    void (*output)(void *context, struct span bytes);            /* may drop the shell */
    void (*idle)(void *context, int exit_code);                  /* may not; also once at first */
    void (*ended)(void *context, const struct process_end *end); /* must */
    void *context;
};

/* The spec is as for session_create. `legacy` is a former shell's, or empty. */
int shell_start(struct service *service, struct process_spec spec, struct span legacy,
                struct shell_events events, struct shell **out, struct error *err);
/* Kills the shell and its present command, but not its background jobs. *shell may be NULL. */
void shell_drop(struct shell **shell);

bool shell_is_idle(const struct shell *shell);
/* Only when it is idle. The text holds no NUL. */
void shell_run(struct shell *shell, struct span text);
/*
 * Stops the command and all that it started. The output so far still arrives, and then, within
 * four seconds, `idle`, or `ended` if only killing the shell would do.
 */
void shell_interrupt(struct shell *shell);
void shell_hold(struct shell *shell, bool held);

/* Within `ended`: a script that gives another shell what can be saved of this one's state. */
struct buffer shell_take_legacy(struct shell *shell);

/* Adds the text as one word that bash takes literally. */
void shell_quote(struct buffer *out, struct span text);
