/* A batch's tasks, one JSON object on each line. All are checked before any is run. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/agent/parts.h"

#define MAX_FILE_SIZE (1024 * MIB)

/* The second names are SWE-bench's. */
static const struct field {
    const char *name;
    const char *other_name;
    enum json_type type;
    bool stays_here; /* it is no field of the API's */
} fields[] = {
    {.name = "id", .other_name = "instance_id", .type = JSON_IS_STRING, .stays_here = true},
    {.name = "project", .type = JSON_IS_STRING, .stays_here = true},
    {.name = "samples", .type = JSON_IS_NUMBER, .stays_here = true},
    {.name = "task", .other_name = "problem_statement", .type = JSON_IS_STRING},
    {.name = "image", .type = JSON_IS_STRING},
    {.name = "environment", .type = JSON_IS_STRING},
    {.name = "snapshot", .type = JSON_IS_STRING},
    {.name = "project_path", .type = JSON_IS_STRING},
    {.name = "base_commit", .type = JSON_IS_STRING},
    {.name = "setup", .type = JSON_IS_STRING},
    {.name = "score", .type = JSON_IS_STRING},
    {.name = "timeout_s", .type = JSON_IS_NUMBER},
    {.name = "score_timeout_s", .type = JSON_IS_NUMBER},
    {.name = "env", .type = JSON_IS_OBJECT},
    {.name = "limits", .type = JSON_IS_OBJECT},
};
enum { ID_FIELD, PROJECT_FIELD, SAMPLES_FIELD, TASK_FIELD };

struct reader {
    const char *path;
    size_t line;
    unsigned usual_samples;
    void *ids; /* a tsearch tree, which borrows them */
    struct buffer ignored;
};

static struct span value_of(struct span object, const struct field *field)
{
    struct span value = json_get(object, field->name);
    return json_type_of(value) == JSON_IS_NULL && field->other_name
               ? json_get(object, field->other_name)
               : value;
}

static void note_ignored(struct reader *reader, struct span object)
{
    for (struct span key, value; json_next_member(&object, &key, &value);) {
        AUTO(string_drop) char *name = json_copy_string(key);
        bool is_known = !name || span_list_has(buffer_span(&reader->ignored), ',', span_of(name));
        for (const struct field *field = fields; field < fields + COUNT(fields); field++)
            is_known |= json_string_is(key, field->name) ||
                        (field->other_name && json_string_is(key, field->other_name));
        if (!is_known && reader->ignored.size < KIB)
            buffer_printf(&reader->ignored, "%s%s", reader->ignored.size > 0 ? ", " : "", name);
    }
}

static int compare_ids(const void *left, const void *right)
{
    return strcmp(left, right);
}

static int read_id(struct reader *reader, struct span value, struct batch_task *task,
                   struct error *err)
{
    task->id = json_type_of(value) == JSON_IS_NULL     ? string_format("%zu", reader->line)
               : json_type_of(value) == JSON_IS_NUMBER ? span_copy(value)
                                                       : json_copy_string(value);
    if (!task->id || span_trim(span_of(task->id)).size == 0 || strlen(task->id) > MODEL_MAX_TAG)
        return error_set(err, EINVAL, "id: must be a string of 1 to %d bytes", MODEL_MAX_TAG);
    char **found = tsearch(task->id, &reader->ids, compare_ids);
    if (!found || *found != task->id)
        return error_set(err, EINVAL,
                         "id: an earlier task is \"%.80s\" too; use samples to repeat one",
                         task->id);
    return 0;
}

static int read_project(const struct reader *reader, struct span value, struct batch_task *task,
                        struct error *err)
{
    AUTO(string_drop) char *path = json_copy_string(value);
    if (!path)
        return 0;
    const char *slash = strrchr(reader->path, '/');
    int base_size = slash && path[0] != '/' ? (int)(slash - reader->path) + 1 : 0;
    task->project = string_format("%.*s%s", base_size, reader->path, path);
    if (is_folder(task->project))
        return 0;
    return error_set(err, EINVAL,
                     "project: %.200s is not a folder; one inside the image is a project_path",
                     task->project);
}

static int read_task(struct reader *reader, struct span line, struct batch_task *task,
                     struct error *err)
{
    struct span object;
    struct json_fault fault;
    if (!json_check(line, &object, &fault))
        return error_set(err, EINVAL, "not valid JSON at byte %zu: %s; put each task on one line",
                         fault.offset, fault.reason);
    if (json_type_of(value_of(object, &fields[TASK_FIELD])) == JSON_IS_NULL)
        return error_set(err, EINVAL,
                         "task: is missing; a line is like {\"task\": \"fix the bug\"}");
    note_ignored(reader, object);
    buffer_add_text(&task->fields, "{");
    for (const struct field *field = fields + ID_FIELD + 1; field < fields + COUNT(fields);
         field++) {
        struct span value = value_of(object, field);
        if (json_type_of(value) != field->type && json_type_of(value) != JSON_IS_NULL)
            return error_set(err, EINVAL, "%s: must be a JSON %s", field->name,
                             json_type_name(field->type));
        if (json_type_of(value) == field->type && !field->stays_here) {
            json_write_key(&task->fields, field->name);
            buffer_add_span(&task->fields, value);
        }
    }
    buffer_add_text(&task->fields, "}");
    struct span count = value_of(object, &fields[SAMPLES_FIELD]);
    double samples = reader->usual_samples;
    if (json_type_of(count) != JSON_IS_NULL && !span_to_whole(count, 1, MAX_SAMPLES, &samples))
        return error_set(err, EINVAL, "samples: must be a whole number from 1 to %d", MAX_SAMPLES);
    task->samples = (unsigned)samples;
    return read_id(reader, value_of(object, &fields[ID_FIELD]), task, err) < 0
               ? error_result(err)
               : read_project(reader, value_of(object, &fields[PROJECT_FIELD]), task, err);
}

static void leave_id(UNUSED void *id)
{
}

int task_list_read(const char *path, unsigned usual_samples, struct task_list *out,
                   struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct reader reader = {.path = path, .usual_samples = usual_samples};
    if (read_saved_text(path, MAX_FILE_SIZE, &text, err) < 0)
        return error_context(err, "--tasks");
    int result = 0;
    for (struct span rest = buffer_span(&text), line;
         result == 0 && span_split(&rest, '\n', &line);) {
        reader.line++;
        if (span_trim(line).size == 0)
            continue;
        APPEND(out->items, out->count) = (struct batch_task){0};
        if (read_task(&reader, line, &out->items[out->count - 1], err) < 0)
            result = error_context(err, "%.200s:%zu", path, reader.line);
    }
    if (result == 0 && out->count == 0)
        result =
            error_set(err, EINVAL, "%.200s has no tasks; put a JSON object on each line", path);
    if (result == 0 && reader.ignored.size > 0)
        log_warning("these fields of the tasks are ignored: %s", reader.ignored.data);
    tdestroy(reader.ids, leave_id);
    buffer_drop(&reader.ignored);
    return result;
}

void task_list_drop(struct task_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].id);
        free(list->items[i].project);
        buffer_drop(&list->items[i].fields);
    }
    free(list->items);
    *list = (struct task_list){0};
}
