/*
 * A plan waits for one thing at a time: a model, a run, or its caller's answer. When that settles a
 * step or the plan, on_turn takes the next action, so no callback ever frees what has called it.
 */
#include "agent/plan/plan.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/plan/reference.h"
#include "agent/plan/salvage.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/utf8.h"

struct plan {
    struct plan_means means;
    struct plan_request request;
    struct plan_events events;
    struct event *turn;
    struct event *deadline;
    enum plan_fault fault;
    char message[1024];

    struct steps steps;
    size_t begun;         /* how many of them */
    struct step *current; /* NULL between steps */
    unsigned retries;     /* that are left for it, or for planning */

    struct chat_model model;
    struct chat_model planning_model;
    struct inquiry inquiry;
    struct buffer messages;
    struct chat chat;

    struct run *run;
    size_t passed[2]; /* of its stdout and stderr */
};

const char *plan_fault_name(enum plan_fault fault)
{
    static const char *const names[] = {
        [PLAN_MODEL_FAILED] = "model_failed",
        [PLAN_INVALID_PLAN] = "invalid_plan",
        [PLAN_INVALID_REFERENCE] = "invalid_reference",
        [PLAN_INVALID_ARGUMENTS] = "invalid_arguments",
        [PLAN_INVALID_RESULT] = "invalid_result",
        [PLAN_CODE_FAILED] = "code_failed",
        [PLAN_FUNCTION_FAILED] = "function_failed",
        [PLAN_TOO_LARGE] = "too_large",
        [PLAN_UNAVAILABLE] = "unavailable",
        [PLAN_TIMEOUT] = "timeout",
        [PLAN_CANCELLED] = "cancelled",
    };
    return names[fault];
}

void plan_fail(struct plan *plan, enum plan_fault fault, const char *format, ...)
{
    if (plan->fault)
        return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(plan->message, sizeof plan->message, format, arguments);
    va_end(arguments);
    plan->fault = fault;
    timer_arm(plan->turn, 0);
}

static void announce(struct plan *plan, struct step *step, enum step_status status)
{
    step->status = status;
    plan->events.step_changed(plan->events.context, (size_t)(step - plan->steps.items), step,
                              plan->run ? run_result_of(plan->run) : NULL);
}

static int check_result(const struct step *step, struct span value, struct error *err)
{
    if (value_check_limits(value, err) < 0 ||
        schema_check(step->feature->result, value, NULL, err) < 0)
        return error_context(err, "the result");
    return 0;
}

static void complete_step(struct plan *plan, struct span value)
{
    json_write_compact(&plan->current->result, value);
    announce(plan, plan->current, STEP_OK);
    run_drop(&plan->run);
    plan->current = NULL;
    timer_arm(plan->turn, 0);
}

static void offer_result(struct plan *plan, struct span value)
{
    struct error err;
    if (check_result(plan->current, value, &err) < 0)
        plan_fail(plan, err.code == E2BIG ? PLAN_TOO_LARGE : PLAN_INVALID_RESULT, "%s", err.text);
    else
        complete_step(plan, value);
}

static void on_replied(void *context, const struct chat_reply *reply);

static void send_inquiry(struct plan *plan, struct span bad_reply, const char *complaint)
{
    buffer_truncate(&plan->messages, 0);
    inquiry_write_messages(&plan->messages, &plan->inquiry, bad_reply, complaint);
    plan->chat.model = plan->inquiry.purpose == CALL_TO_PLAY ? &plan->model : &plan->planning_model;
    plan->chat.messages = buffer_span(&plan->messages);
    plan->chat.schema = buffer_span(&plan->inquiry.schema);
    plan->chat.replied = on_replied;
    plan->chat.context = plan;
    struct error err;
    if (chat_start(&plan->chat, &err) < 0)
        plan_fail(plan, PLAN_MODEL_FAILED, "%s", err.text);
}

static void ask(struct plan *plan, struct inquiry inquiry)
{
    inquiry_drop(&plan->inquiry);
    plan->inquiry = inquiry;
    send_inquiry(plan, (struct span){0}, NULL);
}

