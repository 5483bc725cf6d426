/* The runs that there are: admitting, queueing, finding and deleting them. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/run/parts.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/directory.h"
#include "engine/jobs.h"

const char *const agent_state_names[AGENT_STATE_COUNT] = {"queued", "running", "ended"};

void agent_request_drop(struct agent_request *request)
{
    char *texts[] = {request->agent,        request->source_upload, request->sandbox,
                     request->image,        request->task,          request->project_upload,
                     request->project_path, request->base_commit,   request->setup,
                     request->score};
    for (size_t i = 0; i < COUNT(texts); i++)
        free(texts[i]);
    recipe_drop(&request->recipe);
    box_request_drop(&request->box);
    model_spec_drop(&request->model);
    *request = (struct agent_request){0};
}

void agent_run_watch(struct agent_run *run, struct agent_watch *watch)
{
    watch->run = run;
    LIST_INSERT_HEAD(&run->watches, watch, entry);
}

void agent_watch_drop(struct agent_watch *watch)
{
    if (watch->run)
        LIST_REMOVE(watch, entry);
    watch->run = NULL;
}

void run_tell_watches(struct agent_run *run)
{
    for (struct agent_watch *next, *watch = LIST_FIRST(&run->watches); watch; watch = next) {
        next = LIST_NEXT(watch, entry);
        watch->changed(watch->context);
    }
}

void run_free(struct agent_run *run)
{
    TAILQ_REMOVE(&run->agents->all, run, entry);
    run->agents->count--;
    run->owner->used[TALLY_ENDED_AGENT_RUNS] -= !run->runner;
    while (!LIST_EMPTY(&run->watches)) {
        struct agent_watch *watch = LIST_FIRST(&run->watches);
        agent_watch_drop(watch);
        watch->changed(watch->context);
    }
    free(run->batch);
    free(run->task_id);
    buffer_drop(&run->summary);
    buffer_drop(&run->unstored_record);
    free(run);
}

int agent_run_delete(struct agent_run *run, struct error *err)
{
    if (run->runner)
        return error_set(err, EBUSY, "the run has not ended; cancel it first");
    archive_delete(run->agents->shelf, run->id.text);
    run_free(run);
    return 0;
}

/* The oldest of the key that has fewest running. NULL if no key has a turn. */
static struct runner *next_to_start(const struct agents *agents)
{
    struct runner *chosen = NULL;
    uint64_t fewest = UINT64_MAX;
    for (struct runner *runner = TAILQ_FIRST(&agents->queued); runner && fewest > 0;
         runner = TAILQ_NEXT(runner, entry)) {
        const struct key *key = runner->run->owner;
        uint64_t own = key->used[TALLY_AGENT_RUNS];
        if (own < fewest && key_has_turn(key, TALLY_AGENT_RUNS, own, agents->running_count,
                                         agents->config.concurrency)) {
            chosen = runner;
            fewest = own;
        }
    }
    return chosen;
}

static void leave_queue(struct runner *runner)
{
    TAILQ_REMOVE(&runner->agents->queued, runner, entry);
    runner->run->owner->used[TALLY_QUEUED_AGENT_RUNS]--;
}

void agents_start_queued(struct agents *agents)
{
    for (struct runner *runner; (runner = next_to_start(agents));) {
        leave_queue(runner);
        TAILQ_INSERT_TAIL(&agents->running, runner, entry);
        agents->running_count++;
        runner->run->owner->used[TALLY_AGENT_RUNS]++;
        runner_start(runner);
    }
}

void agents_start_no_more(struct agents *agents)
{
    agents->config.concurrency = 0;
}

unsigned agents_count_started(const struct agents *agents)
{
    unsigned count = agents->unfinished;
    for (const struct runner *runner = TAILQ_FIRST(&agents->queued); runner;
         runner = TAILQ_NEXT(runner, entry))
        count--;
    return count;
}

void agents_release_turn(struct runner *runner)
{
    struct agents *agents = runner->agents;
    if (runner->state == AGENT_QUEUED) {
        leave_queue(runner);
        return;
    }
    TAILQ_REMOVE(&agents->running, runner, entry);
    agents->running_count--;
    runner->run->owner->used[TALLY_AGENT_RUNS]--;
    agents_start_queued(agents);
}

