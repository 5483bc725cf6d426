/* An engine inside the CLI's own process, for when no server is up. Each call blocks. */
#pragma once

#include "cli/settings.h"
#include "engine/change.h"

struct local_engine {
    struct event_base *loop;
    struct engine *engine;
    struct error fault; /* its code is set once the isolation has failed for good */
};

int local_open(struct local_engine *local, const struct engine_config *config, struct error *err);
/* For one command: with no pools, and with the configuration file's environments under way. */
int local_open_for(struct local_engine *local, const struct settings *settings, enum store_use use,
                   struct error *err);
/* Waits until no job is left. */
void local_settle(struct local_engine *local);
void local_drop(struct local_engine *local);

/* Hears of output as it comes. */
typedef void output_sink(void *context, bool is_stderr, struct span bytes);

/* Runs a request of the native API. sink may be NULL. The caller drops *out. */
int local_run(struct local_engine *local, struct span request, output_sink *sink, void *context,
              struct run **out, struct error *err);
/* Takes over the change, and adds its result to *reply. Progress goes to the sink as stderr. */
int local_change(struct local_engine *local, struct change *change, output_sink *sink,
                 struct buffer *reply, struct error *err);
