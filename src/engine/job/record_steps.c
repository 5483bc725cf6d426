/* A job's first and last steps: deciding what the record is to be, storing it, and tidying up. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "engine/job/job.h"

#define MAX_DELETED_AT_ONCE 1000

static int lock(struct job *job, struct error *err)
{
    return store_lock(job_store(job), err);
}

static int begin_lock(struct job *job, UNUSED enum language language, struct error *err)
{
    job->has_lock = job_store(job)->use == STORE_SERVE;
    return job->has_lock ? STEP_DONE : job_offload(job, lock, err);
}

/* Another command may have changed the records while we waited. */
static int end_lock(struct job *job, UNUSED enum language language,
                    UNUSED const struct run_result *result, UNUSED struct error *err)
{
    job->has_lock = true;
    environments_load(job->jobs->environments);
    return 0;
}

const struct step lock_step = {.begin = begin_lock, .end = end_lock};

static int plan_preloads(struct job *job, enum language language, struct error *err)
{
    enum change_kind kind = job->change.kind;
    struct buffer *planned = &job->record.preloads[language];
    AUTO(buffer_drop) struct buffer before = buffer_take(planned);
    struct span named = buffer_span(&job->change.preloads[language]);
    struct span kept = kind == CHANGE_DECLARE ? (struct span){0} : buffer_span(&before);
    size_t count = 0;
    for (struct span name; span_split(&kept, '\0', &name); count++)
        if (!span_has_entry(named, name.data))
            buffer_add_entry(planned, name.data);
    job->changed[language] = named.size > 0 && kind != CHANGE_REMOVE;
    for (struct span name; span_split(&named, '\0', &name); count++) {
        if (kind == CHANGE_REMOVE && !span_has_entry(buffer_span(&before), name.data))
            return error_set(err, EINVAL, "%s does not preload %s", job->record.name, name.data);
        if (kind != CHANGE_REMOVE && count >= MAX_PRELOADS)
            return error_set(err, EINVAL, "an environment preloads at most %d modules",
                             MAX_PRELOADS);
        if (kind != CHANGE_REMOVE && !span_has_entry(buffer_span(planned), name.data))
            buffer_add_entry(planned, name.data);
    }
    return 0;
}

/* An image's own are looked for once it is unpacked. */
static int plan_interpreter(struct job *job, enum language language, struct error *err)
{
    const struct environment_sources *sources = &job->jobs->environments->sources;
    const char *program = job->change.interpreters[language];
    AUTO(interpreter_drop) struct interpreter found = {0};
    string_drop(&job->record.interpreters[language]);
    if (!program || job_has_image(job))
        return 0;
    if (!span_is(span_of(sources->usual[language].program), program) &&
        interpreter_find(sources->store.interpreters, program, &found, err) < 0)
        return error_result(err);
    job->record.interpreters[language] = span_copy(span_of(program));
    job->changed[language] = true;
    return 0;
}

static int find_old_record(const struct job *job, const struct record **old, struct error *err)
{
    const struct change *change = &job->change;
    const struct environments *all = job->jobs->environments;
    AUTO(string_drop) char *file = string_format("%s.json", change->name);
    if (span_has_entry(buffer_span(&all->unreadable), file))
        return change->kind == CHANGE_DELETE
                   ? 0
                   : error_set(
                         err, EEXIST,
                         "the record of %s cannot be read; mend it, or delete the environment",
                         change->name);
    bool exists = environments_find(all, change->name, old, err) == 0;
    if (change->kind > CHANGE_DECLARE)
        return exists ? 0 : error_result(err);
    if (change->kind == CHANGE_CREATE &&
        faccessat(job_store(job)->shelves[SHELF_ENVIRONMENTS], file, F_OK, 0) == 0)
        return error_set(err, EEXIST,
                         "the environment %s exists already; add to it, or delete it first",
                         change->name);
    if (!exists && all->record_count >= MAX_ENVIRONMENTS)
        return error_set(err, EINVAL, "there are %d environments already; delete some",
                         MAX_ENVIRONMENTS);
    return 0;
}

static int plan(struct job *job, UNUSED enum language unused, struct error *err)
{
    struct change *change = &job->change;
    const struct record *old = NULL;
    if (!change->name)
        return STEP_DONE;
    if (find_old_record(job, &old, err) < 0)
        return error_result(err);
    if (change->kind == CHANGE_DELETE)
        return STEP_DONE;
    job->record =
        old ? record_copy(old) : (struct record){.name = span_copy(span_of(change->name))};
    if (change->kind == CHANGE_DECLARE) {
        image_drop(&job->record.image);
        string_drop(&job->record.declaration);
        job->record.declaration = span_copy(span_of(change->declaration));
    }
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        if (plan_preloads(job, language, err) < 0 ||
            (change->kind <= CHANGE_DECLARE && plan_interpreter(job, language, err) < 0))
            return error_result(err);
        if (change->kind == CHANGE_DECLARE)
            change->packages[language].retire =
                buffer_take(&job->record.packages[language].declared);
    }
    return STEP_DONE;
}

