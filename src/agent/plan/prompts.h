/* What a plan says to its models. */
#pragma once

#include "agent/plan/steps.h"

enum purpose_of_call { CALL_TO_PLAN, CALL_TO_PLAY, CALL_TO_REPAIR };

struct inquiry {
    enum purpose_of_call purpose;
    struct buffer system;
    struct buffer user;
    struct buffer schema; /* for structured output; empty if the reply is no JSON object */
};

struct inquiry inquiry_for_plan(const struct plan_request *request);
/* Has the model play the step's synthesized function. */
struct inquiry inquiry_for_function(const struct step *step);
/* Asks for new code, after the step's has failed. */
struct inquiry inquiry_for_repair(const struct plan_request *request, const struct step *step,
                                  const struct run_result *failure);
void inquiry_drop(struct inquiry *inquiry);

/* The chat's messages, as JSON. With a complaint, they go on to the bad reply and ask again. */
void inquiry_write_messages(struct buffer *out, const struct inquiry *inquiry,
                            struct span bad_reply, const char *complaint);
