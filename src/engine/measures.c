#include "engine/measures.h"

#include <sys/statvfs.h>

#include "engine/box.h"
#include "engine/queue.h"

const struct metric builder_restarts_metric = {
    .name = "hutch_builder_restarts_total",
    .labels = {"isolation"},
    .help = "Builders that died, with their sandboxes, and were started again."};
const struct metric template_failures_metric = {
    .name = "hutch_template_failures_total",
    .labels = {"template"},
    .help = "Templates that died, or would not start or fork."};
const struct metric preparation_failures_metric = {.name = "hutch_sandbox_failures_total",
                                                   .labels = {"isolation"},
                                                   .help = "Sandboxes that could not be built."};
const struct metric interruptions_metric = {
    .name = "hutch_sandbox_interruptions_total",
    .help = "Times that a long-lived sandbox lost its processes unasked."};

static const struct metric runs = {.name = "hutch_runs_total",
                                   .labels = {"key", "language", "isolation", "status"},
                                   .help = "Runs that have ended, in any dialect."};
static const struct metric run_seconds = {.name = "hutch_run_duration_seconds",
                                          .type = METRIC_HISTOGRAM,
                                          .labels = {"language", "isolation"},
                                          .help = "From getting a sandbox to the result."};
static const struct metric wait_seconds = {.name = "hutch_run_wait_seconds",
                                           .type = METRIC_HISTOGRAM,
                                           .labels = {"key"},
                                           .help = "Time in the queue, of runs that started."};
static const struct metric starts = {
    .name = "hutch_run_starts_total",
    .labels = {"template"},
    .help = "Runs by the template that they came from; none is a fresh interpreter."};

static const struct metric running = GAUGE("hutch_runs_running", .help = "Runs under way.");
static const struct metric queued = GAUGE("hutch_runs_queued", .help = "Runs that wait.");
static const struct metric concurrency =
    GAUGE("hutch_max_runs_running", .help = "The setting concurrency.");
static const struct metric queue_size =
    GAUGE("hutch_max_runs_queued", .help = "The setting queue_size.");
static const struct metric pooled =
    GAUGE("hutch_pool_sandboxes", .labels = {"environment", "isolation", "template", "state"},
          .help = "Sandboxes that are ready for a run, or being prepared.");
static const struct metric templates =
    GAUGE("hutch_templates", .labels = {"state"}, .help = "Templates of the environments in use.");
static const struct metric free_bytes =
    GAUGE("hutch_data_free_bytes", .help = "Room on the disk of the data folder.");
static const struct metric sandboxes =
    GAUGE("hutch_sandboxes", .labels = {"state"}, .help = "Long-lived sandboxes.");
static const struct metric max_sandboxes =
    GAUGE("hutch_max_sandboxes", .help = "The setting sandboxes.max_count.");
static const struct metric sandbox_memory =
    GAUGE("hutch_sandbox_memory_bytes", .labels = {"key"},
          .help = "Memory of long-lived sandboxes, as last measured.");
static const struct metric sandbox_disk =
    GAUGE("hutch_sandbox_disk_bytes", .labels = {"key"},
          .help = "Files of long-lived sandboxes, as last measured.");
static const struct metric unread_stdin =
    GAUGE("hutch_unread_stdin_bytes", .help = "Input that is kept until a process reads it.");

void measure_run(struct metrics *counters, const char *key, const struct run_request *request,
                 const struct run_result *result, const char *outcome)
{
    const char *language =
        request->toolchain ? request->toolchain->name : languages[request->language].name;
    const char *isolation = result->usage.isolation ?: "none";
    metrics_add(counters, &runs, LABELS(key, language, isolation, outcome), 1);
    if (result->usage.wall_ms <= 0)
        return;
    metrics_add(counters, &run_seconds, LABELS(language, isolation), result->usage.wall_ms / 1e3);
    metrics_add(counters, &wait_seconds, LABELS(key), result->usage.queue_ms / 1e3);
    metrics_add(counters, &starts, LABELS(result->usage.template ?: "none"), 1);
}

static void measure_supply(const struct supply *supply, struct metrics *out)
{
    const char *environment = supply->environment.name;
    const char *isolation = supply->offer->class->name;
    for (const struct pool *pool = TAILQ_FIRST(&supply->pools); pool;
         pool = TAILQ_NEXT(pool, entry)) {
        const char *template = pool->source ? pool->source->kind->name : "none";
        metrics_add(out, &pooled, LABELS(environment, isolation, template, "ready"),
                    pool->ready_count);
        metrics_add(out, &pooled, LABELS(environment, isolation, template, "preparing"),
                    pool->size - pool->ready_count);
    }
    for (size_t i = 0; i < CATALOG_SIZE; i++)
        metrics_add(out, &templates, LABELS(template_state_name(supply->catalog.entries[i].state)),
                    1);
}

void measure_queue(const struct queue *queue, struct metrics *out)
{
    metrics_add(out, &running, NO_LABELS, queue->running);
    metrics_add(out, &queued, NO_LABELS, queue->queued);
    metrics_add(out, &concurrency, NO_LABELS, queue->config->concurrency);
    metrics_add(out, &queue_size, NO_LABELS, queue->config->queue_size);
    for (enum template_state state = 0; state <= TEMPLATE_UNAVAILABLE; state++)
        metrics_add(out, &templates, LABELS(template_state_name(state)), 0);
    for (const struct supply *supply = TAILQ_FIRST(&queue->environments->supplies); supply;
         supply = TAILQ_NEXT(supply, entry))
        if (!supply->environment.is_for_job)
            measure_supply(supply, out);
    struct statvfs disk;
    if (fstatvfs(queue->environments->sources.store.shelves[SHELF_DISKS], &disk) == 0)
        metrics_add(out, &free_bytes, NO_LABELS, (double)disk.f_bavail * (double)disk.f_frsize);
}

void measure_boxes(const struct boxes *boxes, unsigned most, struct metrics *out)
{
    metrics_add(out, &max_sandboxes, NO_LABELS, most);
    metrics_add(out, &unread_stdin, NO_LABELS, (double)boxes_unread(boxes));
    for (enum box_state state = 0; state < BOX_STATE_COUNT; state++)
        metrics_add(out, &sandboxes, LABELS(box_state_names[state]), 0);
    for (const struct box *box = NULL; (box = boxes_next_of_any_key(boxes, box));) {
        struct box_facts facts = box_facts_of(box);
        const char *key = box_owner(box)->name;
        metrics_add(out, &sandboxes, LABELS(box_state_names[facts.state]), 1);
        metrics_add(out, &sandbox_memory, LABELS(key), (double)facts.memory_bytes);
        metrics_add(out, &sandbox_disk, LABELS(key), (double)facts.disk_bytes);
    }
}
