/* The controller's side of the log. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/model/rock/rock.h"
#include "base/fd.h"
#include "base/memory.h"

/* What the log says from request `index` on. */
struct view {
    void *map;
    size_t size;
    bool has_request;
    bool is_answered;
    uint64_t last_answered;
    bool has_ended;
    struct span next;
};

static void view_drop(struct view *view)
{
    if (view->map)
        (void)munmap(view->map, view->size);
    *view = (struct view){0};
}

static void note(struct view *view, struct log_line line, uint64_t index)
{
    view->has_ended |= line.kind == LOG_END;
    view->has_request |= line.kind == LOG_REQUEST && line.index == index;
    view->is_answered |= line.kind == LOG_RESPONSE && line.index == index;
    if (line.kind == LOG_RESPONSE && !view->last_answered)
        view->last_answered = line.index;
    if (line.kind == LOG_REQUEST && line.index == index + 1)
        view->next = line.payload;
}

/* Backwards, so that a turn costs the same however many came before it. */
static int view_read(int log, uint64_t index, struct view *view, struct error *err)
{
    struct stat status;
    if (fstat(log, &status) < 0)
        return error_errno(err, "read " LOG_NAME);
    if (status.st_size == 0)
        return 0;
    char *map = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, log, 0);
    if (map == MAP_FAILED)
        return error_errno(err, "read " LOG_NAME);
    *view = (struct view){.map = map, .size = (size_t)status.st_size};
    for (const char *end = memrchr(map, '\n', view->size), *before; end; end = before) {
        before = memrchr(map, '\n', (size_t)(end - map));
        const char *start = before ? before + 1 : map;
        struct log_line line = log_line_parse((struct span){start, (size_t)(end - start)});
        note(view, line, index);
        if (line.kind == LOG_REQUEST && line.index <= index)
            break;
    }
    return 0;
}

static int respond(const char *path, uint64_t index, struct span text, struct error *err)
{
    struct log_line line = {.kind = LOG_RESPONSE, .index = index};
    struct json_fault fault;
    if (!json_check(span_without_bom(text), &line.payload, &fault))
        return error_set(err, EINVAL, "the response is not valid JSON at byte %zu: %s",
                         fault.offset, fault.reason);
    if (json_type_of(line.payload) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "the response must be a JSON object");
    AUTO(view_drop) struct view view = {0};
    AUTO(buffer_drop) struct buffer bytes = {0};
    AUTO(fd_drop) int log = open(path, O_RDWR | O_APPEND | O_CLOEXEC);
    if (log < 0 || flock(log, LOCK_EX) < 0)
        return error_errno(err, "open %s", path);
    if (view_read(log, index, &view, err) < 0)
        return error_result(err);
    if (!view.has_request)
        return error_set(err, EINVAL, "there is no request %" PRIu64 "; begin with --index 0",
                         index);
    if (view.is_answered && index < view.last_answered)
        return error_set(err, EINVAL,
                         "request %" PRIu64 " was answered before request %" PRIu64 "; go on from "
                         "there",
                         index, view.last_answered);
    if (view.is_answered)
        return 0;
    log_line_write(&bytes, line);
    return fd_write_all(log, bytes.data, bytes.size) < 0 ? error_errno(err, "write %s", path) : 0;
}

/* Returns 1 once there is something to say. It opens the log anew, as a start replaces it. */
static int look(const char *path, uint64_t index, struct buffer *out, struct error *err)
{
    AUTO(view_drop) struct view view = {0};
    AUTO(fd_drop) int log = open(path, O_RDONLY | O_CLOEXEC);
    if (log < 0)
        return errno == ENOENT ? 0 : error_errno(err, "open %s", path);
    if (view_read(log, index, &view, err) < 0)
        return error_result(err);
    if (view.has_ended || (index > 0 && !view.has_request))
        buffer_add_text(out, LOG_END_MARKER);
    else if (view.next.data)
        log_payload_restore(out, view.next);
    return out->size > 0;
}

int take_turn(uint64_t index, struct span response, struct buffer *out, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/" LOG_NAME, log_folder());
    AUTO(fd_drop) int changes = log_changes_open(err);
    if (changes == -ENOENT)
        return error_set(err, ENOENT,
                         "no model service has been started; run `rock model-service start`");
    if (changes < 0 || (index > 0 && respond(path, index, response, err) < 0))
        return error_result(err);
    int found = 0;
    while ((found = look(path, index, out, err)) == 0) {
        (void)poll(&(struct pollfd){.fd = changes, .events = POLLIN}, 1, -1);
        log_changes_forget(changes);
    }
    return found;
}
