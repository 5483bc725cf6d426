#include "engine/files.h"

#include <limits.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/timer.h"

struct file_task {
    struct process *process; /* NULL once it has ended */
    struct file_events events;
    enum file_operation operation;
    bool describes;
    struct event *stall;
    struct buffer reports;
    uint64_t written;
    unsigned long entries;
    bool uploading; /* and not yet finished */
    bool held;
    bool telling;
    bool dropped; /* while telling */
};

/* The clock runs only while it is the sandbox that keeps us waiting. */
static void restart_clock(struct file_task *task)
{
    bool watching = task->operation == FILE_WATCH && task->entries > 0;
    if (!task->process || task->held || watching ||
        (task->uploading && process_backlog(task->process, STREAM_STDIN) == 0))
        (void)evtimer_del(task->stall);
    else
        timer_arm(task->stall, FILE_STALL_S * 1e3);
}

static void end(struct file_task *task, const struct error *failure)
{
    process_drop(&task->process);
    restart_clock(task);
    task->events.ended(task->events.context, failure);
}

static void end_in_nonsense(struct file_task *task)
{
    end(task, &(struct error){EPROTO, "the sandbox's answer makes no sense; restart the sandbox"});
}

static bool take_text(struct span *rest, size_t limit, const char **out)
{
    size_t size = strnlen(rest->data, rest->size);
    if (size == rest->size || size > limit)
        return false;
    *out = rest->data;
    *rest = span_from(*rest, size + 1);
    return true;
}

static void hear_entry(struct file_task *task, struct span payload)
{
    struct file_entry entry;
    struct span rest = span_from(payload, sizeof entry.status);
    bool expected = task->operation == FILE_LIST || task->describes || task->entries == 0;
    if (!expected || !take_text(&rest, 2 * PATH_MAX, &entry.path) ||
        !take_text(&rest, PATH_MAX, &entry.target) || !take_text(&rest, NAME_MAX, &entry.owner) ||
        !take_text(&rest, NAME_MAX, &entry.group) || rest.size > FILE_MAX_ATTRIBUTES_SIZE) {
        end_in_nonsense(task);
        return;
    }
    memcpy(&entry.status, payload.data, sizeof entry.status);
    entry.attributes = rest;
    task->entries++;
    restart_clock(task);
    if (task->events.entry)
        task->events.entry(task->events.context, &entry);
}

static void hear_failure(struct file_task *task, struct span payload)
{
    int32_t code = 0;
    struct span text = span_from(payload, sizeof code);
    struct error failure;
    if (text.size > 0)
        memcpy(&code, payload.data, sizeof code);
    bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    /* Only the server may say that the sandbox has gone. */
    (void)error_set(
        &failure, code <= 0 || code == ESHUTDOWN ? EIO : code, "%.*s%s",
        (int)(text.size < 400 ? text.size : 400), text.data,
        full ? "; remove some files, raise limits.disk_mb, or free some of the data folder's disk"
             : "");
    end(task, &failure);
}

static bool may_be_done(const struct file_task *task)
{
    enum file_operation operation = task->operation;
    bool needs_entry = operation == FILE_WRITE || operation == FILE_STAT ||
                       operation == FILE_MAKE_FOLDER || operation == FILE_MOVE;
    return !task->uploading && operation != FILE_WATCH && (!needs_entry || task->entries == 1);
}

static void hear_report(struct file_task *task, const struct frame *frame)
{
    struct span payload = frame->payload;
    if (frame->type == REPORT_ENTRY) {
        hear_entry(task, payload);
    } else if (frame->type == REPORT_FAILED) {
        hear_failure(task, payload);
    } else if (frame->type == REPORT_DONE && may_be_done(task)) {
        end(task, NULL);
    } else if (frame->type != REPORT_CHANGE || task->operation != FILE_WATCH ||
               task->entries == 0 || payload.size == 0 ||
               (unsigned char)payload.data[0] >= FILE_CHANGE_COUNT) {
        end_in_nonsense(task);
    } else if (task->events.change) {
        task->events.change(task->events.context, (enum file_change)payload.data[0],
                            span_from(payload, 1));
    }
}

static void hear_reports(struct file_task *task, struct span bytes)
{
    AUTO(buffer_drop) struct buffer reports = buffer_take(&task->reports);
    buffer_add_span(&reports, bytes);
    struct span rest = buffer_span(&reports);
    struct frame frame;
    int found = 0;
    task->telling = true;
    while (task->process && (found = frame_next(&rest, &frame)) > 0)
        hear_report(task, &frame);
    task->telling = false;
    if (task->dropped) {
        free(task);
        return;
    }
    buffer_add_span(&task->reports, rest);
    if (found < 0)
        end_in_nonsense(task);
}

static void on_output(void *context, enum stream stream, struct span bytes)
{
    struct file_task *task = context;
    if (stream == STREAM_CHANNEL) {
        hear_reports(task, bytes);
    } else if (task->operation != FILE_READ && task->operation != FILE_PACK) {
        end_in_nonsense(task);
    } else {
        restart_clock(task);
        if (task->events.data)
            task->events.data(task->events.context, bytes);
    }
}

static void on_drained(void *context)
{
    struct file_task *task = context;
    restart_clock(task);
    if (task->events.drained)
        task->events.drained(task->events.context);
}

static void on_ended(void *context, const struct process_end *ended)
{
    struct error failure = ended->failure;
    if (failure.code == 0)
        (void)error_set(&failure, EINTR,
                        "the file operation was killed, by the guest or for want of memory; try "
                        "again");
    end(context, &failure);
}

