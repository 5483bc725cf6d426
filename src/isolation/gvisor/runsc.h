/* Runs runsc's commands, in the root that hutch-gvisor has made for it. */
#pragma once

#include "isolation/gvisor/briefing.h"
#include "isolation/native/orders.h"

#define RUNSC_FOLDER "/" GVISOR_FOLDER

struct runsc {
    const struct briefing *briefing;
    int input; /* init's two streams */
    int output;
};

/* Both return once the sandbox runs. Its sentry and gofer are then our children. */
int runsc_boot(const struct runsc *runsc, struct error *err);
int runsc_restore(const struct runsc *runsc, struct error *err);
/* These are for a sandbox that was booted. The second ends it. */
int runsc_pause(const struct runsc *runsc, bool paused, struct error *err);
int runsc_checkpoint(const struct runsc *runsc, struct error *err);
