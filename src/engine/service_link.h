/* What service.c, process.c and inquest.c share. */
#pragma once

#include <sys/queue.h>

#include "engine/inquest.h"
#include "guest/service_protocol.h"

struct service {
    struct event_base *loop;
    struct guest *guest;
    struct service_events events;
    struct buffer variables;
    char *folder;
    const struct environment *environment;
    struct buffer outgoing; /* gathered until the end of the loop's turn, or until READY */
    struct event *post;
    TAILQ_HEAD(, process) processes;
    unsigned process_count;
    size_t unread; /* of its processes' input, kept here */
    size_t *all_unread;
    uint32_t last_number;
    LIST_HEAD(, inquest) inquests;
    uint64_t memory_kills; /* at the last measurement */
    bool is_being_measured;
    bool ready;
    bool congested; /* some input is waiting for the backlog to clear */
};

void service_post(struct service *service, struct message message);
size_t service_backlog(const struct service *service);

/* False if the message breaks the protocol. Otherwise the service may be gone. */
MUST_USE bool processes_hear(struct service *service, const struct message *message);
void processes_resume_input(struct service *service);
void processes_abandon(struct service *service, const char *why);
void inquests_abandon(struct service *service);
