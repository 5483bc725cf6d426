#include "engine/transcript.h"

#include <signal.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/advice.h"
#include "engine/outputs.h"
#include "engine/record.h"
#include "engine/toolchain.h"

#define KILLED (128 + SIGKILL)
#define MAX_ERROR_REPORT MIB

static double limit_of(const struct transcript *transcript, enum limit limit)
{
    return transcript->request->limits.value[limit];
}

static void add_output(struct transcript *transcript, struct buffer *stream, struct span bytes)
{
    size_t room = (size_t)limit_of(transcript, LIMIT_OUTPUT_KB) * KIB - transcript->output_size;
    if (bytes.size > room) {
        bytes.size = room;
        transcript->ending = ENDING_OUTPUT_LIMIT;
    }
    buffer_add_span(stream, bytes);
    transcript->output_size += bytes.size;
}

static void add_skipped(struct run_result *result, struct span path, enum skip_reason reason)
{
    if (result->skipped_count < MAX_SKIPPED_REPORTED)
        APPEND(result->skipped, result->skipped_count) =
            (struct skipped_file){span_copy(path), reason};
}

static bool begin_artifact(struct transcript *transcript, struct span path)
{
    struct run_result *result = &transcript->result;
    if (transcript->artifacts_begun++ >= transcript->request->artifact_rules.max_count ||
        path.size >= GUEST_MAX_PATH)
        return false;
    /* A client may well save the file under this name, and on Windows. */
    AUTO(string_drop) char *name = span_copy(path);
    struct span named = buffer_span(&transcript->request->artifact_paths);
    transcript->discarding_artifact = named.size > 0
                                          ? !span_has_entry(named, name)
                                          : !path_is_plain(path) || span_contains(path, "\\");
    if (transcript->discarding_artifact)
        add_skipped(result, path, SKIP_NAME);
    else
        APPEND(result->artifacts, result->artifact_count) = (struct file){.path = span_copy(path)};
    return true;
}

static bool extend_artifact(struct transcript *transcript, struct span bytes)
{
    const struct artifact_rules *rules = &transcript->request->artifact_rules;
    transcript->artifact_size += bytes.size;
    if (transcript->artifacts_begun == 0 || transcript->artifact_size > rules->max_total_size)
        return false;
    if (transcript->discarding_artifact)
        return true;
    struct buffer *content =
        &transcript->result.artifacts[transcript->result.artifact_count - 1].content;
    buffer_add_span(content, bytes);
    return content->size <= rules->max_file_size;
}

static struct buffer *stream_of(struct run_result *result, enum frame_type type)
{
    if (result->compilation.stage == COMPILATION_BEGUN)
        return type == FRAME_STDOUT ? &result->compilation.out : &result->compilation.err;
    return type == FRAME_STDOUT ? &result->out : &result->err;
}

static bool advance_clock(struct transcript *transcript, struct span payload)
{
    uint64_t ns = 0;
    transcript->has_no_clock |= payload.size == 0;
    if (payload.size != sizeof ns)
        return payload.size == 0;
    memcpy(&ns, payload.data, sizeof ns);
    transcript->clock_ms += (double)ns / 1e6;
    return true;
}

static bool refuse_missing(struct transcript *transcript, struct span program)
{
    if (!transcript->request->toolchain)
        return false;
    run_result_fail(&transcript->result, RUN_ERROR, "cannot_start",
                    "the language %s needs %.*s, which the environment %s lacks; install it there",
                    transcript->request->toolchain->name, SPAN_FORMAT(program),
                    transcript->request->environment ?: DEFAULT_ENVIRONMENT);
    transcript->ending = ENDING_FAILED;
    return true;
}

