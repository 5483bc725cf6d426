/* The parts of a plan as the native API spells them. Each is one line. */
#pragma once

#include "agent/plan/plan.h"

/* run may be NULL. */
void step_to_json(struct buffer *out, const struct step *step, const struct run_result *run);
void model_call_to_json(struct buffer *out, const struct plan_model_call *call);
void plan_error_to_json(struct buffer *out, const struct plan_outcome *outcome);
const char *plan_status_name(enum plan_fault fault);
