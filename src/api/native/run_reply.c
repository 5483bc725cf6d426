#include <inttypes.h>

#include "api/media_type.h"
#include "api/native/run_json.h"
#include "base/json.h"
#include "base/utf8.h"

#define MAX_EVENT_TEXT (64 * KIB)

void write_bytes_member(struct buffer *out, const char *name, const char *base64_name,
                        struct span bytes)
{
    json_write_key(out, name);
    json_write_string(out, bytes);
    if (!utf8_is_valid(bytes)) {
        json_write_key(out, base64_name);
        json_write_base64(out, bytes);
    }
}

void write_output_event(struct buffer *out, const char *name, struct span stream, size_t *sent,
                        bool done)
{
    struct span fresh = span_from(stream, *sent);
    bool is_last = done && fresh.size <= MAX_EVENT_TEXT;
    fresh.size = fresh.size < MAX_EVENT_TEXT ? fresh.size : MAX_EVENT_TEXT;
    fresh.size = is_last ? fresh.size : utf8_complete_size(fresh);
    if (fresh.size == 0)
        return;
    buffer_printf(out, "event: %s\ndata: {", name);
    write_bytes_member(out, "text", "base64", fresh);
    buffer_add_text(out, "}\n\n");
    *sent += fresh.size;
}

static void write_error(struct buffer *out, const struct run_result *result)
{
    if (result->status == RUN_OK) {
        buffer_add_text(out, "null");
        return;
    }
    buffer_add_text(out, "{\"type\":");
    json_write_string(out, buffer_span(&result->error_type));
    json_write_key(out, "message");
    json_write_string(out, buffer_span(&result->error_message));
    json_write_text_member(out, "traceback",
                           result->traceback.size > 0 ? result->traceback.data : NULL);
    buffer_add_text(out, "}");
}

void write_artifacts(struct buffer *out, const struct run_result *result)
{
    buffer_add_text(out, ",\"artifacts\":[");
    for (size_t i = 0; i < result->artifact_count; i++) {
        buffer_add_text(out, i ? ",{" : "{");
        json_write_text_member(out, "path", result->artifacts[i].path);
        json_write_text_member(out, "mime_type", media_type_of(result->artifacts[i].path));
        json_write_key(out, "content_base64");
        json_write_base64(out, buffer_span(&result->artifacts[i].content));
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "],\"skipped_artifacts\":[");
    for (size_t i = 0; i < result->skipped_count; i++) {
        buffer_add_text(out, i ? ",{" : "{");
        json_write_text_member(out, "path", result->skipped[i].path);
        json_write_text_member(out, "reason", skip_reason_text(result->skipped[i].reason));
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "]");
}

static void write_compilation(struct buffer *out, const struct run_result *result)
{
    const struct compilation *compilation = &result->compilation;
    if (compilation->stage == COMPILATION_NONE)
        return;
    buffer_printf(out, ",\"compile\":{\"exit_code\":%d,\"time_ms\":%.3f",
                  compilation->stage == COMPILATION_DONE ? 0 : result->exit_code, compilation->ms);
    write_bytes_member(out, "stdout", "stdout_base64", buffer_span(&compilation->out));
    write_bytes_member(out, "stderr", "stderr_base64", buffer_span(&compilation->err));
    buffer_add_text(out, "}");
}

void run_result_to_json(struct buffer *out, const struct run_result *result)
{
    buffer_printf(out, "{\"status\":\"%s\",\"result\":", run_status_name(result->status));
    json_write_compact(out, result->value.size > 0 ? buffer_span(&result->value) : span_of("null"));
    write_bytes_member(out, "stdout", "stdout_base64", buffer_span(&result->out));
    write_bytes_member(out, "stderr", "stderr_base64", buffer_span(&result->err));
    buffer_printf(out, ",\"exit_code\":%d,\"error\":", result->exit_code);
    write_error(out, result);
    write_compilation(out, result);
    write_artifacts(out, result);
    json_write_key(out, "refused_hosts");
    refused_hosts_write_json(out, &result->refused_hosts);
    buffer_printf(out,
                  ",\"usage\":{\"wall_ms\":%.3f,\"queue_ms\":%.3f,\"cpu_ms\":%.3f,\"peak_memory_"
                  "kb\":%" PRIu64,
                  result->usage.wall_ms, result->usage.queue_ms, result->usage.cpu_ms,
                  result->usage.peak_memory_kb);
    json_write_text_member(out, "start",
                           result->usage.stood_by   ? "standby"
                           : result->usage.template ? "fork"
                                                    : "exec");
    json_write_text_member(out, "template", result->usage.template);
    json_write_text_member(out, "isolation", result->usage.isolation);
    json_write_text_member(out, "enforcement", result->usage.enforcement);
    buffer_add_text(out, "}}");
}
