/*
 * A long-lived sandbox's bash sessions. Each takes one command at a time, in order, and outlives
 * its shell: when that ends, the next command gets a new one with what could be saved.
 *
 * Events come from the event loop, never from within a call, and may drop anything.
 */
#pragma once

#include "engine/command.h"

#define MAX_SESSIONS 256
#define SESSION_MAX_NAME 128
#define SESSION_MAX_WAITING 64
/* The end of what background jobs write between commands, which the next command's output opens
 * with. */
#define SESSION_IDLE_OUTPUT (64 * KIB)

struct sessions;
struct session;
struct session_call;

struct session_command {
    struct span text;
    double timeout_s;    /* from when its turn comes; zero for none */
    size_t output_limit; /* it is stopped for writing more; zero for none */
};

struct session_events {
    void (*output)(void *context, struct span bytes); /* may be NULL */
    /* A failure may also be ECANCELED, if the session was deleted. */
    void (*ended)(void *context, const struct command_result *result);
    void *context;
};

struct sessions *sessions_new(struct service *service);
/* Before the service. Commands end with ESHUTDOWN and that reason. *sessions may be NULL. */
void sessions_drop(struct sessions **sessions, const char *why);

/*
 * Of the spec, only the variables, folder and user count, and a first argument, if there is one,
 * names the bash. The shell starts with the first command.
 * Fails with EINVAL for a bad name, EEXIST, or EBUSY when there are too many.
 */
int session_create(struct sessions *sessions, const char *name, const struct process_spec *spec,
                   struct session **out, struct error *err);
/* Kills its shell and its present command; background jobs live on. */
void session_delete(struct session *session);

/* These are valid within the loop's turn. Oldest first; NULL begins and ends. */
struct session *sessions_next(struct sessions *sessions, struct session *session);
struct session *sessions_find(struct sessions *sessions, const char *name);
bool session_name_is_valid(const char *name);
const char *session_name(const struct session *session);
/* Where its first shell starts; NULL for the sandbox's folder. */
const char *session_folder(const struct session *session);
bool session_is_busy(const struct session *session);

/*
 * Fails with EINVAL or E2BIG for text that bash cannot take, and EBUSY when too many are waiting.
 * A session whose first shell cannot start is deleted.
 */
int session_run(struct session *session, const struct session_command *command,
                struct session_events events, struct session_call **out, struct error *err);
/* Stops the present command as a timeout would, but it ends as an error, with code 130. */
void session_interrupt(struct session *session);

/* See process_hold. */
void session_call_hold(struct session_call *call, bool held);
/* Stops the command if it has not ended. *call may be NULL. */
void session_call_drop(struct session_call **call);
