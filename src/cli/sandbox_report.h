/* The API's replies about sandboxes, snapshots, agents and keys, for people to read. */
#pragma once

#include "base/span.h"

void report_id(struct span reply);
void report_sandboxes(struct span reply);
/* One a line. */
void report_members(struct span reply);
void report_snapshots(struct span reply);
void report_agents(struct span reply);
void report_agent_runs(struct span reply);
void report_keys(struct span reply);
void report_secret(struct span reply);
