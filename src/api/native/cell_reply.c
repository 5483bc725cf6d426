#include "api/native/cell_json.h"
#include "api/native/run_json.h"
#include "base/json.h"

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

void context_to_json(struct buffer *out, const struct context *context)
{
    struct context_status status = context_status_of(context);
    buffer_add_text(out, "{");
    json_write_text_member(out, "name", status.name);
    json_write_text_member(out, "language", languages[status.language].name);
    json_write_text_member(out, "cwd", status.folder);
    json_write_text_member(out, "state", context_state_name(status.state));
    json_write_text_member(out, "branched_from", status.branched_from);
    buffer_printf(out, ",\"execution_count\":%u,\"waiting_cells\":%u}", status.execution_count,
                  status.waiting_cells);
}

static void write_number_or_null(struct buffer *out, const char *name, bool is_known, size_t number)
{
    json_write_key(out, name);
    if (is_known)
        buffer_printf(out, "%zu", number);
    else
        buffer_add_text(out, "null");
}

void cell_result_to_json(struct buffer *out, const struct cell_result *result,
                         const struct refused_hosts *refused, const struct offer *isolation)
{
    struct run_result run = result->run;
    run.refused_hosts = *refused;
    run.usage.isolation = isolation->class->name;
    run.usage.enforcement = isolation->traits.enforcement;
    run_result_to_json(out, &run);
    buffer_truncate(out, out->size - 1); /* reopens the object */

    size_t shown_result = result->display_count;
    buffer_add_text(out, ",\"displays\":[");
    for (size_t i = 0; i < result->display_count; i++) {
        json_write_separator(out);
        buffer_add_span(out, buffer_span(&result->displays[i].bundle));
        shown_result = result->displays[i].is_result ? i : shown_result;
    }
    buffer_add_text(out, "]");
    write_number_or_null(out, "result_display", shown_result < result->display_count, shown_result);
    write_number_or_null(out, "execution_count", result->execution_count > 0,
                         result->execution_count);
    const char *format = result->value_is_text ? "text" : "json";
    json_write_text_member(out, "result_format", run.value.size > 0 ? format : NULL);
    buffer_printf(out, ",\"restarted\":%s,\"state_lost\":%s}", truth(result->restarted),
                  truth(result->state_lost));
}

void cell_write_events(struct buffer *out, const struct cell_result *result,
                       struct cell_cursor *cursor, bool is_done)
{
    size_t size_before = out->size;
    if (!cursor->has_begun && result->execution_count > 0)
        buffer_printf(out, "event: begun\ndata: {\"execution_count\":%u}\n\n",
                      result->execution_count);
    cursor->has_begun = result->execution_count > 0;

    const struct display *next =
        cursor->displays < result->display_count ? &result->displays[cursor->displays] : NULL;
    struct span printed = buffer_span(&result->run.out);
    struct span complained = buffer_span(&result->run.err);
    if (next) {
        printed.size = next->out_before;
        complained.size = next->err_before;
    }
    write_output_event(out, "stdout", printed, &cursor->out, is_done || next);
    write_output_event(out, "stderr", complained, &cursor->err, is_done || next);
    if (!next || out->size > size_before)
        return;
    buffer_printf(out,
                  "event: display\ndata: {\"is_result\":%s,\"bundle\":", truth(next->is_result));
    buffer_add_span(out, buffer_span(&next->bundle));
    buffer_add_text(out, "}\n\n");
    cursor->displays++;
}
