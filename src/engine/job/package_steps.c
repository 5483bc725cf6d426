/* Installing each language's packages into a draft, and trying the result. */
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "engine/job/job.h"

static bool is_empty(const struct package_change *change)
{
    return change->add.size + change->manifest.size + change->remove.size + change->retire.size ==
           0;
}

static bool asks_for_nothing(const struct change *change)
{
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        if (!is_empty(&change->packages[language]) || change->preloads[language].size > 0)
            return false;
    return true;
}

/* Adding nothing, like a new declaration, has the packages brought up to date with their
 * interpreter. */
static bool needs_installing(const struct job *job, enum language language)
{
    const struct change *change = &job->change;
    return !is_empty(&change->packages[language]) ||
           (job->record.packages[language].folder &&
            (change->kind == CHANGE_DECLARE ||
             (change->kind == CHANGE_ADD && asks_for_nothing(change))));
}

static struct environment installing_environment(const struct job *job, enum language language)
{
    const struct environment_sources *sources = &job->jobs->environments->sources;
    const char *previous = job->record.packages[language].folder;
    struct record bare = job->record;
    memset(bare.packages, 0, sizeof bare.packages);
    struct environment made = environment_make(sources, &bare, job->image_draft);
    made.as_root = true;
    string_drop(&made.directory);
    if (!made.is_image)
        buffer_add_span(&made.host_paths, installer_folders(job->jobs->installer));
    if (previous)
        environment_add_folder(&sources->store, &made.folders, previous, GUEST_PREVIOUS);
    environment_add_folder(&sources->store, &made.writable_folders, job->package_draft,
                           languages[language].packages);
    return made;
}

static int check_interpreter(const struct environment *environment, enum language language,
                             struct error *err)
{
    if (environment->interpreters[language])
        return 0;
    return error_set(err, EINVAL, "%s", environment->missing[language].text);
}

static int begin_install(struct job *job, enum language language, struct error *err)
{
    const struct package_change *change = &job->change.packages[language];
    if (!needs_installing(job, language))
        return STEP_DONE;
    string_drop(&job->package_draft);
    job->package_draft = store_make_folder(job_store(job), SHELF_DRAFTS, err);
    if (!job->package_draft ||
        job_allow_hosts(job, installer_hosts(job->jobs->installer, language), err) < 0)
        return error_result(err);
    AUTO(environment_drop) struct environment environment = installing_environment(job, language);
    if (check_interpreter(&environment, language, err) < 0)
        return error_context(err, "%s", languages[language].installer);
    struct run_request request = {0};
    installer_write_request(job->jobs->installer, language, change, &request);
    job_watch_disk(job, true);
    return job_run(job, &environment, &request, err);
}

/* The report comes from a guest, and what is nested deeply would spoil the record. */
static bool is_table_of_versions(struct span object)
{
    bool is_table = json_type_of(object) == JSON_IS_OBJECT;
    for (struct span name, version; is_table && json_next_member(&object, &name, &version);)
        is_table = json_type_of(version) == JSON_IS_STRING || json_type_of(version) == JSON_IS_NULL;
    return is_table;
}

static int end_install(struct job *job, enum language language, const struct run_result *result,
                       struct error *err)
{
    struct packages *packages = &job->record.packages[language];
    struct span report = buffer_span(&result->value);
    if (tool_check_run(result, err) < 0)
        return error_result(err);
    struct span installed = json_get(report, "installed");
    buffer_drop(&packages->requested);
    buffer_drop(&packages->installed);
    string_drop(&packages->folder);
    string_drop(&packages->interpreter);
    if (!is_table_of_versions(installed) ||
        !json_read_entries(json_get(report, "requested"), &packages->requested) ||
        (job->change.kind == CHANGE_DECLARE &&
         !json_read_entries(json_get(report, "added"), &packages->declared)))
        return error_set(err, EIO, "%s gave no account of what it installed",
                         languages[language].installer);
    if (packages->requested.size == 0)
        return 0;
    buffer_add_span(&packages->installed, installed);
    packages->folder = span_copy(span_of(job->package_draft));
    packages->interpreter = span_copy(span_of(
        environment_base_interpreter(&job->jobs->environments->sources, &job->record, language)));
    job->changed[language] = true;
    return 0;
}

const struct step pip_step = {
    .begin = begin_install, .end = end_install, .language = LANGUAGE_PYTHON};
const struct step npm_step = {
    .begin = begin_install, .end = end_install, .language = LANGUAGE_JAVASCRIPT};

/* As a run would meet it, so that nothing is committed that cannot start or preload. */
static int begin_trial(struct job *job, enum language language, struct error *err)
{
    struct span preloads = buffer_span(&job->record.preloads[language]);
    if (!job->changed[language] && (preloads.size == 0 || !needs_installing(job, language)))
        return STEP_DONE;
    AUTO(environment_drop)
    struct environment environment =
        environment_make(&job->jobs->environments->sources, &job->record, job->image_draft);
    if (check_interpreter(&environment, language, err) < 0)
        return error_result(err);
    if (environment.is_image && preloads.size > 0)
        return error_set(
            err, EINVAL,
            "preload: an image's interpreters start afresh for each run, and preload nothing");
    struct run_request request = {.language = language,
                                  .environment = span_copy(span_of(job->record.name))};
    for (struct span module; span_split(&preloads, '\0', &module);)
        buffer_printf(&request.code, "%s(\"%s\")\n",
                      language == LANGUAGE_PYTHON ? "__import__" : "require", module.data);
    return job_run(job, &environment, &request, err);
}

static int end_trial(struct job *job, enum language language, const struct run_result *result,
                     struct error *err)
{
    if (tool_check_run(result, err) == 0)
        return 0;
    return error_context(err, "%s would not %s", languages[language].program,
                         job->record.preloads[language].size > 0 ? "start with its preloads"
                                                                 : "start");
}

const struct step try_python_step = {
    .begin = begin_trial, .end = end_trial, .language = LANGUAGE_PYTHON};
const struct step try_node_step = {
    .begin = begin_trial, .end = end_trial, .language = LANGUAGE_JAVASCRIPT};