/* False if the frame breaks the protocol. */
static bool accept_frame(struct transcript *transcript, const struct frame *frame)
{
    struct run_result *result = &transcript->result;
    struct span payload = frame->payload;
    switch (frame->type) {
    case FRAME_STDOUT:
    case FRAME_STDERR:
        add_output(transcript, stream_of(result, frame->type), payload);
        return true;
    case FRAME_COMPILE:
        if (result->compilation.stage != COMPILATION_BEGUN)
            return false;
        result->compilation.stage = COMPILATION_DONE;
        transcript->output_size = 0;
        return true;
    case FRAME_CPU_WAIT:
        return advance_clock(transcript, payload);
    case FRAME_MISSING:
        return refuse_missing(transcript, payload);
    case FRAME_RESULT:
        add_output(transcript, &result->value, payload);
        return true;
    case FRAME_ERROR:
        if (transcript->error_report.size < MAX_ERROR_REPORT)
            buffer_add_span(&transcript->error_report, payload);
        return true;
    case FRAME_ARTIFACT:
        return begin_artifact(transcript, payload);
    case FRAME_ARTIFACT_DATA:
        return extend_artifact(transcript, payload);
    case FRAME_SKIPPED:
        if (payload.size == 0 || payload.size > GUEST_MAX_PATH ||
            (uint8_t)payload.data[0] >= SKIP_REASON_COUNT)
            return false;
        add_skipped(result, span_from(payload, 1), (enum skip_reason)payload.data[0]);
        return true;
    case FRAME_END:
        if (payload.size != sizeof transcript->end)
            return false;
        memcpy(&transcript->end, payload.data, payload.size);
        transcript->ending = ENDING_EXITED;
        return true;
    case FRAME_FAILED:
        run_result_fail(result, RUN_ERROR, "sandbox_lost", "the sandbox failed: %.*s",
                        SPAN_FORMAT(payload));
        transcript->ending = ENDING_FAILED;
        return true;
    default:
        return false;
    }
}

void transcript_add(struct transcript *transcript, const struct frame *frame)
{
    if (!accept_frame(transcript, frame))
        transcript->ending = ENDING_LOST;
}

static void fail_at_limit(struct transcript *transcript, enum run_status status, const char *type,
                          enum limit limit)
{
    run_result_fail(&transcript->result, status, type,
                    "the run reached limits.%s, which is %.10g (%s); use less, or ask for more",
                    limit_rules[limit].name, limit_of(transcript, limit),
                    limit_rules[limit].meaning);
}

static bool read_text(struct span report, const char *name, struct buffer *out)
{
    struct span value = json_get(report, name);
    if (json_type_of(value) != JSON_IS_STRING)
        return false;
    (void)json_read_string(value, out);
    return true;
}

static void explain_exit(struct transcript *transcript, const struct sandbox_usage *usage)
{
    struct run_result *result = &transcript->result;
    struct span report;
    if (!json_check(buffer_span(&transcript->error_report), &report, &(struct json_fault){0}))
        report = span_of("{}");
    struct span cause = json_get(report, "errno");
    result->status = RUN_ERROR;
    buffer_drop(&result->value);
    (void)read_text(report, "traceback", &result->traceback);
    (void)read_text(report, "message", &result->error_message);
    bool has_exception = read_text(report, "type", &result->error_type);

    /* An exception about something else stands, whatever limit was touched on the way to it. */
    struct span message = buffer_span(&result->error_message);
    bool thread_refused = span_contains(message, "start new thread");
    bool about_inotify = span_contains(message, "inotify") || span_contains(message, ", watch ");
    bool file_too_large =
        transcript->on_disk && (json_string_is(cause, "EFBIG") || json_string_is(cause, "EDQUOT") ||
                                result->exit_code == 128 + SIGXFSZ);
    if (file_too_large ||
        (transcript->end.disk_full && (!has_exception || json_string_is(cause, "ENOSPC"))))
        fail_at_limit(transcript, RUN_ERROR, "disk_limit", LIMIT_DISK_MB);
    else if (json_string_is(cause, "EMFILE") && !about_inotify)
        fail_at_limit(transcript, RUN_ERROR, "open_files_limit", LIMIT_OPEN_FILES);
    else if (usage->out_of_processes &&
             (!has_exception || thread_refused || json_string_is(cause, "EAGAIN")))
        fail_at_limit(transcript, RUN_ERROR, "process_limit", LIMIT_PROCESSES);
    else if (result->compilation.stage == COMPILATION_BEGUN)
        run_result_fail(result, RUN_ERROR, "compile_error", "the compiler exited with code %d",
                        result->exit_code);
    else if (!has_exception && result->exit_code > 128 && result->exit_code < 128 + SIGRTMIN)
        run_result_fail(result, RUN_ERROR, "nonzero_exit", "the program ended with code %d (%s)",
                        result->exit_code, strsignal(result->exit_code - 128));
    else if (!has_exception)
        run_result_fail(result, RUN_ERROR, "nonzero_exit", "the program exited with code %d",
                        result->exit_code);
    else if (!span_is(json_get(report, "package_is_present"), "true"))
        advice_add(result, transcript->request->language,
                   transcript->request->environment ?: DEFAULT_ENVIRONMENT);
}

