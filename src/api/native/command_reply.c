#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "api/native/command_json.h"
#include "base/json.h"

static const char *truth(bool value)
{
    return value ? "true" : "false";
}

bool command_result_is_refusal(const struct command_result *result)
{
    return result->failure.code == EINVAL || result->failure.code == EBUSY;
}

/* Returns the error's type. */
static const char *explain(const struct command_result *result, struct buffer *message)
{
    int cause = result->failure.code;
    if (cause) {
        buffer_add_text(message, result->failure.text);
        return cause == ENOEXEC     ? "cannot_start"
               : cause == EAGAIN    ? "process_limit"
               : cause == ECANCELED ? "session_deleted"
               : cause == ETIMEDOUT ? "no_answer"
                                    : "sandbox_lost";
    }
    if (result->status == RUN_TIMEOUT)
        buffer_add_text(message, "the command reached timeout_s, and was stopped; ask for more, or "
                                 "run it in the background");
    else if (result->status == RUN_OUTPUT_LIMIT)
        buffer_add_text(message, "the command reached output_kb, and was stopped; ask for more, "
                                 "stream its output, or send that to a file");
    else if (result->status == RUN_MEMORY_LIMIT)
        buffer_add_text(message, "the sandbox reached limits.memory_mb, and the command was "
                                 "killed; use less, or make a sandbox with more");
    else if (result->exit.signal)
        buffer_printf(message, "the command ended with code %d (%s)", result->exit.code,
                      strsignal(result->exit.signal));
    else
        buffer_printf(message, "the command exited with code %d", result->exit.code);
    return result->status == RUN_ERROR ? "nonzero_exit" : run_status_name(result->status);
}

void command_result_write(struct buffer *out, const struct command_result *result)
{
    json_write_text_member(out, "status", run_status_name(result->status));
    buffer_printf(out, ",\"exit_code\":%d,\"signal\":", result->exit.code);
    if (result->exit.signal)
        buffer_printf(out, "%d", result->exit.signal);
    else
        buffer_add_text(out, "null");
    json_write_key(out, "error");
    if (result->status == RUN_OK) {
        buffer_add_text(out, "null");
    } else {
        AUTO(buffer_drop) struct buffer message = {0};
        buffer_add_text(out, "{");
        json_write_text_member(out, "type", explain(result, &message));
        json_write_text_member(out, "message", message.data);
        buffer_add_text(out, ",\"traceback\":null}");
    }
    buffer_printf(out, ",\"usage\":{\"wall_ms\":%.3f", result->wall_ms);
    if (result->exit.peak_memory_kb > 0)
        buffer_printf(out, ",\"cpu_ms\":%.3f,\"peak_memory_kb\":%" PRIu64,
                      (double)result->exit.cpu_us / 1e3, result->exit.peak_memory_kb);
    buffer_add_text(out, "}");
}

void refused_hosts_member_write(struct buffer *out, struct box *box)
{
    AUTO(refused_hosts_drop) struct refused_hosts refused = box_take_refused(box);
    json_write_key(out, "refused_hosts");
    refused_hosts_write_json(out, &refused);
}

void command_info_write(struct buffer *out, const struct command_info *info)
{
    buffer_printf(out, "{\"pid\":%d", info->pid);
    json_write_entries_member(out, "command", buffer_span(&info->arguments));
    json_write_text_member(out, "cwd", info->folder);
    json_write_text_member(out, "user", info->user);
    json_write_text_member(out, "tag", info->tag);
    buffer_printf(out, ",\"background\":%s,\"terminal\":%s,\"truncated\":%s,\"running\":%s",
                  truth(info->background), truth(info->options.terminal.rows > 0),
                  truth(info->truncated), truth(!info->ended));
    json_write_key(out, "result");
    buffer_add_text(out, info->ended ? "{" : "null");
    if (info->ended) {
        command_result_write(out, &info->result);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, "}");
}
