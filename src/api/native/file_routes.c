/* /v1/sandboxes/{id}/files. Every route takes its arguments in the query. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "api/native/box_call.h"
#include "api/native/run_json.h"
#include "base/json.h"
#include "engine/files.h"

#define JSON "application/json"

struct file_call {
    struct box_call call;
    struct file_task *task;
    enum file_operation operation;
    bool has_entries;
    /* No reply can be given in the middle of a body, so an upload's failure waits for its end. */
    bool receiving;
    struct error failure;
};

static const struct {
    const char *arguments;
    const char *content_type;
} operations[FILE_OPERATION_COUNT] = {
    [FILE_READ] = {"path user", "application/octet-stream"},
    [FILE_WRITE] = {"path user mode attribute", JSON},
    [FILE_STAT] = {"path user follow", JSON},
    [FILE_MAKE_FOLDER] = {"path user mode", JSON},
    [FILE_MOVE] = {"path to user", JSON},
    [FILE_LIST] = {"path user depth", JSON},
    [FILE_REMOVE] = {"path user recursive", JSON},
    [FILE_WATCH] = {"path user recursive entries", NULL},
    [FILE_PACK] = {"path user", "application/x-tar"},
    [FILE_UNPACK] = {"path user", JSON},
};

static struct refusal refusal_for(const struct error *failure)
{
    static const struct refusal_rule refusals[] = {
        {EISDIR, 400, "not_a_file"},
        {ENODEV, 400, "not_a_file"},
        {ENOTDIR, 400, "not_a_folder"},
        {ELOOP, 400, "invalid_request"},
        {EBADMSG, 400, "invalid_archive"},
        {ENAMETOOLONG, 400, "invalid_request"},
        {EACCES, 403, "forbidden"},
        {EPERM, 403, "forbidden"},
        {EROFS, 403, "forbidden"},
        {ENOENT, 404, "file_not_found"},
        {ENOTEMPTY, 409, "not_empty"},
        {EBUSY, 409, "failed"},
        {EPIPE, 409, "failed"},
        {ECANCELED, 409, "failed"},
        {ENOSPC, 507, "disk_full"},
        {EDQUOT, 507, "disk_full"},
        {EFBIG, 507, "disk_full"},
        {EIO, 409, "failed"},
    };
    return refusal_by_rules(refusals, COUNT(refusals), failure, box_refusal(failure));
}

static const char *type_name(uint32_t mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "symlink" : "other";
}

static void write_entry(struct buffer *out, const struct file_entry *entry)
{
    const struct file_status *status = &entry->status;
    const char *slash = strrchr(entry->path, '/');
    buffer_add_text(out, "{");
    write_bytes_member(out, "path", "path_base64", span_of(entry->path));
    json_write_text_member(out, "name", slash ? slash + 1 : entry->path);
    json_write_text_member(out, "type", type_name(status->mode));
    buffer_printf(out, ",\"size\":%" PRIu64 ",\"mode\":\"%04o\",\"uid\":%u,\"gid\":%u",
                  status->size, status->mode & 07777, status->uid, status->gid);
    json_write_text_member(out, "owner", *entry->owner ? entry->owner : NULL);
    json_write_text_member(out, "group", *entry->group ? entry->group : NULL);
    json_write_time_member(out, "modified_at",
                           (struct timespec){status->modified_s, status->modified_ns}, 6);
    json_write_text_member(out, "target", *entry->target ? entry->target : NULL);
    json_write_text_member(out, "target_type",
                           status->target_mode ? type_name(status->target_mode) : NULL);
    json_write_pairs_member(out, "attributes", entry->attributes, "");
    buffer_add_text(out, "}");
}

/* A small answer waits for the end, so that a failure can still have its status. */
static void send_if_large(struct file_call *self)
{
    if (self->call.streaming || self->call.unsent.size >= BOX_CALL_BACKLOG / 2)
        box_call_send(&self->call, operations[self->operation].content_type);
}

