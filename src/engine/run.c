#include "engine/run.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/utf8.h"

bool path_is_plain(struct span path)
{
    if (path.size == 0 || path.size >= GUEST_MAX_PATH || path.data[path.size - 1] == '/' ||
        !utf8_is_valid(path))
        return false;
    for (size_t i = 0; i < path.size; i++)
        if (iscntrl((unsigned char)path.data[i]))
            return false;
    for (struct span part; span_split(&path, '/', &part);)
        if (part.size == 0 || part.size > NAME_MAX || span_is(part, ".") || span_is(part, ".."))
            return false;
    return true;
}

int run_request_add_file(struct run_request *request, struct span path, struct buffer *content,
                         struct error *err)
{
    if (span_starts_with(path, GUEST_WORKSPACE "/"))
        path = span_from(path, strlen(GUEST_WORKSPACE "/"));
    else if (span_starts_with(path, "./"))
        path = span_from(path, 2);
    if (!path_is_plain(path))
        return error_set(
            err, EINVAL,
            "\"%.*s\" is not a file in the workspace; give a relative path such as data/a.csv, "
            "without \"..\" or control characters, of under %d bytes",
            SPAN_FORMAT(path), GUEST_MAX_PATH);
    if (request->file_count == MAX_INPUT_FILES)
        return error_set(err, E2BIG, "a run takes at most %d files; send an archive instead",
                         MAX_INPUT_FILES);
    AUTO(string_drop) char *name = span_copy(path);
    for (size_t i = 0; i < request->file_count; i++)
        if (path_is_within(name, request->files[i].path) ||
            path_is_within(request->files[i].path, name))
            return error_set(err, EEXIST,
                             "\"%.100s\" collides with \"%.100s\"; give each file its own path",
                             name, request->files[i].path);
    APPEND(request->files, request->file_count) =
        (struct file){span_copy(path), buffer_take(content)};
    return 0;
}

int run_request_add_variable(struct run_request *request, struct span name, struct span value,
                             struct error *err)
{
    if (name.size == 0 || span_contains(name, "=") || span_has_nul(name) || span_has_nul(value))
        return error_set(
            err, EINVAL,
            "\"%.*s\" cannot be set: a name must not be empty or hold \"=\", and neither "
            "name nor value may hold NUL",
            SPAN_FORMAT(name));
    if (request->variables.size + name.size + value.size + 2 > MAX_VARIABLES_SIZE)
        return error_set(err, E2BIG, "the variables exceed %zu KiB; pass large values as files",
                         MAX_VARIABLES_SIZE / KIB);
    buffer_printf(&request->variables, "%.*s=%.*s%c", (int)name.size, name.data, (int)value.size,
                  value.data, 0);
    return 0;
}

int run_request_name_artifacts(struct run_request *request, struct span paths, struct error *err)
{
    size_t count = 0;
    for (struct span path; span_split(&paths, '\0', &path); count++) {
        if (path.size == 0 || path.size >= GUEST_MAX_PATH || count == MAX_ARTIFACTS)
            return error_set(err, EINVAL, "must be at most %d paths, each of 1 to %d bytes",
                             MAX_ARTIFACTS, GUEST_MAX_PATH - 1);
        if (!span_has_entry(buffer_span(&request->artifact_paths), path.data))
            buffer_add_entry(&request->artifact_paths, path.data);
    }
    request->artifact_rules = (struct artifact_rules){.max_count = (uint32_t)count,
                                                      .max_file_size = MAX_ARTIFACTS_SIZE,
                                                      .max_total_size = MAX_ARTIFACTS_SIZE};
    return 0;
}

static struct buffer copy_bytes(const struct buffer *bytes)
{
    struct buffer copy = {0};
    buffer_add_span(&copy, buffer_span(bytes));
    return copy;
}

struct run_request run_request_copy(const struct run_request *request)
{
    struct run_request copy = *request;
    copy.environment = string_copy(request->environment);
    struct buffer *buffers[] = {&copy.command, &copy.code,      &copy.arguments,     &copy.outputs,
                                &copy.input,   &copy.variables, &copy.artifact_paths};
    for (size_t i = 0; i < COUNT(buffers); i++)
        *buffers[i] = copy_bytes(buffers[i]);
    copy.files = NULL;
    copy.file_count = 0;
    for (size_t i = 0; i < request->file_count; i++)
        APPEND(copy.files, copy.file_count) = (struct file){
            span_copy(span_of(request->files[i].path)), copy_bytes(&request->files[i].content)};
    if (request->narrowed) {
        copy.narrowed = NEW(struct network_policy);
        *copy.narrowed = policy_copy(request->narrowed);
    }
    return copy;
}

static void drop_files(struct file *files, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(files[i].path);
        buffer_drop(&files[i].content);
    }
    free(files);
}

void run_request_drop(struct run_request *request)
{
    free(request->environment);
    buffer_drop(&request->command);
    buffer_drop(&request->code);
    buffer_drop(&request->arguments);
    buffer_drop(&request->outputs);
    buffer_drop(&request->input);
    buffer_drop(&request->variables);
    buffer_drop(&request->artifact_paths);
    drop_files(request->files, request->file_count);
    if (request->narrowed)
        policy_drop(request->narrowed);
    free(request->narrowed);
    *request = (struct run_request){0};
}

void run_result_fail(struct run_result *result, enum run_status status, const char *type,
                     const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    result->status = status;
    buffer_drop(&result->value);
    buffer_truncate(&result->error_type, 0);
    buffer_truncate(&result->error_message, 0);
    buffer_add_text(&result->error_type, type);
    buffer_add_text(&result->error_message, message);
}

void run_result_drop(struct run_result *result)
{
    struct buffer *buffers[] = {&result->out,
                                &result->err,
                                &result->value,
                                &result->error_type,
                                &result->error_message,
                                &result->traceback,
                                &result->compilation.out,
                                &result->compilation.err};
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffer_drop(buffers[i]);
    drop_files(result->artifacts, result->artifact_count);
    for (size_t i = 0; i < result->skipped_count; i++)
        free(result->skipped[i].path);
    free(result->skipped);
    refused_hosts_drop(&result->refused_hosts);
    *result = (struct run_result){0};
}

size_t run_result_size(const struct run_result *result)
{
    size_t size = result->out.size + result->err.size + result->value.size +
                  result->traceback.size + result->compilation.out.size +
                  result->compilation.err.size;
    for (size_t i = 0; i < result->artifact_count; i++)
        size += result->artifacts[i].content.size;
    return size;
}

const char *run_status_name(enum run_status status)
{
    static const char *const names[] = {"ok",           "error", "timeout",    "memory_limit",
                                        "output_limit", "busy",  "unavailable"};
    return names[status];
}

const char *skip_reason_text(enum skip_reason reason)
{
    static const char *const texts[SKIP_REASON_COUNT] = {
        [SKIP_NOT_REGULAR] = "not a regular file",
        [SKIP_UNREADABLE] = "not readable",
        [SKIP_TOO_LARGE] = "too large",
        [SKIP_TOO_MANY] = "too many files",
        [SKIP_EMPTY] = "empty",
        [SKIP_TYPE] = "this file type is not returned",
        [SKIP_LOCATION] = "nested too deeply",
        [SKIP_NAME] = "unsafe name",
    };
    return texts[reason];
}