const struct step plan_step = {.begin = plan};

static int shelve_layers(const struct job *job, struct error *err)
{
    const struct store *store = job_store(job);
    AUTO(string_drop) char *path = string_format("%s/" DRAFT_CONTENT, job->image_draft);
    AUTO(fd_drop) int draft = file_open_beneath(store->shelves[SHELF_DRAFTS], path, O_PATH);
    struct span layers = buffer_span(&job->record.image.layers);
    for (struct span layer; span_split(&layers, '\0', &layer);)
        if (!store_has(store, SHELF_LAYERS, layer.data) &&
            renameat(draft, layer.data, store->shelves[SHELF_LAYERS], layer.data) < 0)
            return error_errno(err, "keep the layer %s", layer.data);
    return 0;
}

/* Each part is on the disk before anything that refers to it. */
static int store_everything(struct job *job, struct error *err)
{
    const struct store *store = job_store(job);
    if (job->change.kind == CHANGE_DELETE)
        return store_delete_record(store, job->change.name, err);
    if (syncfs(store->folder) < 0)
        return error_errno(err, "write the environment to the disk");
    if (job->image_draft && shelve_layers(job, err) < 0)
        return error_result(err);
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        const char *id = job->record.packages[language].folder;
        if (id && store_has(store, SHELF_DRAFTS, id) &&
            renameat(store->shelves[SHELF_DRAFTS], id, store->shelves[SHELF_PACKAGES], id) < 0)
            return error_errno(err, "keep the packages");
    }
    if (fsync(store->shelves[SHELF_LAYERS]) < 0 || fsync(store->shelves[SHELF_PACKAGES]) < 0)
        return error_errno(err, "write the environment to the disk");
    return store_write_record(store, &job->record, err);
}

static int begin_commit(struct job *job, UNUSED enum language language, struct error *err)
{
    return job->change.name ? job_offload(job, store_everything, err) : STEP_DONE;
}

static int end_commit(struct job *job, UNUSED enum language language,
                      UNUSED const struct run_result *result, UNUSED struct error *err)
{
    struct environments *all = job->jobs->environments;
    if (job->change.kind == CHANGE_DELETE) {
        buffer_printf(&job->outcome.result, "{\"deleted\":\"%s\"}", job->change.name);
        environments_remove(all, job->change.name);
    } else {
        environments_describe(all, &job->record, &job->outcome.result);
        environments_put(all, &job->record);
    }
    return 0;
}

const struct step commit_step = {.begin = begin_commit, .end = end_commit};

static int discard_unneeded(const struct job *job, enum shelf shelf, struct error *err)
{
    AUTO(buffer_drop) struct buffer needed = {0};
    environments_list_needs(job->jobs->environments, shelf, &needed);
    return store_discard_unlisted(job_store(job), shelf, buffer_span(&needed), err);
}

static int begin_sweep(struct job *job, UNUSED enum language language, struct error *err)
{
    if (!job->has_lock)
        return STEP_DONE;
    if (job->change.upload)
        (void)unlinkat(job_store(job)->shelves[SHELF_UPLOADS], job->change.upload, 0);
    job->jobs->environments->has_garbage = false;
    /* Packages that another command may be running are left for the next job. */
    (void)discard_unneeded(job, SHELF_PACKAGES, err);
    if (job->change.kind == CHANGE_PRUNE) {
        int count = discard_unneeded(job, SHELF_LAYERS, err);
        if (count < 0)
            return count;
        buffer_printf(&job->outcome.result, "{\"removed_layers\":%d}", count);
    }
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(job_store(job)->shelves[SHELF_DRAFTS], &listing);
    if (listing.size == 0)
        return STEP_DONE;
    struct run_request request = {0};
    buffer_printf(&request.command, "/bin/rm%c-rf%c", 0, 0);
    struct span names = buffer_span(&listing);
    size_t count = 0;
    for (struct span name; count++ < MAX_DELETED_AT_ONCE && span_split(&names, '\0', &name);)
        buffer_printf(&request.command, GUEST_DRAFT "/%s%c", name.data, 0);
    struct environment tools =
        tool_environment(&job->jobs->environments->sources, shelf_names[SHELF_DRAFTS]);
    return job_run(job, &tools, &request, err);
}

static int end_sweep(struct job *job, UNUSED enum language language,
                     const struct run_result *result, struct error *err)
{
    if (tool_check_run(result, err) < 0)
        return error_result(err);
    /* There may have been more than one run deletes. */
    AUTO(buffer_drop) struct buffer listing = {0};
    folder_list(job_store(job)->shelves[SHELF_DRAFTS], &listing);
    job->jobs->environments->has_garbage |= listing.size > 0;
    return 0;
}

const struct step sweep_step = {.begin = begin_sweep, .end = end_sweep};
