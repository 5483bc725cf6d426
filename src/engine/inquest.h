/* Finds out whether it was for want of memory that a command died of SIGKILL. */
#pragma once

#include <sys/queue.h>

#include "engine/service.h"

/* Part of whatever waits for the answer. Zeroed is idle. */
struct inquest {
    LIST_ENTRY(inquest) entry;
    struct service *service; /* while it waits for a measurement */
    struct event *verdict;
    uint64_t known_kills;
    bool out_of_memory;
    void (*done)(void *context, bool out_of_memory);
    void *context;
};

/* As the command starts: kills that are known by now were not its own. */
void inquest_prepare(struct inquest *inquest, const struct service *service);
/* `done` comes from the loop within two seconds, even if the service has gone. */
void inquest_open(struct inquest *inquest, struct service *service,
                  void (*done)(void *context, bool out_of_memory), void *context);
void inquest_drop(struct inquest *inquest);