static void on_entry(void *context, const struct file_entry *entry)
{
    struct file_call *self = context;
    struct buffer *out = &self->call.unsent;
    if (self->operation == FILE_WATCH) {
        write_entry(box_call_begin_event(&self->call, self->has_entries ? "entry" : "started"),
                    entry);
        self->has_entries = true;
        box_call_end_event(&self->call);
        return;
    }
    if (self->operation == FILE_LIST)
        buffer_add_text(out, self->has_entries ? "," : "{\"entries\":[");
    self->has_entries = true;
    write_entry(out, entry);
    if (self->operation == FILE_LIST)
        send_if_large(self);
}

static void on_change(void *context, enum file_change change, struct span path)
{
    static const char *const names[FILE_CHANGE_COUNT] = {"create", "write", "remove",
                                                         "rename", "chmod", "overflow"};
    struct file_call *self = context;
    struct buffer *out = box_call_begin_event(&self->call, "change");
    buffer_printf(out, "{\"type\":\"%s\"", names[change]);
    write_bytes_member(out, "path", "path_base64", path);
    buffer_add_text(out, "}");
    box_call_end_event(&self->call);
}

static void on_data(void *context, struct span bytes)
{
    struct file_call *self = context;
    buffer_add_span(&self->call.unsent, bytes);
    send_if_large(self);
}

static void on_drained(void *context)
{
    http_resume_body(((struct file_call *)context)->call.request);
}

static void on_ended(void *context, const struct error *failure)
{
    struct file_call *self = context;
    const char *content_type = operations[self->operation].content_type;
    if (failure && self->receiving) {
        self->failure = *failure;
        http_resume_body(self->call.request);
    } else if (failure) {
        box_call_refuse(&self->call, refusal_for(failure));
    } else {
        if (self->operation == FILE_LIST)
            buffer_add_text(&self->call.unsent, self->has_entries ? "]}" : "{\"entries\":[]}");
        else if (!self->has_entries && strcmp(content_type, JSON) == 0)
            buffer_add_text(&self->call.unsent, "{}");
        box_call_finish(&self->call, content_type);
    }
}

static int read_number(struct span text, int base, unsigned most, unsigned *out)
{
    char *end = NULL;
    unsigned long number = strtoul(text.data, &end, base);
    *out = (unsigned)number;
    return text.size > 0 && end == text.data + text.size && number <= most ? 0 : -1;
}

static int read_query(const struct http_request *request, struct file_request *out,
                      struct error *err)
{
    struct span user = http_query(request, "user");
    struct span depth = http_query(request, "depth");
    struct span mode = http_query(request, "mode");
    out->path = http_query(request, "path");
    out->destination = http_query(request, "to");
    out->user = user.data;
    out->depth = 1;
    out->has_mode = mode.data;
    if (query_check(request, operations[out->operation].arguments, err) < 0 ||
        query_read_flag(request, "follow", &out->follows_link, err) < 0 ||
        query_read_flag(request, "entries", &out->describes, err) < 0 ||
        query_read_flag(request, "recursive", &out->recursive, err) < 0)
        return error_result(err);
    if (out->path.size == 0)
        return error_set(err, EINVAL, "path: is missing; add ?path=, percent-encoded");
    if (out->operation == FILE_MOVE && out->destination.size == 0)
        return error_set(err, EINVAL, "to: is missing; add the new path, percent-encoded");
    if (user.data && (user.size == 0 || span_has_nul(user)))
        return error_set(err, EINVAL, "user: must be a name or a number");
    if (depth.data && (read_number(depth, 10, FILE_MAX_DEPTH, &out->depth) < 0 || out->depth == 0))
        return error_set(err, EINVAL, "depth: must be from 1 to %d", FILE_MAX_DEPTH);
    if (mode.data && read_number(mode, 8, 07777, &out->mode) < 0)
        return error_set(err, EINVAL, "mode: must be octal, such as 644 or 0755");
    return 0;
}

