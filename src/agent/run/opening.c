/* Takes up what the last server left, and leaves things in order for the next. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "agent/run/parts.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/jobs.h"

/* Marks an interrupted run as dealt with. */
#define MOURNED_PART "interrupted"

static void settle_sandbox(const struct agents *agents, const struct key *owner,
                           struct span summary)
{
    AUTO(string_drop) char *id = json_copy_string(json_get(summary, "sandbox"));
    AUTO(string_drop) char *run = json_copy_string(json_get(summary, "id"));
    AUTO(string_drop) char *label = string_format(RUN_LABEL "%s", run);
    struct box *box = NULL;
    if (boxes_find(engine_boxes(agents->engine), owner, span_of(id), &box, &(struct error){0}) <
            0 ||
        !span_has_entry(box_facts_of(box).labels, label))
        return;
    /* One that was to be kept still has the time to live that its run needed. */
    struct lifetime usual = {.ttl_s = engine_status_of(agents->engine).config->sandboxes.ttl_s};
    struct box_task *task =
        box_lifetime(box).ttl_s < engine_status_of(agents->engine).config->sandboxes.max_ttl_s
            ? NULL
            : box_extend(box, usual, (struct box_task_events){0});
    box_task_drop(&task);
}

/* So that a controller that comes back sees every run end. */
static void mourn(struct agent_run *run)
{
    struct agents *agents = run->agents;
    struct span summary = buffer_span(&run->summary);
    AUTO(fd_drop)
    int mark =
        archive_open_part(agents->shelf, run->id.text, MOURNED_PART, O_WRONLY | O_CREAT | O_EXCL);
    if (mark < 0)
        return;
    archive_tidy(agents->shelf, run->id.text);
    settle_sandbox(agents, run->owner, summary);
    if (!json_string_is(json_get(summary, "kind"), "run"))
        return;
    struct model_tags tags = {.owner = run->owner,
                              .batch = run->batch,
                              .task = run->task_id,
                              .agent_run = run->id.text,
                              .sample = run->sample};
    models_announce_end(agents->models, &tags, (struct model_end){.reason = "interrupted"});
    models_announce_result(agents->models, &tags, summary);
}

/* NULL if it cannot be read. */
static struct agent_run *read_run(struct agents *agents, struct span id)
{
    AUTO(buffer_drop) struct buffer record = {0};
    struct error err;
    int result = archive_read_record(agents->shelf, id.data, &record, &err);
    if (result == -ENOENT)
        archive_delete(agents->shelf, id.data);
    else if (result < 0)
        log_warning("an agent run is left alone: %s", err.text);
    struct key *owner =
        result < 0 ? NULL : keys_owner_of(engine_keys(agents->engine), buffer_span(&record));
    if (!owner)
        return NULL;
    owner->used[TALLY_ENDED_AGENT_RUNS]++;
    struct span summary = json_get(buffer_span(&record), "summary");
    double created_us = 0;
    double sample = 0;
    (void)span_to_number(json_get(buffer_span(&record), "created_us"), &created_us);
    (void)span_to_number(json_get(summary, "sample"), &sample);
    struct agent_run *run = NEW(struct agent_run);
    *run = (struct agent_run){.agents = agents,
                              .owner = owner,
                              .created_us =
                                  created_us > 0 && created_us < 1e18 ? (uint64_t)created_us : 1,
                              .batch = json_copy_string(json_get(summary, "batch")),
                              .task_id = json_copy_string(json_get(summary, "task_id")),
                              .sample = sample > 0 && sample <= UINT32_MAX ? (unsigned)sample : 0};
    memcpy(run->id.text, id.data, ID_SIZE);
    buffer_add_span(&run->summary, summary);
    if (result > 0)
        mourn(run);
    return run;
}

struct sorted_run {
    struct agent_run *run;
};

static int compare_ages(const void *left, const void *right)
{
    uint64_t first = ((const struct sorted_run *)left)->run->created_us;
    uint64_t second = ((const struct sorted_run *)right)->run->created_us;
    return (first > second) - (first < second);
}

static void read_runs(struct agents *agents)
{
    AUTO(buffer_drop) struct buffer listing = {0};
    struct sorted_run *runs = NULL;
    folder_list(agents->shelf, &listing);
    struct span names = buffer_span(&listing);
    for (struct span name; span_split(&names, '\0', &name);) {
        struct agent_run *run = name.size == ID_SIZE ? read_run(agents, name) : NULL;
        if (run)
            APPEND(runs, agents->count) = (struct sorted_run){run};
    }
    if (!runs)
        return;
    qsort(runs, agents->count, sizeof *runs, compare_ages);
    for (size_t i = 0; i < agents->count; i++)
        TAILQ_INSERT_TAIL(&agents->all, runs[i].run, entry);
    agents->last_created_us = runs[agents->count - 1].run->created_us;
    free(runs);
}

static void delete_temporary_sandboxes(struct boxes *boxes)
{
    for (struct box *next, *box = boxes_next_of_any_key(boxes, NULL); box; box = next) {
        next = boxes_next_of_any_key(boxes, box);
        struct box_task *task = span_has_entry(box_facts_of(box).labels, TEMPORARY_LABEL)
                                    ? box_act(box, BOX_DELETE, (struct box_task_events){0})
                                    : NULL;
        box_task_drop(&task);
    }
}

struct agents *agents_open(struct event_base *loop, const struct agents_config *config,
                           struct engine *engine, struct models *models)
{
    struct agents *agents = NEW(struct agents);
    *agents = (struct agents){.config = *config,
                              .loop = loop,
                              .engine = engine,
                              .models = models,
                              .shelf = engine_store(engine)->shelves[SHELF_AGENT_RUNS],
                              .install_network =
                                  policy_copy(engine_status_of(engine).config->install.network)};
    TAILQ_INIT(&agents->all);
    TAILQ_INIT(&agents->queued);
    TAILQ_INIT(&agents->running);
    struct error err;
    for (enum language language = 0; language < LANGUAGE_COUNT; language++)
        if (installer_trust_hosts(&agents->install_network,
                                  installer_hosts(jobs_installer(engine_jobs(engine)), language),
                                  &err) < 0)
            agents->install_network_fault = err;
    delete_temporary_sandboxes(engine_boxes(engine));
    read_runs(agents);
    return agents;
}

void agents_drop(struct agents **agents)
{
    struct agents *dropped = *agents;
    *agents = NULL;
    if (!dropped)
        return;
    for (struct agent_run *next, *run = TAILQ_FIRST(&dropped->all); run; run = next) {
        next = TAILQ_NEXT(run, entry);
        if (run->runner) {
            runner_save_now(run->runner);
            runner_free(run->runner);
        }
        if (run->unstored_record.size > 0 && !run->is_refused)
            (void)archive_store(dropped->shelf, run->id.text, buffer_span(&run->unstored_record),
                                true, &(struct error){0});
        run_free(run);
    }
    standing_models_drop(dropped);
    policy_drop(&dropped->install_network);
    free(dropped);
}
