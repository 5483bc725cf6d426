/* The API's replies about sandboxes and snapshots, for people to read. */
#pragma once

#include "base/span.h"

void report_id(struct span reply);
void report_sandboxes(struct span reply);
void report_sandbox(struct span reply);
void report_snapshots(struct span reply);
void report_agents(struct span reply);
void report_agent_runs(struct span reply);