void agents_retire(struct runner *runner)
{
    struct agents *agents = runner->agents;
    struct agent_run *run = runner->run;
    runner_write_summary(runner, AGENT_ENDED, &run->summary);
    if (runner->request.task)
        models_announce_result(agents->models, &runner->request.model.tags,
                               buffer_span(&run->summary));
    agents->unfinished--;
    agents->unfinished_size -= runner->request.size;
    runner_free(runner);
    run->runner = NULL;
    run->owner->used[TALLY_ENDED_AGENT_RUNS]++;
    run->revision++;
    run_tell_watches(run);
}

static bool is_same_tag(const char *left, const char *right)
{
    return span_equals(span_of(left), span_of(right));
}

/* False for a run whose outcome says nothing about the agent. */
static bool was_fair_try(const struct agent_run *run)
{
    static const char *const mishaps[] = {"cancelled", "interrupted", "controller_timeout",
                                          "sandbox_lost", "disk_full"};
    if (run->runner)
        return !run->runner->is_cancelled;
    struct span summary = buffer_span(&run->summary);
    struct span type = json_get(json_get(summary, "error"), "type");
    for (size_t i = 0; i < COUNT(mishaps); i++)
        if (json_string_is(type, mishaps[i]))
            return false;
    double agent_ms = 0;
    return span_to_number(json_get(json_get(summary, "usage"), "agent_ms"), &agent_ms) &&
           agent_ms > 0;
}

static struct agent_run *find_earlier(const struct agents *agents, const struct model_tags *tags)
{
    for (struct agent_run *run = TAILQ_LAST(&agents->all, run_list); run;
         run = TAILQ_PREV(run, run_list, entry)) {
        if (run->owner == tags->owner && run->sample == tags->sample &&
            is_same_tag(run->task_id, tags->task) && is_same_tag(run->batch, tags->batch) &&
            was_fair_try(run))
            return run;
    }
    return NULL;
}

static int check_sandbox(const struct agents *agents, const struct key *key, const char *id,
                         struct error *err)
{
    struct box *box = NULL;
    if (boxes_find(engine_boxes(agents->engine), key, span_of(id), &box, err) < 0)
        return error_context(err, "sandbox");
    for (const struct agent_run *run = TAILQ_FIRST(&agents->all); run; run = TAILQ_NEXT(run, entry))
        if (run->runner && (is_same_tag(run->runner->request.sandbox, id) ||
                            is_same_tag(run->runner->sandbox.text, id)))
            return error_set(err, EEXIST, "sandbox: the run %s is using it; wait until that ends",
                             run->id.text);
    return 0;
}

static int check_environment(const struct agents *agents, const char *name, const char *field,
                             struct error *err)
{
    AUTO(buffer_drop) struct buffer found = {0};
    if (!name || jobs_are_declaring(engine_jobs(agents->engine), name) ||
        engine_describe_environments(agents->engine, name, &found, err) == 0)
        return 0;
    err->code = EINVAL;
    return error_context(err, "%s", field);
}

static int check_rights(const struct agents *agents, const struct key *key,
                        const struct agent_request *request, struct error *err)
{
    if (request->reinstalls && request->is_shipped &&
        key_check_right(key, RIGHT_ADMIN, "reinstall an agent that all keys share", err) < 0)
        return error_context(err, "reinstall");
    if (image_check_right(agents, key, request->image, err) < 0)
        return error_context(err, "image");
    return box_request_check_rights(&request->box, key, err) < 0
               ? error_result(err)
               : key_check_queue(key, TALLY_AGENT_RUNS, agents->config.concurrency, err);
}

static int check_request(struct agents *agents, const struct key *key,
                         struct agent_request *request, struct error *err)
{
    if (check_rights(agents, key, request, err) < 0)
        return error_result(err);
    if (agents->unfinished >= AGENT_MAX_UNFINISHED ||
        agents->unfinished_size + request->size > AGENT_MAX_UNFINISHED_SIZE)
        return error_set(err, EBUSY, "%u agent runs have yet to end; try again when some have",
                         agents->unfinished);
    if ((request->sandbox && check_sandbox(agents, key, request->sandbox, err) < 0) ||
        check_environment(agents, request->box.run.environment, "environment", err) < 0 ||
        check_environment(agents, request->recipe.runtime.environment, "runtime.environment", err) <
            0 ||
        store_check_space(engine_store(agents->engine), err) < 0)
        return error_result(err);
    return model_settle_request(agents, request, err);
}

