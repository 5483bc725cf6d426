/*
 * Process 1 of a long-lived sandbox. Like init, it has no more rights than the guest, and the
 * server distrusts it just as much. It never blocks, except to wait for all its descriptors.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "guest/service/family.h"
#include "guest/service/relay.h"
#include "guest/service_protocol.h"

/* A process that the server has asked for. It need not be our child. */
struct child {
    TAILQ_ENTRY(child) entry;
    struct service *service;
    uint32_t number;
    enum process_kind kind;
    struct process_options options;
    struct buffer request[PART_COUNT]; /* freed once it has started */
    pid_t pid;                         /* zero before it starts, and after it exits */
    pid_t first_pid;
    struct watcher birth; /* closes at the exec, or tells why there was none */
    struct relay relay;
    struct family family;
    bool waits_to_borrow;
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
};

/* For bytes on their way from a read to a buffer. */
extern char service_scratch[FRAME_MAX_PAYLOAD];

void service_send(struct service *service, struct message message);
/* Sends what it can, waits, and does what has become possible. */
void service_turn(struct service *service);

void children_obey(struct service *service, const struct message *message);
void children_reap(struct service *service);

/* NULL if the server has dropped it. So remember a child by its number, not by a pointer. */
struct child *child_find(struct service *service, uint32_t number);
/* Says STARTED, and takes over our non-blocking ends of its streams; -1 for one that it lacks. */
void child_adopt(struct child *child, pid_t pid, const int streams[STREAM_COUNT]);
/* The two halves of that. Nothing is relayed in between, and the second may free the child. */
void child_attach(struct child *child, pid_t pid, const int streams[STREAM_COUNT]);
void child_announce(struct child *child);
/* Says REFUSED, and frees the child. */
void child_refuse(struct child *child, const struct error *why);
/* Says EXITED after its output. The service does this itself for any child that it reaps. */
void child_exited(struct child *child, struct process_exit exit);
void child_free(struct child *child);

void child_send(struct child *child, enum message_type type, uint32_t detail, struct span body);
