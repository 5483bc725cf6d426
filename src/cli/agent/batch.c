/*
 * Runs a file of tasks, with a thread for each run under way. The server remembers the runs by
 * their tags, so resuming is asking for all of them again.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/random.h"
#include "cli/agent/parts.h"
#include "cli/terminal.h"

#define USUAL_CONCURRENCY 4
#define MAX_CONCURRENCY 1000
#define BAR_WIDTH 20
#define NAME_DIGITS 6

struct batch {
    struct agent_client client;
    struct task_list tasks;
    char *name;
    bool resumes;
    bool draws;
    double began_ms;
    size_t total;

    pthread_mutex_t lock; /* for the rest, and for both outputs */
    pthread_cond_t changed;
    size_t next_task;
    unsigned next_sample;
    unsigned workers;
    size_t ended;
    size_t failed;
    size_t scored;
    size_t passed;
    size_t resumed;
    struct error fault; /* its code is set once there is no use in going on */
};

static void batch_drop(struct batch *batch)
{
    client_drop(&batch->client);
    task_list_drop(&batch->tasks);
    string_drop(&batch->name);
}

static void add_tally(const struct batch *batch, struct buffer *out)
{
    buffer_printf(out, "%zu/%zu ended, %zu failed", batch->ended, batch->total, batch->failed);
    if (batch->scored > 0)
        buffer_printf(out, ", %zu of %zu scores passed", batch->passed, batch->scored);
}