static void pass_output(struct plan *plan, bool is_last)
{
    const struct run_result *result = run_result_of(plan->run);
    for (size_t i = 0; i < COUNT(plan->passed) && !plan->fault; i++) {
        struct span fresh =
            span_from(buffer_span(i ? &result->err : &result->out), plan->passed[i]);
        fresh.size = is_last ? fresh.size : utf8_complete_size(fresh);
        plan->passed[i] += fresh.size;
        if (fresh.size > 0)
            plan->events.output(plan->events.context, plan->current, i, fresh);
    }
}

static void on_output(void *plan)
{
    pass_output(plan, false);
}

/* Models often print the answer instead of returning it. */
static void offer_run_result(struct plan *plan, const struct run_result *result)
{
    AUTO(buffer_drop) struct buffer value = {0};
    struct span returned = buffer_span(&result->value);
    struct span printed = span_trim(buffer_span(&result->out));
    buffer_add_text(&value, "{\"result\":");
    if (json_type_of(returned) != JSON_IS_NULL)
        buffer_add_span(&value, returned);
    else if (printed.size > 0)
        json_write_string(&value, printed);
    else
        buffer_add_text(&value, "null");
    buffer_add_text(&value, "}");
    offer_result(plan, buffer_span(&value));
}

static void fail_for_code(struct plan *plan)
{
    const struct step_error *error = &plan->current->error;
    plan_fail(plan, PLAN_CODE_FAILED, "%s: %s", buffer_text(&error->type),
              buffer_text(&error->message));
}

static void on_ran(void *context)
{
    struct plan *plan = context;
    struct step *step = plan->current;
    const struct run_result *result = run_result_of(plan->run);
    pass_output(plan, true);
    if (plan->fault)
        return;
    if (result->status == RUN_OK) {
        offer_run_result(plan, result);
        return;
    }
    if (result->status >= RUN_BUSY) {
        plan_fail(plan, PLAN_UNAVAILABLE, "%s", buffer_text(&result->error_message));
        return;
    }
    buffer_add_span(&step->error.type, buffer_span(&result->error_type));
    buffer_add_span(&step->error.message, buffer_span(&result->error_message));
    buffer_add_span(&step->error.traceback, buffer_span(&result->traceback));
    if (plan->retries == 0) {
        fail_for_code(plan);
        return;
    }
    plan->retries--;
    ask(plan, inquiry_for_repair(&plan->request, step, result));
}

/* The arguments reach main as JSON, so nothing in them can become source. */
static void run_code(struct plan *plan)
{
    const struct step *step = plan->current;
    AUTO(run_request_drop) struct run_request request = run_request_copy(&step->feature->run);
    buffer_add_span(&request.code, buffer_span(&step->code));
    buffer_add_span(&request.arguments,
                    json_or_empty(json_get(buffer_span(&step->args), "arguments"), JSON_IS_OBJECT));
    plan->passed[0] = plan->passed[1] = 0;
    struct run_events events = {.output = on_output, .done = on_ran, .context = plan};
    struct error err;
    if (engine_submit(plan->means.engine, plan->request.owner, &request, events, &plan->run, &err) <
        0)
        plan_fail(plan, PLAN_UNAVAILABLE, "%s", err.text);
}

static void run_repaired(struct plan *plan, struct buffer *code)
{
    struct step *step = plan->current;
    APPEND(step->repairs, step->repair_count) = (struct repair){step->code, step->error};
    step->code = buffer_take(code);
    step->error = (struct step_error){0};
    run_drop(&plan->run);
    announce(plan, step, STEP_RUNNING);
    run_code(plan);
}