/* The link lasts when the upload has made way for newer ones. */
static int link_upload(const struct agents *agents, const struct key *owner, const char *upload,
                       const char *field, int folder, const char *part, struct error *err)
{
    int shelf = engine_store(agents->engine)->shelves[SHELF_UPLOADS];
    AUTO(string_drop) char *file = upload ? key_file_name(owner, span_of(upload)) : NULL;
    if (!upload ||
        (id_is_well_formed(span_of(upload)) && linkat(shelf, file, folder, part, 0) == 0))
        return 0;
    return error_set(err, EINVAL,
                     "%s: there is no such upload, or no longer; POST /v1/uploads "
                     "makes one",
                     field);
}

static int make_folder(const struct agents *agents, const struct key *owner, const char *id,
                       const struct agent_request *request, struct error *err)
{
    if (mkdirat(agents->shelf, id, 0700) < 0)
        return error_errno(err, "make the run's folder");
    AUTO(fd_drop) int folder = archive_open_folder(agents->shelf, id);
    if (link_upload(agents, owner, request->project_upload, "project_upload", folder, PROJECT_PART,
                    err) < 0 ||
        link_upload(agents, owner, request->source_upload, "source_upload", folder, SOURCE_PART,
                    err) < 0)
        return error_result(err);
    if (!request->task)
        return 0;
    AUTO(fd_drop)
    int task = archive_open_part(agents->shelf, id, AGENT_TASK_PART, O_WRONLY | O_CREAT);
    return task < 0 || fd_write_all(task, request->task, strlen(request->task)) < 0
               ? error_errno(err, "keep the task")
               : 0;
}

/* At the cost of the key that has most. */
static void make_room(struct agents *agents)
{
    while (agents->count - agents->unfinished >= agents->config.keep) {
        const struct key *most =
            keys_with_most(engine_keys(agents->engine), TALLY_ENDED_AGENT_RUNS);
        struct agent_run *run = TAILQ_FIRST(&agents->all);
        while (run && (run->runner || run->owner != most))
            run = TAILQ_NEXT(run, entry);
        if (!run || agent_run_delete(run, &(struct error){0}) < 0)
            return;
    }
}

int agents_submit(struct agents *agents, struct key *owner, struct agent_request *request,
                  struct agent_run **out, struct error *err)
{
    struct model_tags *tags = &request->model.tags;
    tags->owner = owner;
    if (request->resumes && (*out = find_earlier(agents, tags)))
        return 1;
    if (check_request(agents, owner, request, err) < 0)
        return error_result(err);
    struct id id = id_generate(&engine_directory(agents->engine)->node_prefix);
    if (make_folder(agents, owner, id.text, request, err) < 0) {
        archive_delete(agents->shelf, id.text);
        return error_result(err);
    }
    make_room(agents);
    uint64_t now = wall_clock_us();
    agents->last_created_us = now > agents->last_created_us ? now : agents->last_created_us + 1;
    string_drop(&tags->agent_run);
    tags->agent_run = string_copy(id.text);
    struct agent_run *run = *out = NEW(struct agent_run);
    *run = (struct agent_run){.agents = agents,
                              .id = id,
                              .owner = owner,
                              .created_us = agents->last_created_us,
                              .batch = string_copy(tags->batch),
                              .task_id = string_copy(tags->task),
                              .sample = tags->sample};
    agents->count++;
    agents->unfinished++;
    agents->unfinished_size += request->size;
    run->runner = runner_new(run, request);
    TAILQ_INSERT_TAIL(&agents->all, run, entry);
    TAILQ_INSERT_TAIL(&agents->queued, run->runner, entry);
    owner->used[TALLY_QUEUED_AGENT_RUNS]++;
    agents_start_queued(agents);
    runner_save(run->runner);
    return 0;
}