static void add_time(struct buffer *out, double ms)
{
    unsigned long seconds = (unsigned long)(ms / 1e3);
    buffer_printf(out, "%lu:%02lu:%02lu", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

static void erase_bar(const struct batch *batch)
{
    if (batch->draws)
        (void)fputs("\r\033[K", stderr);
}

static void draw_bar(const struct batch *batch)
{
    AUTO(buffer_drop) struct buffer line = {0};
    double spent_ms = clock_ms() - batch->began_ms;
    buffer_add_text(&line, "[");
    for (size_t i = 0; i < BAR_WIDTH; i++)
        buffer_add_text(&line, i < batch->ended * BAR_WIDTH / batch->total ? "#" : "-");
    buffer_add_text(&line, "] ");
    add_tally(batch, &line);
    buffer_add_text(&line, "; ");
    add_time(&line, spent_ms);
    if (batch->ended > batch->resumed) {
        buffer_add_text(&line, ", left ");
        add_time(&line, spent_ms * (double)(batch->total - batch->ended) /
                            (double)(batch->ended - batch->resumed));
    }
    (void)fprintf(stderr, "\r%.*s\033[K", terminal_measure().columns - 1, line.data);
}

/* NULL once there are no more. */
static const struct batch_task *take_next(struct batch *batch, unsigned *sample)
{
    const struct batch_task *task = NULL;
    (void)pthread_mutex_lock(&batch->lock);
    if (batch->next_task < batch->tasks.count && !batch->fault.code &&
        !client_is_interrupted(&batch->client)) {
        task = &batch->tasks.items[batch->next_task];
        *sample = batch->next_sample;
        batch->next_sample = (batch->next_sample + 1) % task->samples;
        batch->next_task += batch->next_sample == 0;
    }
    (void)pthread_mutex_unlock(&batch->lock);
    return task;
}

static void ignore_event(UNUSED void *context, UNUSED struct span name, UNUSED struct span data)
{
}

/* Returns 1 if it had ended before. */
static int run_one(struct batch *batch, const struct batch_task *task, unsigned sample,
                   struct buffer *run, struct error *err)
{
    const struct invocation *invocation = batch->client.invocation;
    AUTO(buffer_drop) struct buffer own = {0};
    buffer_add(&own, task->fields.data, task->fields.size - 1);
    json_write_text_member(&own, "batch", batch->name);
    json_write_text_member(&own, "task_id", task->id);
    buffer_printf(&own, ",\"sample\":%u,\"resume\":%s}", sample, batch->resumes ? "true" : "false");
    if (client_submit(&batch->client, (struct remote_request){.path = "/v1/agent-runs"},
                      buffer_span(&own), task->project ?: invocation_option(invocation, "project"),
                      run, err) < 0)
        return error_result(err);
    if (json_string_is(json_get(buffer_span(run), "state"), "ended"))
        return batch->resumes;
    AUTO(buffer_drop) struct buffer started = buffer_take(run);
    AUTO(string_drop) char *id = json_copy_string(json_get(buffer_span(&started), "id"));
    AUTO(string_drop) char *route = run_route(id, "/events?offset=1000000000000");
    client_adopt(&batch->client, buffer_span(&started));
    /* As events, since their heartbeat keeps proxies from giving up. */
    int result =
        remote_call(&invocation->settings,
                    &(struct remote_request){.path = route, .hear = ignore_event}, run, err);
    client_release(&batch->client, buffer_span(&started));
    return result;
}

static void count_ending(struct batch *batch, const struct batch_task *task, unsigned sample,
                         struct span run)
{
    struct span score = json_get(json_get(run, "score"), "status");
    AUTO(string_drop) char *ending = describe_ending(run);
    batch->ended++;
    batch->failed += !json_string_is(json_get(run, "status"), "ok");
    batch->scored += score.size > 0;
    batch->passed += json_string_is(score, "ok");
    log_info("[%zu/%zu] %s, sample %u: %s", batch->ended, batch->total, task->id, sample, ending);
    if (fwrite(run.data, 1, run.size, stdout) != run.size || putchar('\n') == EOF ||
        fflush(stdout) != 0)
        (void)error_errno(&batch->fault, "cannot write the results");
}

/* So that the results have a line for every sample. */
static void write_refusal(const struct batch *batch, const struct batch_task *task, unsigned sample,
                          const struct error *why, struct buffer *out)
{
    buffer_printf(out, "{\"id\":null,\"sample\":%u", sample);
    json_write_text_member(out, "batch", batch->name);
    json_write_text_member(out, "task_id", task->id);
    buffer_add_text(out, ",\"status\":\"error\",\"score\":null,\"patch\":null,\"error\":{"
                         "\"type\":\"refused\",\"step\":null");
    json_write_text_member(out, "message", why->text);
    buffer_add_text(out, "}}");
}

static void *work(void *context)
{
    struct batch *batch = context;
    unsigned sample = 0;
    for (const struct batch_task *task; (task = take_next(batch, &sample));) {
        AUTO(buffer_drop) struct buffer run = {0};
        struct error err;
        int result = run_one(batch, task, sample, &run, &err);
        if (result == -EINVAL)
            write_refusal(batch, task, sample, &err, &run);
        (void)pthread_mutex_lock(&batch->lock);
        erase_bar(batch);
        batch->resumed += result > 0;
        if (result >= 0 || result == -EINVAL)
            count_ending(batch, task, sample, buffer_span(&run));
        else if (result != -ECANCELED && !batch->fault.code)
            batch->fault = err;
        (void)pthread_cond_signal(&batch->changed);
        (void)pthread_mutex_unlock(&batch->lock);
    }
    (void)pthread_mutex_lock(&batch->lock);
    batch->workers--;
    (void)pthread_cond_signal(&batch->changed);
    (void)pthread_mutex_unlock(&batch->lock);
    return NULL;
}

static void run_workers(struct batch *batch, unsigned concurrency)
{
    pthread_t threads[MAX_CONCURRENCY];
    (void)pthread_mutex_lock(&batch->lock);
    while (batch->workers < concurrency && batch->workers < batch->total && !batch->fault.code) {
        if ((errno = pthread_create(&threads[batch->workers], NULL, work, batch)) != 0)
            (void)error_errno(&batch->fault, "lower --concurrency; cannot start a thread");
        else
            batch->workers++;
    }
    unsigned count = batch->workers;
    while (batch->workers > 0) {
        if (batch->draws)
            draw_bar(batch);
        struct timespec next = timespec_of_us(wall_clock_us() + 1000000);
        (void)pthread_cond_timedwait(&batch->changed, &batch->lock, &next);
    }
    erase_bar(batch);
    (void)pthread_mutex_unlock(&batch->lock);
    while (count > 0)
        (void)pthread_join(threads[--count], NULL);
}

/* Sets *out to the batch of the newest run that passes the query and whose batch begins so. */
static int find_batch(const struct settings *settings, const char *query, const char *start,
                      char **out, struct error *err)
{
    AUTO(string_drop) char *cursor = NULL;
    do {
        AUTO(buffer_drop) struct buffer route = {0};
        AUTO(buffer_drop) struct buffer page = {0};
        buffer_printf(&route, "/v1/agent-runs?limit=1000%s%s", query, cursor ? "&after=" : "");
        remote_add_escaped(&route, span_of(cursor));
        if (remote_call(settings, &(struct remote_request){.path = route.data}, &page, err) < 0)
            return error_result(err);
        struct span rest = json_or_empty(json_get(buffer_span(&page), "runs"), JSON_IS_ARRAY);
        for (struct span run; json_next_element(&rest, &run); string_drop(out))
            if ((*out = json_copy_string(json_get(run, "batch"))) &&
                span_starts_with(span_of(*out), start))
                return 0;
        string_drop(&cursor);
        cursor = json_copy_string(json_get(buffer_span(&page), "next"));
    } while (cursor);
    return 0;
}

static int take_given_name(struct batch *batch, const char *name, struct error *err)
{
    AUTO(buffer_drop) struct buffer query = {0};
    AUTO(string_drop) char *found = NULL;
    if (span_trim(span_of(name)).size == 0 || strlen(name) > MODEL_MAX_TAG)
        return error_set(err, EINVAL, "--batch takes a name of 1 to %d bytes", MODEL_MAX_TAG);
    buffer_add_text(&query, "&batch=");
    remote_add_escaped(&query, span_of(name));
    if (find_batch(&batch->client.invocation->settings, query.data, "", &found, err) < 0)
        return error_result(err);
    if (found && !batch->resumes)
        return error_set(err, EINVAL,
                         "the batch %s has runs already; add --resume, or choose another name",
                         name);
    batch->name = span_copy(span_of(name));
    return 0;
}

/* Its first part stands for the file, the agent and the model, so that --resume can find it. */
static int choose_name(struct batch *batch, const char *path, struct error *err)
{
    const struct invocation *invocation = batch->client.invocation;
    AUTO(string_drop) char *whole = realpath(path, NULL);
    AUTO(string_drop)
    char *identity = string_format("%s\n%s\n%s", whole ?: path, invocation->operand,
                                   invocation_option(invocation, "model") ?: "");
    AUTO(buffer_drop) struct buffer name = {0};
    buffer_printf(&name, "batch-%08" PRIx32 "-", (uint32_t)span_hash(span_of(identity)));
    if (batch->resumes && find_batch(&invocation->settings, "", name.data, &batch->name, err) < 0)
        return error_result(err);
    if (batch->resumes && !batch->name)
        log_warning(
            "there is no earlier batch of this file, agent and model, so all tasks are run");
    random_add_hex(&name, NAME_DIGITS);
    batch->name = batch->name ?: buffer_take(&name).data;
    return 0;
}

/* Otherwise every task would be refused in the same words. */
static int check_agent(const struct batch *batch, struct error *err)
{
    struct span shared = buffer_span(&batch->client.shared);
    AUTO(buffer_drop) struct buffer route = {0};
    if (json_get(shared, "recipe").size > 0)
        return 0;
    buffer_add_text(&route, "/v1/agents/");
    remote_add_escaped(&route, span_of(batch->client.invocation->operand));
    return remote_call(&batch->client.invocation->settings,
                       &(struct remote_request){.path = route.data}, NULL, err);
}

int batch_run(const struct invocation *invocation, struct error *err)
{
    const char *path = invocation_option(invocation, "tasks");
    const char *name = invocation_option(invocation, "batch");
    AUTO(batch_drop)
    struct batch batch = {.resumes = invocation_option(invocation, "resume"),
                          .draws = isatty(STDERR_FILENO),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    unsigned samples = 1;
    unsigned concurrency = USUAL_CONCURRENCY;
    if (read_count_option(invocation, "samples", MAX_SAMPLES, &samples, err) < 0 ||
        read_count_option(invocation, "concurrency", MAX_CONCURRENCY, &concurrency, err) < 0 ||
        task_list_read(path, samples, &batch.tasks, err) < 0 ||
        client_open(&batch.client, invocation, err) < 0 || client_prepare(&batch.client, err) < 0 ||
        check_agent(&batch, err) < 0 ||
        (name ? take_given_name(&batch, name, err) : choose_name(&batch, path, err)) < 0)
        return error_result(err);
    for (size_t i = 0; i < batch.tasks.count; i++)
        batch.total += batch.tasks.items[i].samples;
    log_info("%s has %zu runs, %u at a time", batch.name, batch.total, concurrency);
    batch.began_ms = clock_ms();
    run_workers(&batch, concurrency);

    AUTO(buffer_drop) struct buffer tally = {0};
    bool is_interrupted = client_is_interrupted(&batch.client);
    add_tally(&batch, &tally);
    if (batch.fault.code)
        log_error("%s", batch.fault.text);
    log_info("%s%s", tally.data,
             batch.fault.code || is_interrupted ? "; add --resume to go on" : "");
    return batch.fault.code ? EXIT_HUTCH_FAILED
           : is_interrupted ? EXIT_CANCELLED
                            : batch.failed > 0;
}