static int read_attributes(const struct http_request *request, struct buffer *list,
                           struct file_request *out, struct error *err)
{
    struct span attribute;
    for (size_t i = 0; (attribute = http_query_at(request, "attribute", i)).data; i++) {
        if (span_has_nul(attribute))
            return error_set(err, EINVAL, "attribute: may not hold NUL");
        buffer_add_entry(list, attribute.data);
    }
    out->attributes = buffer_span(list);
    return 0;
}

static void release(struct box_call *call)
{
    file_task_drop(&((struct file_call *)call)->task);
}

static void hold(struct box_call *call, bool held)
{
    file_task_hold(((struct file_call *)call)->task, held);
}

static void on_body_bytes(void *context, struct span bytes)
{
    struct file_call *self = context;
    if (!file_task_write(self->task, bytes))
        http_pause_body(self->call.request);
}

static void begin_watch(struct file_call *self)
{
    http_set_errand(self->call.request, HTTP_WATCH);
    box_call_open_events(&self->call);
}

static void begin(struct api *api, struct http_request *request, enum file_operation operation)
{
    struct file_call *self = box_call_open(api, request, sizeof *self, release);
    if (!self)
        return;
    self->call.hold = hold;
    self->operation = operation;
    self->receiving = operation == FILE_WRITE || operation == FILE_UNPACK;
    struct file_request wanted = {.operation = operation};
    struct file_events events = {.entry = on_entry,
                                 .change = on_change,
                                 .data = on_data,
                                 .drained = on_drained,
                                 .ended = on_ended,
                                 .context = self};
    struct error err;
    AUTO(buffer_drop) struct buffer attributes = {0};
    if (read_query(request, &wanted, &err) < 0 ||
        read_attributes(request, &attributes, &wanted, &err) < 0 ||
        file_task_start(box_service(self->call.visit.box), &wanted, events, &self->task, &err) < 0)
        box_call_refuse(&self->call, err.code == EBUSY ? box_refusal(&err) : refusal_for(&err));
    else if (self->receiving)
        http_stream_body(request, on_body_bytes);
    else if (operation == FILE_WATCH)
        begin_watch(self);
}

static void end_upload(UNUSED struct api *api, struct http_request *request)
{
    struct file_call *self = http_context(request);
    self->receiving = false;
    if (self->failure.code)
        box_call_refuse(&self->call, refusal_for(&self->failure));
    else
        file_task_finish(self->task);
}

#define HANDLER(name, operation)                                                                   \
    static void name(struct api *api, struct http_request *request)                                \
    {                                                                                              \
        begin(api, request, operation);                                                            \
    }

HANDLER(get_file, FILE_READ)
HANDLER(put_file, FILE_WRITE)
HANDLER(delete_file, FILE_REMOVE)
HANDLER(get_stat, FILE_STAT)
HANDLER(get_list, FILE_LIST)
HANDLER(post_mkdir, FILE_MAKE_FOLDER)
HANDLER(post_move, FILE_MOVE)
HANDLER(get_watch, FILE_WATCH)
HANDLER(get_tar, FILE_PACK)
HANDLER(put_tar, FILE_UNPACK)

const struct route file_routes[] = {
    BOX_ROUTE("GET", "/files", .handle = get_file),
    BOX_ROUTE("PUT", "/files", .open_body = put_file, .handle = end_upload),
    BOX_ROUTE("DELETE", "/files", .handle = delete_file),
    BOX_ROUTE("GET", "/files/stat", .handle = get_stat),
    BOX_ROUTE("GET", "/files/list", .handle = get_list),
    BOX_ROUTE("POST", "/files/mkdir", .handle = post_mkdir),
    BOX_ROUTE("POST", "/files/move", .handle = post_move),
    BOX_ROUTE("GET", "/files/watch", .handle = get_watch),
    BOX_ROUTE("GET", "/files/tar", .handle = get_tar),
    BOX_ROUTE("PUT", "/files/tar", .open_body = put_tar, .handle = end_upload),
    {0},
};