void agent_run_cancel(struct agent_run *run)
{
    if (run->runner)
        runner_cancel(run->runner);
}

void agents_cancel_all(struct agents *agents, const struct key *key)
{
    for (struct agent_run *run = TAILQ_FIRST(&agents->all); run; run = TAILQ_NEXT(run, entry))
        if (run->owner == key)
            agent_run_cancel(run);
}

int agents_delete_all(struct agents *agents, const struct key *key, struct error *err)
{
    bool are_all_gone = true;
    for (struct agent_run *next, *run = TAILQ_FIRST(&agents->all); run; run = next) {
        next = TAILQ_NEXT(run, entry);
        if (run->owner == key && agent_run_delete(run, err) < 0)
            are_all_gone = false;
    }
    return are_all_gone ? 0
                        : error_set(err, ETXTBSY, "its agent runs are ending; try again shortly");
}

int agents_find(const struct agents *agents, const struct key *key, struct span id,
                struct agent_run **out, struct error *err)
{
    for (*out = TAILQ_LAST(&agents->all, run_list); *out; *out = TAILQ_PREV(*out, run_list, entry))
        if ((*out)->owner == key && span_equals(id, (struct span){(*out)->id.text, ID_SIZE}))
            return 0;
    return error_set(err, ENOENT, "there is no agent run \"%.*s\"; GET /v1/agent-runs lists them",
                     SPAN_FORMAT(id));
}

static enum agent_state state_of(const struct agent_run *run)
{
    return !run->runner                         ? AGENT_ENDED
           : run->runner->state == AGENT_QUEUED ? AGENT_QUEUED
                                                : AGENT_RUNNING;
}

struct agent_facts agent_run_facts(const struct agent_run *run)
{
    double calls = 0;
    if (!run->runner)
        (void)span_to_number(json_get(buffer_span(&run->summary), "model_calls"), &calls);
    return (struct agent_facts){.state = state_of(run),
                                .is_stored = !run->runner || run->runner->is_stored,
                                .is_refused = run->is_refused,
                                .model_calls = run->runner ? runner_model_usage(run->runner).calls
                                                           : (uint64_t)calls,
                                .revision = run->revision};
}

void agent_run_write_summary(const struct agent_run *run, struct buffer *out)
{
    if (run->runner)
        runner_write_summary(run->runner, state_of(run), out);
    else
        buffer_add_span(out, buffer_span(&run->summary));
}

int agent_run_read_record(const struct agent_run *run, struct buffer *out, struct error *err)
{
    if (run->runner)
        runner_write_record(run->runner, state_of(run), out);
    else if (run->unstored_record.size > 0)
        buffer_add_span(out, buffer_span(&run->unstored_record));
    else if (archive_read_record(run->agents->shelf, run->id.text, out, err) < 0)
        return error_context(err, "cannot read the run's record");
    return 0;
}

int agent_run_open_part(const struct agent_run *run, const char *part)
{
    return archive_open_part(run->agents->shelf, run->id.text, part, O_RDONLY);
}

static bool passes(const struct agent_run *run, const struct agent_filter *filter)
{
    return (!filter->batch.data || span_equals(filter->batch, span_of(run->batch))) &&
           (!filter->task_id.data || span_equals(filter->task_id, span_of(run->task_id))) &&
           (!filter->states || filter->states >> state_of(run) & 1) &&
           (!filter->after || run->created_us < filter->after);
}

void agents_list(const struct agents *agents, const struct key *key,
                 const struct agent_filter *filter, struct buffer *out)
{
    unsigned count = 0;
    uint64_t last = 0;
    const struct agent_run *run = TAILQ_LAST(&agents->all, run_list);
    buffer_add_text(out, "{\"runs\":[");
    for (; run; run = TAILQ_PREV(run, run_list, entry)) {
        if (run->owner != key || !passes(run, filter))
            continue;
        if (count++ == filter->limit)
            break;
        json_write_separator(out);
        agent_run_write_summary(run, out);
        last = run->created_us;
    }
    buffer_printf(out, run ? "],\"next\":\"%" PRIu64 "\"}" : "],\"next\":null}", last);
}
