/* A run from the moment it has a sandbox: starts it, watches its limits, and ends it. */
#pragma once

#include "engine/disks.h"
#include "engine/environment.h"
#include "engine/network.h"
#include "engine/transcript.h"

struct execution {
    struct transcript transcript;
    struct guest *guest;
    struct gateway *gateway;
    struct buffer frames; /* that start the code, while they wait for the gateway */
    struct event *timer;
    struct sandbox_usage usage;
    struct disk_meter meter; /* if the guest has a disk; the owner sets its host */
    double started_ms;
    double step_started_ms; /* the program's, if it was compiled first */
    uint64_t step_cpu_us;   /* what had been used by then */
    double memory_ran_out_ms;
    bool measuring;

    /* Set by the owner. on_end may drop the execution. */
    struct egress *egress;
    void (*on_output)(void *context);
    void (*on_end)(void *context);
    void *context;
};

/* Takes over the guest. transcript.request must be set. */
void execution_start(struct execution *execution, struct event_base *loop, struct guest *guest,
                     const struct environment *environment, bool forked);
/* Kills the sandbox, if there is one. */
void execution_drop(struct execution *execution);
