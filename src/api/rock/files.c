/* Reading, writing and uploading a file. */
#include <limits.h>
#include <string.h>

#include "api/rock/call.h"
#include "api/rock/text.h"
#include "base/memory.h"
#include "engine/files.h"
#include "net/multipart.h"

struct file_call {
    struct rock_call call;
    struct file_task *task;

    struct buffer content; /* of a file that is read */
    struct codec codec;

    struct multipart form;
    struct buffer id;
    struct buffer path;
    struct buffer *field; /* that the current part fills; NULL for none */
    bool is_in_file;
    char *file_name;
    bool form_ended;
    /* No reply can be given in the middle of a body, so an upload's failure waits for its end. */
    bool receiving;
    struct error failure;
};

static void release(struct rock_call *call)
{
    struct file_call *self = (struct file_call *)call;
    file_task_drop(&self->task);
    buffer_drop(&self->content);
    multipart_drop(&self->form);
    buffer_drop(&self->id);
    buffer_drop(&self->path);
    string_drop(&self->file_name);
}

static int start_task(struct file_call *self, enum file_operation operation, const char *path,
                      struct file_events events, struct error *err)
{
    /* ROCK does not expand a tilde. */
    AUTO(string_drop) char *literal = string_format("%s%s", path[0] == '~' ? "./" : "", path);
    events.context = self;
    return file_task_start(box_service(self->call.visit.box),
                           &(struct file_request){.operation = operation, .path = span_of(literal)},
                           events, &self->task, err);
}

static void on_data(void *context, struct span bytes)
{
    struct file_call *self = context;
    size_t most = self->call.api->config.max_body;
    if (self->content.size + bytes.size <= most) {
        http_charge(self->call.request, bytes.size);
        buffer_add_span(&self->content, bytes);
        return;
    }
    file_task_drop(&self->task);
    rock_fail(&self->call, ROCK_NO_CODE,
              "the file is larger than %zu MiB; read a part, or raise the setting max_request_mb",
              most / MIB);
}

static void on_read(void *context, const struct error *failure)
{
    struct file_call *self = context;
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer result = {0};
    struct error err;
    /* The SDK takes the content whatever the status, and ROCK gives it "" for a missing file. */
    if (failure && failure->code == ENOENT) {
        rock_fail_with_result(&self->call, failure->text, span_of("{\"content\":\"\"}"));
    } else if (failure ||
               rock_decode_file(&text, buffer_span(&self->content), self->codec, &err) < 0) {
        rock_fail(&self->call, ROCK_NO_CODE, "%s", (failure ?: &err)->text);
    } else {
        buffer_add_text(&result, "{\"content\":");
        json_write_string(&result, buffer_span(&text));
        buffer_add_text(&result, "}");
        rock_succeed(&self->call, buffer_span(&result));
    }
}

static void read_file(struct api *api, struct http_request *request)
{
    struct file_call *self = rock_call_open(api, request, sizeof *self, release);
    struct fields *fields = &self->call.fields;
    const char *path = fields_string(fields, "path", REQUIRED);
    self->codec = (struct codec){encoding_named(fields_string(fields, "encoding", OPTIONAL)),
                                 bad_bytes_named(fields_string(fields, "errors", OPTIONAL))};
    if (self->codec.encoding == ENCODING_COUNT)
        fields_reject(fields, "encoding", "must be utf-8, utf-8-sig, ascii or latin-1");
    if (self->codec.bad_bytes == BAD_BYTES_COUNT)
        fields_reject(fields, "errors", "must be strict, ignore, replace or backslashreplace");
    struct error err;
    if (rock_enter(&self->call) &&
        start_task(self, FILE_READ, path, (struct file_events){.data = on_data, .ended = on_read},
                   &err) < 0)
        rock_fail_for(&self->call, &err);
}

static void on_written(void *context, const struct error *failure)
{
    struct file_call *self = context;
    if (failure && self->receiving) {
        self->failure = *failure;
        http_resume_body(self->call.request);
    } else if (failure) {
        rock_fail_for(&self->call, failure);
    } else {
        AUTO(buffer_drop) struct buffer result = {0};
        buffer_add_text(&result, "{\"success\":true,\"message\":\"\"");
        if (self->file_name)
            json_write_text_member(&result, "file_name", self->file_name);
        buffer_add_text(&result, "}");
        rock_succeed(&self->call, buffer_span(&result));
    }
}