static void accept_value(struct transcript *transcript)
{
    struct run_result *result = &transcript->result;
    AUTO(buffer_drop) struct buffer sent = buffer_take(&result->value);
    struct span declared = buffer_span(&transcript->request->outputs);
    struct span value = span_of("null");
    struct json_fault fault;
    struct error err;
    if (transcript->request->arguments.size == 0 && transcript->request->command.size == 0)
        return;
    if (sent.size > 0 && !json_check(buffer_span(&sent), &value, &fault))
        run_result_fail(result, RUN_ERROR, "invalid_result", "the result is not JSON: %s",
                        fault.reason);
    else if (declared.size > 0 && outputs_pick(declared, value, &result->value, &err) < 0)
        run_result_fail(result, RUN_ERROR, "output_mismatch", "%s", err.text);
    else if (declared.size == 0 && sent.size > 0)
        buffer_add_span(&result->value, value);
}

void transcript_conclude(struct transcript *transcript, const struct sandbox_usage *usage)
{
    struct run_result *result = &transcript->result;
    bool out_of_memory = usage->out_of_memory || transcript->end.out_of_memory;
    enum ending ending = out_of_memory ? ENDING_MEMORY_LIMIT : transcript->ending;
    result->exit_code = ending == ENDING_EXITED ? transcript->end.exit_code & 0xFF : KILLED;
    result->usage.cpu_ms = (double)(usage->cpu_us ?: transcript->end.cpu_us) / 1e3;
    result->usage.peak_memory_kb = usage->peak_memory_kb ?: transcript->end.peak_memory_kb;

    if (ending == ENDING_EXITED && result->exit_code == 0)
        accept_value(transcript);
    else if (ending == ENDING_EXITED)
        explain_exit(transcript, usage);
    else if (ending == ENDING_MEMORY_LIMIT)
        fail_at_limit(transcript, RUN_MEMORY_LIMIT, "memory_limit", LIMIT_MEMORY_MB);
    else if (ending == ENDING_OUTPUT_LIMIT)
        fail_at_limit(transcript, RUN_OUTPUT_LIMIT, "output_limit", LIMIT_OUTPUT_KB);
    else if (ending == ENDING_DISK_LIMIT)
        fail_at_limit(transcript, RUN_ERROR, "disk_limit", LIMIT_DISK_MB);
    else if (ending == ENDING_CPU_LIMIT)
        fail_at_limit(transcript, RUN_TIMEOUT, "cpu_limit", LIMIT_CPU_S);
    else if (ending == ENDING_TIMEOUT && result->compilation.stage == COMPILATION_BEGUN)
        run_result_fail(result, RUN_TIMEOUT, "timeout",
                        "the compiler ran out of time; ask for more with compile_timeout_s");
    else if (ending == ENDING_TIMEOUT)
        fail_at_limit(transcript, RUN_TIMEOUT, "timeout", LIMIT_TIMEOUT_S);
    else if (ending != ENDING_FAILED)
        run_result_fail(result, RUN_ERROR, "sandbox_lost", "the sandbox died before the run ended");

    /* A driver catches whatever the code raises, so this is about its own import. */
    bool lacks_driver = transcript->request->toolchain &&
                        span_is(buffer_span(&result->error_type), "ModuleNotFoundError");
    result->blames_sandbox = ending == ENDING_FAILED || ending == ENDING_LOST || lacks_driver;

    /* A program that keeps retrying a refused fork ends only when its time does. */
    if (ending == ENDING_TIMEOUT && usage->out_of_processes)
        buffer_printf(&result->error_message, ". It also reached limits.processes, which is %.10g",
                      limit_of(transcript, LIMIT_PROCESSES));
}

void transcript_drop(struct transcript *transcript)
{
    run_result_drop(&transcript->result);
    buffer_drop(&transcript->error_report);
}