static void on_stall(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    end(context, &(struct error){ETIMEDOUT, "the sandbox does not answer; restart it"});
}

/* Adds it from the root or the home, without empty or "." parts. The sandbox resolves "..". */
static int add_path(struct buffer *out, const char *folder, struct span path, struct error *err)
{
    size_t start = out->size;
    if (path.size == 0 || span_has_nul(path))
        return error_set(err, EINVAL, "a path must not be empty or hold NUL");
    bool is_at_home = span_is(path, "~") || span_starts_with(path, "~/");
    if (is_at_home)
        buffer_add_text(out, "~");
    struct span halves[] = {span_of(is_at_home || span_starts_with(path, "/") ? "" : folder),
                            span_from(path, is_at_home)};
    for (size_t i = 0; i < COUNT(halves); i++)
        for (struct span part; span_split(&halves[i], '/', &part);)
            if (part.size > 0 && !span_is(part, ".")) {
                buffer_add_text(out, "/");
                buffer_add_span(out, part);
            }
    if (out->size - start >= PATH_MAX)
        return error_set(err, EINVAL, "a path must be shorter than %d bytes", PATH_MAX);
    buffer_add_entry(out, out->size == start ? "/" : "");
    return 0;
}

/* "a/" and "a/." name a folder, which add_path would hide. */
static bool names_folder(struct span path)
{
    return span_ends_with_any_case(path, "/") || span_ends_with_any_case(path, "/.") ||
           span_is(path, ".");
}

static int check_attributes(struct span attributes, struct error *err)
{
    if (attributes.size > FILE_MAX_ATTRIBUTES_SIZE)
        return error_set(err, EINVAL, "a file's attributes may take %d bytes; send fewer",
                         FILE_MAX_ATTRIBUTES_SIZE);
    for (struct span attribute, name = {0}; span_split(&attributes, '\0', &attribute);)
        if (!span_contains(attribute, "=") || !span_split(&attribute, '=', &name) ||
            name.size == 0 || name.size > XATTR_NAME_MAX - strlen(FILE_ATTRIBUTE_PREFIX) ||
            span_starts_with(name, "overlay."))
            return error_set(err, EINVAL,
                             "an attribute must be NAME=TEXT, with a name of up to 250 bytes that "
                             "does not begin with \"overlay.\"");
    return 0;
}

static int write_order(struct buffer *out, const char *folder, const struct file_request *request,
                       struct error *err)
{
    enum file_operation operation = request->operation;
    if (operation == FILE_WRITE && names_folder(request->path))
        return error_set(err, EISDIR, "\"%.*s\" names a folder; add the file's name",
                         SPAN_FORMAT(request->path));
    struct file_order order = {
        .operation = operation,
        .depth = operation == FILE_LIST ? request->depth
                 : request->recursive   ? FILE_MAX_DEPTH
                                        : 0,
        .mode = request->has_mode ? (int32_t)request->mode : FILE_USUAL_MODE,
        .follows_link = request->follows_link,
        .describes = request->describes,
    };
    buffer_add(out, &order, sizeof order);
    struct span destination = operation == FILE_MOVE ? request->destination : span_of("/");
    if (add_path(out, folder, request->path, err) < 0 ||
        add_path(out, folder, destination, err) < 0 ||
        check_attributes(request->attributes, err) < 0)
        return error_result(err);
    buffer_add_span(out, request->attributes);
    return 0;
}

int file_task_start(struct service *service, const struct file_request *request,
                    struct file_events events, struct file_task **out, struct error *err)
{
    AUTO(buffer_drop) struct buffer order = {0};
    if (write_order(&order, service_folder(service), request, err) < 0)
        return error_result(err);
    bool uploading = request->operation == FILE_WRITE || request->operation == FILE_UNPACK;
    struct process_spec spec = {
        .kind = PROCESS_FILES,
        .arguments = buffer_span(&order),
        .user = request->user,
        .options = {.has_input = uploading, .has_channel = true, .merges_output = true},
    };
    struct file_task *task = NEW(struct file_task);
    *task = (struct file_task){.events = events,
                               .operation = request->operation,
                               .describes = request->describes,
                               .uploading = uploading};
    struct process_events heard = {
        .output = on_output, .drained = on_drained, .ended = on_ended, .context = task};
    if (process_start(service, &spec, heard, &task->process, err) < 0) {
        free(task);
        return error_result(err);
    }
    task->stall = evtimer_new(service_loop(service), on_stall, task);
    restart_clock(task);
    *out = task;
    return 0;
}

void file_task_drop(struct file_task **task)
{
    struct file_task *dropped = *task;
    *task = NULL;
    if (!dropped)
        return;
    process_drop(&dropped->process);
    event_free(dropped->stall);
    buffer_drop(&dropped->reports);
    dropped->dropped = true;
    if (!dropped->telling)
        free(dropped);
}

bool file_task_write(struct file_task *task, struct span bytes)
{
    if (!task->process)
        return true;
    task->written += bytes.size;
    process_write(task->process, STREAM_STDIN, bytes);
    restart_clock(task);
    return process_backlog(task->process, STREAM_STDIN) == 0;
}

void file_task_finish(struct file_task *task)
{
    if (!task->process)
        return;
    task->uploading = false;
    process_write(task->process, STREAM_CHANNEL, BODY_OF(task->written));
    process_end_input(task->process, STREAM_STDIN);
    restart_clock(task);
}

void file_task_hold(struct file_task *task, bool held)
{
    if (!task->process || task->held == held)
        return;
    task->held = held;
    process_hold(task->process, held);
    restart_clock(task);
}
