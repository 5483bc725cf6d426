#include <string.h>

#include "api/media_type.h"
#include "api/ragflow/python_literal.h"
#include "api/ragflow/ragflow.h"
#include "base/json.h"
#include "engine/advice.h"
#include "engine/run.h"

/* RAGFlow sees a failure only in a reply with stderr and nothing else, whatever its status says. */
struct outcome {
    const char *status;
    int exit_code;
    struct span out;
    struct span err;
    const char *detail;
    const char *limit_type;
    const char *access_type;
    const char *error_type;
    const struct run_result *timed;
};

/* Leaves the object open for `artifacts` and `result`. */
static void write_outcome(struct buffer *out, const struct outcome *outcome)
{
    buffer_printf(out, "{\"status\":\"%s\",\"stdout\":", outcome->status);
    json_write_string(out, outcome->out);
    json_write_key(out, "stderr");
    json_write_string(out, outcome->err);
    buffer_printf(out, ",\"exit_code\":%d", outcome->exit_code);
    json_write_text_member(out, "detail", outcome->detail);
    if (outcome->timed)
        buffer_printf(out, ",\"time_used_ms\":%.3f,\"memory_used_kb\":%.1f",
                      outcome->timed->usage.wall_ms, (double)outcome->timed->usage.peak_memory_kb);
    else
        buffer_add_text(out, ",\"time_used_ms\":null,\"memory_used_kb\":null");
    json_write_text_member(out, "resource_limit_type", outcome->limit_type);
    json_write_text_member(out, "unauthorized_access_type", outcome->access_type);
    json_write_text_member(out, "runtime_error_type", outcome->error_type);
}

static void write_failure(struct buffer *out, const struct outcome *outcome)
{
    write_outcome(out, outcome);
    buffer_add_text(out, ",\"artifacts\":[],\"result\":null}");
}

void ragflow_write_runner_error(struct buffer *out, int exit_code, const char *message,
                                const char *detail)
{
    write_failure(out, &(struct outcome){.status = "program_runner_error",
                                         .exit_code = exit_code,
                                         .err = span_of(message),
                                         .detail = detail});
}

static void write_limit(struct buffer *out, const struct run_result *result, int exit_code,
                        const char *message, const char *type)
{
    AUTO(buffer_drop) struct buffer notes = {0};
    buffer_add_text(&notes, message);
    refused_hosts_write(&notes, &result->refused_hosts);
    write_failure(out, &(struct outcome){.status = "resource_limit_exceeded",
                                         .exit_code = exit_code,
                                         .err = buffer_span(&notes),
                                         .limit_type = type,
                                         .timed = result});
}

static void write_program_error(struct buffer *out, const struct run_result *result)
{
    struct outcome outcome = {.exit_code = result->exit_code ?: 1,
                              .err = buffer_span(&result->err)};
    AUTO(buffer_drop) struct buffer advised = {0};
    struct span advice = advice_in(buffer_span(&result->error_message));
    if (span_trim(outcome.err).size == 0) {
        outcome.err = buffer_span(&result->error_message);
    } else if (advice.size > 0) {
        buffer_add_span(&advised, outcome.err);
        buffer_printf(&advised, "%s%s\n", advised.data[advised.size - 1] == '\n' ? "" : "\n",
                      advice.data);
        outcome.err = buffer_span(&advised);
    }
    if (span_trim(outcome.err).size == 0)
        outcome.err = span_of("the program failed without a message");
    if (span_contains(outcome.err, "Permission denied") ||
        span_contains(outcome.err, "Operation not permitted")) {
        outcome.status = "unauthorized_access";
        outcome.access_type =
            span_contains(outcome.err, "Permission denied") ? "file_access" : "disallowed_syscall";
    } else if (span_contains(outcome.err, "MemoryError")) {
        outcome.status = "resource_limit_exceeded";
        outcome.limit_type = "memory";
    } else {
        outcome.status = "program_error";
        outcome.error_type = "nonzero_exit";
    }
    AUTO(buffer_drop) struct buffer notes = {0};
    buffer_add_span(&notes, outcome.err);
    refused_hosts_write(&notes, &result->refused_hosts);
    outcome.err = buffer_span(&notes);
    write_failure(out, &outcome);
}

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Why RAGFlow cannot have this artifact, or NULL. One beside the code replaces its namesake in
 * artifacts/. */
static const char *objection(const struct run_result *result, const struct file *artifact)
{
    const char *name = base_name(artifact->path);
    for (size_t i = 0; name != artifact->path && i < result->artifact_count; i++)
        if (strcmp(result->artifacts[i].path, name) == 0)
            return "replaced by a file of the same name";
    return strstr(name, "..") ? skip_reason_text(SKIP_NAME) : NULL;
}