static int read_played(const struct step *step, struct span reply, struct buffer *value,
                       struct error *err)
{
    unsigned types = schema_types_at(step->feature->result, (struct span){0});
    int result = salvage_json(reply, types, value, err);
    /* Asked for a string, a model tends to leave out the quotes. */
    if (types == TYPE_BIT(JSON_IS_STRING) && salvage_text(reply).size > 0 &&
        json_type_of(buffer_span(value)) != JSON_IS_STRING) {
        buffer_truncate(value, 0);
        json_write_string(value, salvage_text(reply));
    } else if (result < 0) {
        return result;
    }
    return check_result(step, buffer_span(value), err);
}

/* Into the plan's steps, or else into *value. */
static int read_reply(struct plan *plan, const struct chat_reply *reply, struct buffer *value,
                      struct error *err)
{
    int result = 0;
    if (plan->inquiry.purpose == CALL_TO_PLAY)
        result = read_played(plan->current, reply->text, value, err);
    else if (plan->inquiry.purpose == CALL_TO_REPAIR)
        result = step_read_repair(plan->current, reply->text, value, err);
    else if ((result = steps_read(&plan->request, reply->text, &plan->steps, err)) < 0)
        steps_drop(&plan->steps);
    return result < 0 && reply->was_cut ? error_context(err, "the model ran out of tokens")
                                        : result;
}

static void use_reply(struct plan *plan, struct buffer *value)
{
    if (plan->inquiry.purpose == CALL_TO_PLAY) {
        complete_step(plan, buffer_span(value));
    } else if (plan->inquiry.purpose == CALL_TO_REPAIR) {
        run_repaired(plan, value);
    } else {
        plan->events.planned(plan->events.context, &plan->steps);
        timer_arm(plan->turn, 0);
    }
}

static void give_up(struct plan *plan, const struct chat_reply *reply, const struct error *err)
{
    unsigned attempts = plan->request.retries + 1;
    if (reply->failure.code)
        plan_fail(plan, PLAN_MODEL_FAILED, "%s", err->text);
    else if (plan->inquiry.purpose == CALL_TO_REPAIR)
        fail_for_code(plan);
    else
        plan_fail(plan,
                  plan->inquiry.purpose == CALL_TO_PLAN ? PLAN_INVALID_PLAN : PLAN_INVALID_RESULT,
                  "the model gave no usable reply in %u attempt%s: %s", attempts,
                  attempts == 1 ? "" : "s", err->text);
}

static void report_call(struct plan *plan, const struct chat_reply *reply, const char *error)
{
    struct plan_model_call call = {.purpose = plan->inquiry.purpose,
                                   .step = plan->current ? plan->current->id : 0,
                                   .model = plan->chat.model->choice.model,
                                   .messages = buffer_span(&plan->messages),
                                   .reply = reply,
                                   .error = error};
    plan->events.model_called(plan->events.context, &call);
}

static void on_replied(void *context, const struct chat_reply *reply)
{
    struct plan *plan = context;
    if (plan->fault)
        return;
    AUTO(buffer_drop) struct buffer value = {0};
    struct error err = reply->failure;
    bool is_usable = !err.code && read_reply(plan, reply, &value, &err) == 0;
    report_call(plan, reply, is_usable ? NULL : err.text);
    if (is_usable) {
        use_reply(plan, &value);
    } else if (plan->retries == 0 || (reply->failure.code && reply->failure.code != EBADMSG)) {
        /* A call that failed outright has had its retries already. */
        give_up(plan, reply, &err);
    } else {
        plan->retries--;
        send_inquiry(plan, reply->text, reply->failure.code ? NULL : err.text);
    }
}

bool plan_answer(struct plan *plan, size_t step, struct span result, const char *failure)
{
    if (plan->fault || !plan->current || plan->current->id != step ||
        plan->current->feature->type != FEATURE_INVOKE)
        return false;
    if (failure)
        plan_fail(plan, PLAN_FUNCTION_FAILED, "%s", failure);
    else
        offer_result(plan, result);
    return true;
}

