/*
 * One process in a long-lived sandbox. Commands, sessions, contexts and file operations are all
 * made of these.
 *
 * Events come from the event loop, never from within a call, and any of them may drop the process
 * or its service. Nothing here has a deadline, and a hostile sandbox may never answer: the owner
 * keeps a timer.
 */
#pragma once

#include "engine/service.h"
#include "guest/service_protocol.h"

struct process;

/* Borrowed only for the call that takes it. */
struct process_spec {
    enum process_kind kind;
    struct span arguments; /* each NUL-terminated */
    struct span variables; /* NAME=value, likewise; laid over the service's defaults */
    bool without_default_variables;
    const char *folder; /* NULL for the default, from which a relative one also starts */
    const char *user;   /* a name or number; NULL for the sandbox's own */
    struct process_options options;
};

struct process_end {
    /*
     * Its code is zero if the process ran and ended. Otherwise it is
     *   ENOEXEC    the program cannot be run; exit.code is 127 or 126, as in a shell
     *   EINVAL     the folder or the user does not exist
     *   EAGAIN     the sandbox is out of processes, descriptors or terminals
     *   ESHUTDOWN  the sandbox is gone
     */
    struct error failure;
    struct process_exit exit;
};

/* All but `ended` may be NULL. */
struct process_events {
    void (*started)(void *context, int pid);
    /* STREAM_STDOUT, STREAM_STDERR or STREAM_CHANNEL, cut anywhere. A terminal's is stdout. */
    void (*output)(void *context, enum stream stream, struct span bytes);
    void (*drained)(void *context); /* an input's backlog has fallen to zero */
    void (*flushed)(void *context);
    void (*ended)(void *context, const struct process_end *end); /* the last; drop it after */
    void *context;
};

/* Fails with EBUSY when the sandbox has too much under way, and E2BIG for too large a spec. */
int process_start(struct service *service, const struct process_spec *spec,
                  struct process_events events, struct process **out, struct error *err);
/* Kills it and its family, unless it has ended. No event follows. *process may be NULL. */
void process_drop(struct process **process);
/* The same, but its children live on. */
void process_drop_alone(struct process **process);

/* The rest do nothing once it has ended, and need not wait for `started`. */

/* To STREAM_STDIN or STREAM_CHANNEL. Takes everything, so the caller must bound the backlog. */
void process_write(struct process *process, enum stream stream, struct span bytes);
/* Bytes written that the sandbox has not yet had room for. */
size_t process_backlog(const struct process *process, enum stream stream);
/* After the backlog. A terminal gets its end-of-file character instead. */
void process_end_input(struct process *process, enum stream stream);

/* While held, at most SERVICE_WINDOW more bytes of output arrive; then the process blocks. */
void process_hold(struct process *process, bool held);
/* `flushed` follows whatever output it has written by now. */
void process_flush(struct process *process);

void process_signal(struct process *process, int signal, enum signal_reach reach);
/* Its present children, and theirs, are spared by REACH_OFFSPRING from now on. */
void process_mark(struct process *process);
void process_resize(struct process *process, struct terminal_size size);
