#include "agent/run/archive.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/agents.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"

#define MAX_RECORD_SIZE (4 * MIB)

int archive_open_folder(int shelf, const char *id)
{
    return openat(shelf, id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int archive_open_part(int shelf, const char *id, const char *part, int flags)
{
    AUTO(string_drop) char *path = string_format("%s/%s", id, part);
    return openat(shelf, path, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static int sync_parts(int folder, struct error *err)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(folder, &listing);
    struct span names = buffer_span(&listing);
    for (struct span name; span_split(&names, '\0', &name);) {
        AUTO(fd_drop) int part = openat(folder, name.data, O_RDONLY | O_CLOEXEC);
        if (part >= 0 && fsync(part) < 0)
            return error_errno(err, "write %s", name.data);
    }
    return 0;
}

int archive_store(int shelf, const char *id, struct span record, bool is_last, struct error *err)
{
    AUTO(fd_drop) int folder = archive_open_folder(shelf, id);
    if (folder < 0)
        return error_errno(err, "open its folder");
    bool is_first = faccessat(folder, RECORD_PART, F_OK, 0) < 0;
    if ((is_last && sync_parts(folder, err) < 0) ||
        file_replace(folder, RECORD_PART, record, 0600, err) < 0)
        return error_result(err);
    return is_first && fsync(shelf) < 0 ? error_errno(err, "write its folder") : 0;
}

/* Copies the object, but with the values of the members that `changes` has too. */
static void write_changed(struct buffer *out, struct span object, const struct buffer *changes)
{
    buffer_add_text(out, "{");
    for (struct span key, value; json_next_member(&object, &key, &value);) {
        AUTO(string_drop) char *name = json_copy_string(key) ?: span_copy(span_of(""));
        struct span changed = json_get(buffer_span(changes), name);
        json_write_key(out, name);
        buffer_add_span(out, changed.size > 0 ? changed : value);
    }
    buffer_add_text(out, "}");
}

static uint64_t count_calls(int shelf, const char *id)
{
    AUTO(fd_drop) int file = archive_open_part(shelf, id, AGENT_TRAJECTORY_PART, O_RDONLY);
    char bytes[64 * KIB];
    uint64_t count = 0;
    for (ssize_t size; (size = read(file, bytes, sizeof bytes)) > 0;)
        while (size-- > 0)
            count += bytes[size] == '\n';
    return count;
}

static struct stat status_of(int shelf, const char *id, const char *part)
{
    AUTO(fd_drop) int file = archive_open_part(shelf, id, part, O_RDONLY);
    struct stat status;
    return fstat(file, &status) == 0 ? status : (struct stat){0};
}

static void write_interrupted_summary(struct buffer *out, int shelf, const char *id,
                                      struct span summary)
{
    struct timespec stored = status_of(shelf, id, RECORD_PART).st_mtim;
    struct timespec logged = status_of(shelf, id, AGENT_LOG_PART).st_mtim;
    AUTO(string_drop) char *step = json_copy_string(json_get(summary, "step"));
    AUTO(buffer_drop) struct buffer changes = {0};
    buffer_printf(&changes,
                  "{\"state\":\"ended\",\"status\":\"interrupted\",\"step\":null,\"model_calls\":"
                  "%" PRIu64 ",\"error\":{\"type\":\"interrupted\",\"message\":\"the server "
                  "stopped before the run had ended; start it again\"",
                  count_calls(shelf, id));
    json_write_text_member(&changes, "step", step);
    buffer_add_text(&changes, "}");
    json_write_time_member(&changes, "ended_at", logged.tv_sec > stored.tv_sec ? logged : stored,
                           3);
    buffer_add_text(&changes, "}");
    write_changed(out, summary, &changes);
}

static void write_interrupted_steps(struct buffer *out, struct span steps, off_t log_size)
{
    buffer_add_text(out, "[");
    for (struct span step; json_next_element(&steps, &step);) {
        AUTO(buffer_drop) struct buffer changes = {0};
        double offset = 0;
        if (json_type_of(json_get(step, "status")) == JSON_IS_NULL &&
            span_to_number(json_get(step, "log_offset"), &offset))
            buffer_printf(&changes, "{\"status\":\"interrupted\",\"log_size\":%.0f}",
                          (double)log_size > offset ? (double)log_size - offset : 0);
        json_write_separator(out);
        write_changed(out, json_or_empty(step, JSON_IS_OBJECT), &changes);
    }
    buffer_add_text(out, "]");
}

int archive_read_record(int shelf, const char *id, struct buffer *out, struct error *err)
{
    AUTO(string_drop) char *path = string_format("%s/" RECORD_PART, id);
    AUTO(buffer_drop) struct buffer text = {0};
    struct span record;
    if (file_read(shelf, path, MAX_RECORD_SIZE, &text, err) < 0)
        return error_result(err);
    double format = 0;
    if (!json_check(buffer_span(&text), &record, &(struct json_fault){0}) ||
        !span_to_number(json_get(record, "format"), &format) || format != ARCHIVE_FORMAT ||
        !json_string_is(json_get(json_get(record, "summary"), "id"), id))
        return error_set(err, EBADMSG, "%s is damaged, or needs a newer Hutch", path);
    struct span summary = json_get(record, "summary");
    if (json_string_is(json_get(summary, "state"), agent_state_names[AGENT_ENDED])) {
        buffer_add_span(out, record);
        return 0;
    }
    AUTO(buffer_drop) struct buffer changes = {0};
    buffer_add_text(&changes, "{\"summary\":");
    write_interrupted_summary(&changes, shelf, id, summary);
    json_write_key(&changes, "steps");
    write_interrupted_steps(&changes, json_or_empty(json_get(record, "steps"), JSON_IS_ARRAY),
                            status_of(shelf, id, AGENT_LOG_PART).st_size);
    buffer_add_text(&changes, "}");
    write_changed(out, record, &changes);
    return 1;
}

void archive_tidy(int shelf, const char *id)
{
    AUTO(fd_drop) int folder = archive_open_folder(shelf, id);
    (void)unlinkat(folder, PROJECT_PART, 0);
    (void)unlinkat(folder, SOURCE_PART, 0);
    (void)unlinkat(folder, FETCHED_PART, 0);
}

void archive_delete(int shelf, const char *id)
{
    AUTO(fd_drop) int folder = archive_open_folder(shelf, id);
    AUTO(buffer_drop) struct buffer listing = {0};
    (void)unlinkat(folder, RECORD_PART, 0);
    folder_remove_drafts(folder);
    folder_list(folder, &listing);
    struct span names = buffer_span(&listing);
    for (struct span name; span_split(&names, '\0', &name);)
        (void)unlinkat(folder, name.data, 0);
    (void)unlinkat(shelf, id, AT_REMOVEDIR);
}
