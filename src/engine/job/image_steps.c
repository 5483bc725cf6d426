/* Getting an image into a draft, and finding its interpreters. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/job/job.h"

bool job_has_image(const struct job *job)
{
    return job->change.image || job->change.upload || job->change.has_archive;
}

static char *archive_path(const struct job *job)
{
    return string_format("%s/" DRAFT_CONTENT "/" IMAGE_ARCHIVE, job->image_draft);
}

static int copy_archive(struct job *job, struct error *err)
{
    AUTO(string_drop) char *path = archive_path(job);
    AUTO(fd_drop)
    int copy = openat(job_store(job)->shelves[SHELF_DRAFTS], path,
                      O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (copy < 0 || fchmod(copy, 0644) < 0)
        return error_errno(err, "copy the image");
    AUTO(buffer_drop) struct buffer chunk = {0};
    char *bytes = buffer_reserve(&chunk, MIB);
    for (uint64_t size = 0; !atomic_load(&job->cancelled);) {
        ssize_t got = TEMP_FAILURE_RETRY(read(job->change.archive, bytes, MIB));
        if (got == 0)
            break;
        if (got < 0 || fd_write_all(copy, bytes, (size_t)got) < 0)
            return error_errno(err, "copy the image");
        size += (uint64_t)got;
        if (store_check_archive(job_store(job), size, job->jobs->config->install.disk_mb, err) < 0)
            return error_result(err);
    }
    return 0;
}

static int begin_stage(struct job *job, UNUSED enum language language, struct error *err)
{
    const struct store *store = job_store(job);
    if (!job_has_image(job))
        return STEP_DONE;
    job->image_draft = store_make_folder(store, SHELF_DRAFTS, err);
    if (!job->image_draft)
        return error_result(err);
    AUTO(string_drop) char *path = archive_path(job);
    if (job->change.upload && renameat(store->shelves[SHELF_UPLOADS], job->change.upload,
                                       store->shelves[SHELF_DRAFTS], path) < 0)
        return error_set(err, EINVAL, "upload: there is no upload %s; send the archive again",
                         job->change.upload);
    return job->change.has_archive ? job_offload(job, copy_archive, err) : STEP_DONE;
}

const struct step stage_step = {.begin = begin_stage};

static int begin_unpack(struct job *job, UNUSED enum language language, struct error *err)
{
    const struct change *change = &job->change;
    if (!job_has_image(job))
        return STEP_DONE;
    AUTO(buffer_drop) struct buffer known = {0};
    AUTO(buffer_drop) struct buffer hosts = {0};
    folder_list(job_store(job)->shelves[SHELF_LAYERS], &known);
    struct image_order order = {
        .reference = change->upload || change->has_archive ? NULL : change->image,
        .known_layers = buffer_span(&known),
        .max_bytes = (uint64_t)job->jobs->config->install.disk_mb * MIB,
    };
    if (order.reference &&
        (image_reference_check(order.reference, &hosts, err) < 0 ||
         job_allow_hosts(job, change->is_operators ? buffer_span(&hosts) : span_of(""), err) < 0))
        return error_result(err);
    struct run_request request = {0};
    image_write_request(job->jobs->logins, &order, &request);
    AUTO(string_drop)
    char *draft =
        string_format("%s/%s/" DRAFT_CONTENT, shelf_names[SHELF_DRAFTS], job->image_draft);
    struct environment tools = tool_environment(&job->jobs->environments->sources, draft);
    job_watch_disk(job, false);
    return job_run(job, &tools, &request, err);
}

static int end_unpack(struct job *job, UNUSED enum language language,
                      const struct run_result *result, struct error *err)
{
    struct image *image = &job->record.image;
    image->source = span_copy(span_of(job->change.image ?: "an upload"));
    if (tool_check_run(result, err) < 0 ||
        image_read(buffer_span(&result->value), image, err) < 0) {
        err->code = EIO;
        return error_context(err, "cannot get the image %.100s", image->source);
    }
    return 0;
}

const struct step unpack_step = {.begin = begin_unpack, .end = end_unpack};

/* This also shows that a sandbox can be made of the image. */
static int begin_survey(struct job *job, UNUSED enum language unused, struct error *err)
{
    if (!job_has_image(job))
        return STEP_DONE;
    struct run_request request = {0};
    buffer_add_entry(&request.command, GUEST_PROGRAMS "/hutch-which");
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        buffer_add_entry(&request.command,
                         job->change.interpreters[language] ?: languages[language].program);
    struct environment image =
        environment_make(&job->jobs->environments->sources, &job->record, job->image_draft);
    return job_run(job, &image, &request, err);
}

static int end_survey(struct job *job, UNUSED enum language unused, const struct run_result *result,
                      struct error *err)
{
    if (tool_check_run(result, err) < 0)
        return error_context(err, "the image does not start");
    struct span answers = buffer_span(&result->err);
    (void)span_split(&answers, '\0', &(struct span){0});
    for (enum language language = 0; language < LANGUAGE_COUNT; language++) {
        const char *named = job->change.interpreters[language];
        struct span found = {0};
        (void)span_split(&answers, '\0', &found);
        found = span_trim(found);
        if (span_starts_with(found, "/") && found.size < GUEST_MAX_PATH)
            job->record.interpreters[language] = span_copy(found);
        else if (named)
            return error_set(err, EINVAL,
                             "the image has no program %.200s; give its path in the image", named);
    }
    return 0;
}

const struct step survey_step = {.begin = begin_survey, .end = end_survey};