static void note_skipped(struct buffer *list, struct buffer *notes, const char *path,
                         const char *reason)
{
    buffer_add_text(list, list->size > 0 ? ",{" : "{");
    json_write_text_member(list, "path", path);
    json_write_text_member(list, "reason", reason);
    buffer_add_text(list, "}");
    buffer_end_line(notes);
    buffer_printf(notes, "Skipped artifact %s: %s\n", path, reason);
}

static void write_artifact(struct buffer *out, const struct file *artifact)
{
    json_write_separator(out);
    buffer_printf(out, "{\"size\":%zu", artifact->content.size);
    json_write_text_member(out, "name", base_name(artifact->path));
    json_write_text_member(out, "mime_type", media_type_of(artifact->path));
    json_write_key(out, "content_b64");
    json_write_base64(out, buffer_span(&artifact->content));
    buffer_add_text(out, "}");
}

static void write_success(struct buffer *out, const struct run_result *result)
{
    AUTO(buffer_drop) struct buffer notes = {0};
    AUTO(buffer_drop) struct buffer skipped = {0};
    buffer_add_span(&notes, buffer_span(&result->err));
    refused_hosts_write(&notes, &result->refused_hosts);
    for (size_t i = 0; i < result->skipped_count; i++)
        note_skipped(&skipped, &notes, result->skipped[i].path,
                     skip_reason_text(result->skipped[i].reason));
    for (size_t i = 0; i < result->artifact_count; i++)
        if (objection(result, &result->artifacts[i]))
            note_skipped(&skipped, &notes, result->artifacts[i].path,
                         objection(result, &result->artifacts[i]));

    write_outcome(out, &(struct outcome){.status = "success",
                                         .out = buffer_span(&result->out),
                                         .err = buffer_span(&notes),
                                         .timed = result});
    buffer_add_text(out, ",\"artifacts\":[");
    for (size_t i = 0; i < result->artifact_count; i++)
        if (!objection(result, &result->artifacts[i]))
            write_artifact(out, &result->artifacts[i]);
    buffer_add_text(out, "]");
    if (skipped.size > 0)
        buffer_printf(out, ",\"skipped_artifacts\":[%s]", skipped.data);
    if (result->value.size > 0)
        buffer_printf(out, ",\"result\":{\"present\":true,\"value\":%s,\"type\":\"json\"}}",
                      result->value.data);
    else
        buffer_add_text(out, ",\"result\":null}");
}

/*
 * Workflows return JSON text and count on RAGFlow to parse it, which it cannot once it is quoted.
 */
static void write_old_value(struct buffer *out, enum ragflow_reply form, struct span value)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span inner;
    if (json_type_of(value) == JSON_IS_STRING)
        (void)json_read_string(value, &text);
    if (json_type_of(value) == JSON_IS_STRING && form == RAGFLOW_REPLY_TEXT)
        buffer_add_span(out, buffer_span(&text));
    else if (json_check(buffer_span(&text), &inner, &(struct json_fault){0}) &&
             json_type_of(inner) >= JSON_IS_ARRAY)
        python_literal_write(out, inner);
    else if (json_type_of(value) != JSON_IS_NULL)
        python_literal_write(out, value);
}

/*
 * What the program printed is dropped: it would be evaluated, and any stderr taken for a failure.
 */
static void write_old_success(struct buffer *out, enum ragflow_reply form,
                              const struct run_result *result)
{
    AUTO(buffer_drop) struct buffer value = {0};
    write_old_value(&value, form, buffer_span(&result->value));
    write_outcome(
        out, &(struct outcome){.status = "success", .out = buffer_span(&value), .timed = result});
    buffer_add_text(out, ",\"artifacts\":[],\"result\":null}");
}

void ragflow_write_reply(struct buffer *out, enum ragflow_reply form,
                         const struct run_result *result)
{
    switch (result->status) {
    case RUN_OK:
        if (form == RAGFLOW_REPLY_RESULT)
            write_success(out, result);
        else
            write_old_success(out, form, result);
        break;
    case RUN_ERROR:
        write_program_error(out, result);
        break;
    case RUN_TIMEOUT:
        write_limit(out, result, -124, "Execution timeout", "time");
        break;
    case RUN_MEMORY_LIMIT:
        write_limit(out, result, -137, "Memory limit exceeded (killed by OOM)", "memory");
        break;
    case RUN_OUTPUT_LIMIT:
        write_limit(out, result, -137, "Output limit exceeded", "output");
        break;
    case RUN_BUSY:
        ragflow_write_runner_error(out, -10, "Container pool is busy", "no_available_container");
        break;
    case RUN_UNAVAILABLE:
        ragflow_write_runner_error(out, -3, buffer_text(&result->error_message), "internal_error");
        break;
    }
}