static void write_file(struct api *api, struct http_request *request)
{
    struct file_call *self = rock_call_open(api, request, sizeof *self, release);
    const char *path = fields_string(&self->call.fields, "path", REQUIRED);
    AUTO(buffer_drop) struct buffer content = {0};
    fields_read_text(&self->call.fields, "content", REQUIRED, &content);
    struct error err;
    if (!rock_enter(&self->call))
        return;
    if (start_task(self, FILE_WRITE, path, (struct file_events){.ended = on_written}, &err) < 0) {
        rock_fail_for(&self->call, &err);
        return;
    }
    (void)file_task_write(self->task, buffer_span(&content));
    file_task_finish(self->task);
}

static void on_drained(void *context)
{
    http_resume_body(((struct file_call *)context)->call.request);
}

static int begin_part(struct file_call *self, struct error *err)
{
    struct span name = span_of(self->form.name);
    struct box *box = NULL;
    self->field = span_is(name, "sandbox_id")    ? &self->id
                  : span_is(name, "target_path") ? &self->path
                                                 : NULL;
    self->is_in_file = span_is(name, "file");
    if (!self->is_in_file)
        return 0;
    if (self->task || self->id.size == 0 || self->path.size == 0)
        return error_set(err, EINVAL, "send sandbox_id and target_path, and then one file");
    self->file_name = span_copy(span_of(self->form.filename));
    if (rock_find(&self->call, self->id.data, &box, err) < 0 ||
        box_enter(box, &self->call.visit, err) < 0)
        return error_result(err);
    return start_task(self, FILE_WRITE, self->path.data,
                      (struct file_events){.drained = on_drained, .ended = on_written}, err);
}

static int take_data(struct file_call *self, struct span data, struct error *err)
{
    if (self->is_in_file && !file_task_write(self->task, data))
        http_pause_body(self->call.request);
    if (!self->field)
        return 0;
    if (self->field->size + data.size >= PATH_MAX || span_has_nul(data))
        return error_set(err, EINVAL, "%s must be under %d bytes, without NUL", self->form.name,
                         PATH_MAX);
    buffer_add_span(self->field, data);
    return 0;
}

static void on_body_bytes(void *context, struct span bytes)
{
    struct file_call *self = context;
    if (self->failure.code)
        return;
    multipart_feed(&self->form, bytes);
    struct span data;
    struct error err;
    int piece = 0;
    do {
        piece = multipart_next(&self->form, &data, &err);
        if (piece < 0 || (piece == MULTIPART_PART && begin_part(self, &err) < 0) ||
            (piece == MULTIPART_DATA && take_data(self, data, &err) < 0))
            self->failure = err;
    } while (!self->failure.code && piece != MULTIPART_MORE && piece != MULTIPART_END);
    self->form_ended = piece == MULTIPART_END;
}

static void begin_upload(struct api *api, struct http_request *request)
{
    struct file_call *self = rock_call_hold(api, request, sizeof *self, release);
    self->receiving = true;
    (void)multipart_open(&self->form, http_header(request, "Content-Type"), &self->failure);
    http_stream_body(request, on_body_bytes);
}

static void end_upload(UNUSED struct api *api, struct http_request *request)
{
    struct file_call *self = http_context(request);
    self->receiving = false;
    if (!self->failure.code && !(self->form_ended && self->task))
        (void)error_set(&self->failure, EINVAL, "the form is cut short, or has no part named file");
    if (!self->failure.code) {
        file_task_finish(self->task);
        return;
    }
    file_task_drop(&self->task);
    rock_fail_for(&self->call, &self->failure);
}

const struct route rock_file_routes[] = {
    ROCK_ROUTE("POST", "/read_file", .takes_body = true, .handle = read_file),
    ROCK_ROUTE("POST", "/write_file", .takes_body = true, .handle = write_file),
    ROCK_ROUTE("POST", "/upload", .open_body = begin_upload, .handle = end_upload),
    {0},
};
