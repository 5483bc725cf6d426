/* POST /files: each file goes into the sandbox as it arrives, one after another. */
#include "api/e2b/call.h"
#include "api/e2b/entries.h"
#include "api/e2b/upload_body.h"

#define MAX_FILES 10000

struct upload_call {
    struct e2b_call call;
    struct upload_body body;
    struct buffer attributes;
    struct file_task *task; /* NULL between files, and in a part that is none */
    unsigned file_count;
    enum { AWAITING_BODY, AWAITING_ROOM, AWAITING_FILE, AWAITING_BODYS_END } awaiting;
    struct error failure; /* no reply can be given before the end of the body */
};

static void release(struct e2b_call *call)
{
    struct upload_call *self = (struct upload_call *)call;
    file_task_drop(&self->task);
    upload_body_drop(&self->body);
    buffer_drop(&self->attributes);
}

static const struct e2b_service service = {sizeof(struct upload_call), release, NULL};

static void advance(struct upload_call *self);

static void on_entry(void *context, const struct file_entry *entry)
{
    struct box_call *call = context;
    size_t size_before = call->unsent.size;
    json_write_separator(&call->unsent);
    buffer_add_text(&call->unsent, "{\"type\":\"file\"");
    e2b_write_file_members(&call->unsent, entry);
    buffer_add_text(&call->unsent, "}");
    http_charge(call->request, call->unsent.size - size_before);
}

static void on_drained(void *context)
{
    struct upload_call *self = context;
    if (self->awaiting != AWAITING_ROOM)
        return;
    self->awaiting = AWAITING_BODY;
    advance(self);
}

static void on_ended(void *context, const struct error *failure)
{
    struct upload_call *self = context;
    if (failure)
        self->failure = *failure;
    file_task_drop(&self->task);
    self->awaiting = AWAITING_BODY;
    advance(self);
}

static int begin_file(struct upload_call *self, struct error *err)
{
    struct box *box = self->call.base.visit.box;
    struct span path = http_query(self->call.base.request, "path");
    const struct multipart *form = &self->body.form;
    if (self->body.is_form && !span_is(span_of(form->name), "file"))
        return 0;
    /* A signature is for its path, so that overrules the form. */
    if (self->file_count++ >= (path.size > 0 ? 1 : MAX_FILES))
        return error_set(err, EINVAL, "send one file with ?path=, or up to %d without", MAX_FILES);
    path = path.size > 0 ? path : span_of(form->filename);
    if (path.size == 0)
        return error_set(err, EINVAL, "path: is missing; add ?path=, or give each part a filename");
    if (!box)
        return error_set(err, ESHUTDOWN, E2B_ENDED);
    AUTO(buffer_drop) struct buffer storage = {0};
    struct file_request request = {.operation = FILE_WRITE,
                                   .path = e2b_call_path(&self->call, path, &storage),
                                   .user = self->call.user,
                                   .attributes = buffer_span(&self->attributes)};
    struct file_events events = {
        .entry = on_entry, .drained = on_drained, .ended = on_ended, .context = self};
    return file_task_start(box_service(box), &request, events, &self->task, err);
}

/* Returns whether there may be more to take. */
static bool take_piece(struct upload_call *self)
{
    struct span data;
    int piece = upload_body_next(&self->body, &data, &self->failure);
    if (piece == MULTIPART_PART)
        return begin_file(self, &self->failure) == 0;
    if (piece == MULTIPART_DATA && self->task && !file_task_write(self->task, data))
        self->awaiting = AWAITING_ROOM;
    if (piece == MULTIPART_PART_END && self->task) {
        file_task_finish(self->task);
        self->awaiting = AWAITING_FILE;
    }
    if (piece == MULTIPART_END && self->file_count == 0)
        (void)error_set(&self->failure, EINVAL, "the form has no part named \"file\"");
    if (piece == MULTIPART_END)
        self->awaiting = AWAITING_BODYS_END;
    return piece == MULTIPART_DATA || piece == MULTIPART_PART_END;
}

static void advance(struct upload_call *self)
{
    struct http_request *request = self->call.base.request;
    while (!self->failure.code && self->awaiting == AWAITING_BODY && take_piece(self))
        continue;
    if (self->failure.code) {
        file_task_drop(&self->task);
        self->awaiting = AWAITING_BODYS_END;
    }
    if (self->awaiting == AWAITING_ROOM || self->awaiting == AWAITING_FILE)
        http_pause_body(request);
    else if (!self->body.has_ended)
        http_resume_body(request);
    else if (self->failure.code)
        e2b_call_fail(&self->call, &self->failure);
    else
        e2b_call_reply(&self->call, span_of("]"));
}

static void on_bytes(void *context, struct span bytes)
{
    struct upload_call *self = context;
    if (self->awaiting == AWAITING_BODYS_END)
        return;
    upload_body_feed(&self->body, bytes);
    advance(self);
}

static int upload(void *context, UNUSED struct fields *message, struct error *err)
{
    struct upload_call *self = context;
    struct http_request *request = self->call.base.request;
    AUTO(buffer_drop) struct buffer metadata = {0};
    if (upload_body_open(&self->body, http_header(request, "Content-Type"),
                         http_header(request, "Content-Encoding"), err) < 0)
        return error_result(err);
    http_headers_under(request, "X-Metadata-", &metadata);
    for (struct span rest = buffer_span(&metadata), pair; span_split(&rest, '\0', &pair);)
        buffer_printf(&self->attributes, E2B_ATTRIBUTE_PREFIX "%s%c", pair.data, 0);
    buffer_add_text(&self->call.base.unsent, "[");
    http_stream_body(request, on_bytes);
    return 0;
}

static void begin_upload(struct api *api, struct http_request *request)
{
    e2b_serve_early(api, request, &service, E2B_FILES, upload);
}

static void end_upload(UNUSED struct api *api, struct http_request *request)
{
    struct upload_call *self = http_context(request);
    upload_body_end(&self->body);
    advance(self);
}

const struct route e2b_upload_routes[] = {
    {.method = "POST",
     .path = "/files",
     .access = ACCESS_OWN_CHECK,
     .admit = e2b_admit_files,
     .open_body = begin_upload,
     .handle = end_upload,
     .refuse = e2b_refuse},
    {0},
};
