/*
 * Operations on a long-lived sandbox's files. The sandbox performs them itself, with a guest's
 * rights; the server never opens its paths.
 *
 * Events come from the event loop, never from within a call, and may drop anything.
 */
#pragma once

#include "engine/process.h"
#include "guest/file_protocol.h"

/* An operation fails with ETIMEDOUT when the sandbox keeps it waiting so long. */
#define FILE_STALL_S 120

struct file_task;

struct file_request {
    enum file_operation operation;
    struct span path;        /* a relative one starts from the service's folder */
    struct span destination; /* of MOVE, likewise */
    const char *user;        /* a name or number; NULL for the sandbox's own */
    unsigned depth;          /* of LIST: 1 to FILE_MAX_DEPTH */
    bool recursive;          /* of REMOVE and WATCH */
    bool follows_link;       /* of STAT */
    bool has_mode;           /* of WRITE and MAKE_FOLDER; otherwise the old or usual one */
    unsigned mode;
    struct span attributes; /* of WRITE: see file_protocol.h */
    bool describes;         /* of WATCH: `entry` precedes a change whose path still exists */
};

/* The texts are the sandbox's, and so may be any bytes. */
struct file_entry {
    struct file_status status;
    const char *path;
    const char *target; /* of a link; these three may be empty */
    const char *owner;
    const char *group;
    struct span attributes;
};

/* All but `ended` may be NULL. */
struct file_events {
    void (*entry)(void *context, const struct file_entry *entry);
    void (*change)(void *context, enum file_change change, struct span path);
    void (*data)(void *context, struct span bytes);
    void (*drained)(void *context);
    /* NULL for success. Otherwise the operation's errno, or a failure of struct process_end. */
    void (*ended)(void *context, const struct error *failure);
    void *context;
};

/* Fails with EINVAL for a path that cannot be one, and as process_start does. */
int file_task_start(struct service *service, const struct file_request *request,
                    struct file_events events, struct file_task **out, struct error *err);
/* An upload that has not been finished changes nothing more. *task may be NULL. */
void file_task_drop(struct file_task **task);

/* For WRITE and UNPACK. Returns false if the caller should wait for `drained` before more. */
bool file_task_write(struct file_task *task, struct span bytes);
void file_task_finish(struct file_task *task);

/* See process_hold. */
void file_task_hold(struct file_task *task, bool held);
