#include "api/native/plan_json.h"

#include "agent/plan/reference.h"
#include "api/native/run_json.h"

static void write_span_member(struct buffer *out, const char *name, struct span text)
{
    json_write_key(out, name);
    json_write_string(out, text);
}

/* Null if it is empty. */
static void write_optional_member(struct buffer *out, const char *name, struct span text)
{
    if (text.size > 0)
        write_span_member(out, name, text);
    else
        json_write_text_member(out, name, NULL);
}

static void write_step_id(struct buffer *out, size_t id)
{
    if (id > 0)
        buffer_printf(out, ",\"step\":%zu", id);
    else
        json_write_text_member(out, "step", NULL);
}

static void write_step_error(struct buffer *out, const struct step_error *error)
{
    if (error->type.size == 0) {
        json_write_text_member(out, "error", NULL);
        return;
    }
    buffer_add_text(out, ",\"error\":{");
    write_span_member(out, "type", buffer_span(&error->type));
    write_span_member(out, "message", buffer_span(&error->message));
    write_optional_member(out, "traceback", buffer_span(&error->traceback));
    buffer_add_text(out, "}");
}

void step_to_json(struct buffer *out, const struct step *step, const struct run_result *run)
{
    static const char *const statuses[] = {"pending", "running", "ok", "error", "skipped"};
    static const struct run_result no_run;
    run = run ?: &no_run;
    buffer_printf(out, "{\"id\":%zu", step->id);
    json_write_text_member(out, "thought", step->thought);
    json_write_text_member(out, "function_name", step->feature->name);
    json_write_text_member(out, "type", feature_type_names[step->feature->type]);
    json_write_text_member(out, "status", statuses[step->status]);
    buffer_printf(out, ",\"args\":%s,\"result\":%s", buffer_text(&step->args),
                  step->result.size > 0 ? step->result.data : "null");
    write_step_error(out, &step->error);
    write_optional_member(out, "code", buffer_span(&step->code));
    write_span_member(out, "stdout", buffer_span(&run->out));
    write_span_member(out, "stderr", buffer_span(&run->err));
    write_artifacts(out, run);
    json_write_key(out, "refused_hosts");
    refused_hosts_write_json(out, &run->refused_hosts);
    buffer_add_text(out, ",\"repairs\":[");
    for (size_t i = 0; i < step->repair_count; i++) {
        buffer_add_text(out, i ? ",{" : "{");
        write_span_member(out, "code", buffer_span(&step->repairs[i].code));
        write_step_error(out, &step->repairs[i].error);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]}");
}

static void write_tokens(struct buffer *out, struct span usage, const char *name)
{
    size_t count = 0;
    if (reference_read_index(json_get(usage, name), &count))
        buffer_printf(out, ",\"%s\":%zu", name, count);
    else
        json_write_text_member(out, name, NULL);
}

void model_call_to_json(struct buffer *out, const struct plan_model_call *call)
{
    static const char *const purposes[] = {
        [CALL_TO_PLAN] = "plan", [CALL_TO_PLAY] = "function", [CALL_TO_REPAIR] = "repair"};
    buffer_printf(out, "{\"purpose\":\"%s\"", purposes[call->purpose]);
    write_step_id(out, call->step);
    json_write_text_member(out, "model", call->model);
    json_write_key(out, "messages");
    buffer_add_span(out, call->messages);
    write_optional_member(out, "reply", call->reply->text);
    json_write_text_member(out, "error", call->error);
    write_tokens(out, call->reply->usage, "prompt_tokens");
    write_tokens(out, call->reply->usage, "completion_tokens");
    buffer_printf(out, ",\"wall_ms\":%.3f}", call->reply->wall_ms);
}

void plan_error_to_json(struct buffer *out, const struct plan_outcome *outcome)
{
    buffer_add_text(out, "{");
    json_write_text_member(out, "type", plan_fault_name(outcome->fault));
    json_write_text_member(out, "message", outcome->message);
    write_step_id(out, outcome->step);
    buffer_add_text(out, "}");
}

const char *plan_status_name(enum plan_fault fault)
{
    if (fault == PLAN_TIMEOUT || fault == PLAN_CANCELLED)
        return plan_fault_name(fault);
    return fault == PLAN_SOUND ? "ok" : "error";
}