static void begin_step(struct plan *plan)
{
    struct step *step = plan->current = &plan->steps.items[plan->begun++];
    plan->retries = plan->request.retries;
    struct error err;
    if (steps_resolve(&plan->steps, step, &err) < 0) {
        plan_fail(plan,
                  err.code == ENOENT  ? PLAN_INVALID_REFERENCE
                  : err.code == E2BIG ? PLAN_TOO_LARGE
                                      : PLAN_INVALID_ARGUMENTS,
                  "%s", err.text);
        return;
    }
    announce(plan, step, STEP_RUNNING);
    if (plan->fault)
        return;
    if (step->feature->type == FEATURE_INTERPRETER)
        run_code(plan);
    else if (step->feature->type == FEATURE_SYNTHESIZED)
        ask(plan, inquiry_for_function(step));
    else
        plan->events.invoked(plan->events.context, step);
}

static void end_in_fault(struct plan *plan)
{
    struct step *step = plan->current;
    AUTO(string_drop)
    char *message =
        step ? string_format("step %zu (%s): %s", step->id, step->feature->name, plan->message)
             : string_format("%s", plan->message);
    if (plan->chat.call)
        report_call(plan, &(struct chat_reply){.wall_ms = clock_ms() - plan->chat.started_ms},
                    "the plan ended first");
    chat_stop(&plan->chat);
    if (step && step->error.type.size == 0) {
        buffer_add_text(&step->error.type, plan_fault_name(plan->fault));
        buffer_add_text(&step->error.message, plan->message);
    }
    if (step)
        announce(plan, step, STEP_ERROR);
    run_drop(&plan->run);
    while (plan->begun < plan->steps.count)
        announce(plan, &plan->steps.items[plan->begun++], STEP_SKIPPED);
    struct plan_outcome outcome = {
        .fault = plan->fault, .message = message, .step = step ? step->id : 0};
    plan->events.ended(plan->events.context, &outcome);
}

static void on_turn(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct plan *plan = context;
    if (plan->fault) {
        end_in_fault(plan);
    } else if (plan->steps.count == 0) {
        ask(plan, inquiry_for_plan(&plan->request));
    } else if (plan->begun < plan->steps.count) {
        begin_step(plan);
    } else {
        (void)event_del(plan->deadline);
        const struct step *last = &plan->steps.items[plan->steps.count - 1];
        plan->events.ended(plan->events.context,
                           &(struct plan_outcome){.result = buffer_span(&last->result)});
    }
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct plan *plan = context;
    plan_fail(plan, PLAN_TIMEOUT, "the plan's %g s ran out%s; allow more with timeout_s",
              plan->request.timeout_s,
              plan->chat.call ? " while it waited for the model"
              : plan->run     ? " while its code ran"
              : plan->current ? " while it waited for the function's answer"
                              : "");
}

static struct chat_model chat_model_for(struct upstreams *upstreams, const struct plan_model *model)
{
    return (struct chat_model){
        .upstreams = upstreams,
        .choice = {.model = model->name, .url = model->url, .key = model->key}};
}

struct plan *plan_start(struct plan_means means, struct plan_request *request,
                        struct plan_events events)
{
    struct plan *plan = NEW(struct plan);
    *plan =
        (struct plan){.means = means,
                      .request = *request,
                      .events = events,
                      .turn = evtimer_new(means.loop, on_turn, plan),
                      .deadline = evtimer_new(means.loop, on_deadline, plan),
                      .retries = request->retries,
                      .model = chat_model_for(means.upstreams, &request->model),
                      .planning_model = chat_model_for(means.upstreams, &request->planning_model)};
    *request = (struct plan_request){0};
    timer_arm(plan->deadline, plan->request.timeout_s * 1e3);
    timer_arm(plan->turn, 0);
    return plan;
}

void plan_drop(struct plan **plan)
{
    struct plan *dropped = *plan;
    *plan = NULL;
    if (!dropped)
        return;
    run_drop(&dropped->run);
    chat_stop(&dropped->chat);
    inquiry_drop(&dropped->inquiry);
    buffer_drop(&dropped->messages);
    steps_drop(&dropped->steps);
    plan_request_drop(&dropped->request);
    event_free(dropped->turn);
    event_free(dropped->deadline);
    free(dropped);
}
