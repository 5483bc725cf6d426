/* An agent run as the native API spells it: whole, or as events. */
#pragma once

#include "agent/agents.h"

/* Writes the API's AgentRun, on one line. */
int agent_run_to_json(const struct agent_run *run, struct buffer *out, struct error *err);

/* How far a client has followed a run. Zeroed is its start. */
struct agent_cursor {
    bool has_started;
    struct buffer record;
    unsigned revision; /* of that record */
    size_t step;
    bool step_has_begun;
    uint64_t offset; /* in the log */
    uint64_t model_calls;
};

/* Adds some of the events that are due, if any. Returns false after the last. */
bool agent_run_write_events(const struct agent_run *run, struct agent_cursor *cursor,
                            struct buffer *out);
