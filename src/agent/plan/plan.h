/*
 * Has a model write a plan for a prompt, and executes it. Nothing here knows how plans are shown:
 * the owner hears of each change while it can still be read.
 */
#pragma once

#include "agent/plan/chat.h"
#include "agent/plan/prompts.h"
#include "engine/engine.h"

struct plan;

enum plan_fault {
    PLAN_SOUND,
    PLAN_MODEL_FAILED,
    PLAN_INVALID_PLAN,
    PLAN_INVALID_REFERENCE,
    PLAN_INVALID_ARGUMENTS,
    PLAN_INVALID_RESULT,
    PLAN_CODE_FAILED,
    PLAN_FUNCTION_FAILED,
    PLAN_TOO_LARGE,
    PLAN_UNAVAILABLE,
    PLAN_TIMEOUT,
    PLAN_CANCELLED,
};

const char *plan_fault_name(enum plan_fault fault);

struct plan_outcome {
    enum plan_fault fault;
    const char *message;
    size_t step;        /* the id of the one that was under way, or zero */
    struct span result; /* JSON; empty after a fault */
};

struct plan_model_call {
    enum purpose_of_call purpose;
    size_t step; /* zero while planning */
    const char *model;
    struct span messages;
    const struct chat_reply *reply;
    const char *error; /* why there was no reply or it could not be used; may be NULL */
};

/* They come from the event loop or within plan_answer. Only `ended` may drop the plan. */
struct plan_events {
    void (*model_called)(void *context, const struct plan_model_call *call);
    void (*planned)(void *context, const struct steps *steps);
    /* `run` is that of the step's code, if it has begun. */
    void (*step_changed)(void *context, size_t index, const struct step *step,
                         const struct run_result *run);
    void (*output)(void *context, const struct step *step, bool is_stderr, struct span text);
    /* The plan now waits for plan_answer. */
    void (*invoked)(void *context, const struct step *step);
    void (*ended)(void *context, const struct plan_outcome *outcome);
    void *context;
};

struct plan_means {
    struct event_base *loop;
    struct engine *engine;
    struct upstreams *upstreams;
};

/* Takes over the request, whose models must have names and have passed upstreams_check. */
struct plan *plan_start(struct plan_means means, struct plan_request *request,
                        struct plan_events events);
/* No event follows. *plan may be NULL. */
void plan_drop(struct plan **plan);

/* Ends the plan on the loop's next turn, unless it has a fault already. */
PRINTF(3, 4) void plan_fail(struct plan *plan, enum plan_fault fault, const char *format, ...);

/*
 * Gives an invoke function's result, as checked JSON, or else why it failed. False if that step is
 * not waiting for one.
 */
bool plan_answer(struct plan *plan, size_t step, struct span result, const char *failure);
