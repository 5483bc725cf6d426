/* envd's file system service, but for watches; and GET /files. */
#include "api/e2b/call.h"
#include "api/e2b/entries.h"

#define BYTES_TYPE "application/octet-stream"

struct file_call {
    struct e2b_call call;
    struct file_task *task;
    enum file_operation operation;
    bool has_entries;
};

static void release(struct e2b_call *call)
{
    file_task_drop(&((struct file_call *)call)->task);
}

static void hold(struct e2b_call *call, bool held)
{
    file_task_hold(((struct file_call *)call)->task, held);
}

static const struct e2b_service service = {sizeof(struct file_call), release, hold};

/* A small answer waits for the end, so that a failure can still have its status. */
static void send_if_large(struct box_call *call, const char *content_type)
{
    if (call->streaming || call->unsent.size >= BOX_CALL_BACKLOG / 2)
        box_call_send(call, content_type);
}

static void on_entry(void *context, const struct file_entry *entry)
{
    struct file_call *self = context;
    if (self->operation == FILE_READ || self->operation == FILE_REMOVE)
        return;
    buffer_add_text(&self->call.base.unsent, self->has_entries ? "," : "");
    self->has_entries = true;
    e2b_write_entry(&self->call.base.unsent, entry);
    send_if_large(&self->call.base, "application/json");
}

static void on_data(void *context, struct span bytes)
{
    struct box_call *call = context;
    buffer_add_span(&call->unsent, bytes);
    send_if_large(call, BYTES_TYPE);
}

static void on_ended(void *context, const struct error *failure)
{
    struct file_call *self = context;
    struct error err = failure ? *failure : (struct error){0};
    if (self->operation == FILE_STAT && err.code == ENOTDIR)
        err.code = ENOENT;
    if (failure && !(self->operation == FILE_REMOVE && err.code == ENOENT))
        e2b_call_fail(&self->call, &err);
    else if (self->operation == FILE_READ)
        box_call_finish(&self->call.base, BYTES_TYPE);
    else
        e2b_call_reply(&self->call, span_of(self->operation == FILE_LIST ? "]}" : "}"));
}

/* `opening` is how the reply begins. */
static int begin(struct file_call *self, struct file_request request, const char *opening,
                 struct error *err)
{
    AUTO(buffer_drop) struct buffer path = {0};
    AUTO(buffer_drop) struct buffer destination = {0};
    struct file_events events = {
        .entry = on_entry, .data = on_data, .ended = on_ended, .context = self};
    request.path = e2b_call_path(&self->call, request.path, &path);
    request.destination = e2b_call_path(&self->call, request.destination, &destination);
    request.user = self->call.user;
    self->operation = request.operation;
    buffer_add_text(&self->call.base.unsent, opening);
    return file_task_start(box_service(self->call.base.visit.box), &request, events, &self->task,
                           err);
}

static int begin_at_path(struct file_call *self, struct fields *message,
                         struct file_request request, const char *opening, struct error *err)
{
    const char *member = request.operation == FILE_MOVE ? "source" : "path";
    bool destroys = request.operation == FILE_MOVE || request.operation == FILE_REMOVE;
    request.path = span_of(fields_string(message, member, OPTIONAL));
    /* Otherwise it would stand for the home folder. */
    if (destroys && request.path.size == 0)
        fields_reject(message, member, "is missing");
    return e2b_fields_check(message, err) < 0 ? error_result(err)
                                              : begin(self, request, opening, err);
}

static int describe(void *self, struct fields *message, struct error *err)
{
    return begin_at_path(self, message, (struct file_request){.operation = FILE_STAT},
                         "{\"entry\":", err);
}

static int make_folder(void *self, struct fields *message, struct error *err)
{
    return begin_at_path(self, message, (struct file_request){.operation = FILE_MAKE_FOLDER},
                         "{\"entry\":", err);
}

static int move(void *self, struct fields *message, struct error *err)
{
    struct file_request request = {.operation = FILE_MOVE,
                                   .destination =
                                       span_of(fields_string(message, "destination", REQUIRED))};
    return begin_at_path(self, message, request, "{\"entry\":", err);
}

static int list(void *self, struct fields *message, struct error *err)
{
    unsigned depth = (unsigned)fields_number(message, "depth", 0, UINT32_MAX, 0) ?: 1;
    struct file_request request = {.operation = FILE_LIST,
                                   .depth = depth < FILE_MAX_DEPTH ? depth : FILE_MAX_DEPTH};
    return begin_at_path(self, message, request, "{\"entries\":[", err);
}

static int erase(void *self, struct fields *message, struct error *err)
{
    struct file_request request = {.operation = FILE_REMOVE, .recursive = true};
    return begin_at_path(self, message, request, "{", err);
}

static int download(void *context, UNUSED struct fields *message, struct error *err)
{
    struct file_call *self = context;
    struct http_request *request = self->call.base.request;
    /* A signed URL shares its origin with the API, so no browser may take the file for a page. */
    http_add_header(request, "Content-Disposition", "attachment");
    return begin(self,
                 (struct file_request){.operation = FILE_READ, .path = http_query(request, "path")},
                 "", err);
}

E2B_HANDLER(post_stat, service, E2B_UNARY, describe)
E2B_HANDLER(post_make_dir, service, E2B_UNARY, make_folder)
E2B_HANDLER(post_move, service, E2B_UNARY, move)
E2B_HANDLER(post_list_dir, service, E2B_UNARY, list)
E2B_HANDLER(post_remove, service, E2B_UNARY, erase)
E2B_HANDLER(get_file, service, E2B_FILES, download)

const struct route e2b_filesystem_routes[] = {
    E2B_RPC_ROUTE("/filesystem.Filesystem/Stat", .handle = post_stat),
    E2B_RPC_ROUTE("/filesystem.Filesystem/MakeDir", .handle = post_make_dir),
    E2B_RPC_ROUTE("/filesystem.Filesystem/Move", .handle = post_move),
    E2B_RPC_ROUTE("/filesystem.Filesystem/ListDir", .handle = post_list_dir),
    E2B_RPC_ROUTE("/filesystem.Filesystem/Remove", .handle = post_remove),
    {.method = "GET",
     .path = "/files",
     .access = ACCESS_OWN_CHECK,
     .admit = e2b_admit_files,
     .handle = get_file,
     .refuse = e2b_refuse},
    {0},
};
