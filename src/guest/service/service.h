/*
 * Process 1 of a long-lived sandbox. Like init, it has no more rights than the guest, and the
 * server distrusts it just as much. It never blocks, except to wait for all its descriptors.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "guest/service/watcher.h"
#include "guest/service_protocol.h"

struct relay;

/* A process that the server has asked for. It need not be our child. */
struct child {
    TAILQ_ENTRY(child) entry;
    struct service *service;
    uint32_t number;
    enum process_kind kind;
    struct process_options options;
    struct buffer request[PART_COUNT]; /* freed once it has started */
    pid_t pid;                         /* zero before it starts, and after it exits */
    struct watcher birth;              /* closes at the exec, or tells why there was none */
    struct relay *relay;
    struct buffer marked; /* the pids that existed at the last MARK */
    bool requested;       /* START has come */
    bool started;
    bool exited;
    struct process_exit exit;
};

struct service {
    struct watchers watchers;
    struct watcher server;
    struct watcher deaths;
    struct buffer inbox;
    struct buffer outbox;
    TAILQ_HEAD(, child) children;
    TAILQ_HEAD(, drain) drains;
    struct child *borrower; /* the file operation that is running within this process */
};

void service_send(struct service *service, struct message message);
/* Sends what it can, waits, and does what has become possible. */
void service_turn(struct service *service);

/* NULL if the server has dropped it. So remember a child by its number, not by a pointer. */
struct child *child_find(struct service *service, uint32_t number);
/* Says STARTED, and takes over our non-blocking ends of its streams; -1 for one that it lacks. */
void child_adopt(struct child *child, pid_t pid, const int streams[STREAM_COUNT]);
/* Says REFUSED, and frees the child. */
void child_refuse(struct child *child, const struct error *why);
/* Says EXITED after its output. The service does this itself for any child that it reaps. */
void child_exited(struct child *child, struct process_exit exit);
