/* The two things that a step can wait for: a run in a sandbox of its own, and a thread. */
#include <event2/event.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "base/work.h"
#include "build_info.h"
#include "engine/job/job.h"

#define DISK_WATCH_US 100000

/* Standard error is kept for the failure's message. */
static void on_output(void *context)
{
    struct job *job = context;
    struct span out = buffer_span(&run_result_of(job->run)->out);
    if (out.size == job->out_passed)
        return;
    buffer_add_span(&job->outcome.progress, span_from(out, job->out_passed));
    job->out_passed = out.size;
    if (job->events.progress)
        job->events.progress(job->events.context);
}

static struct limits limits_of(const struct engine_config *config)
{
    return (struct limits){.value = {
                               [LIMIT_TIMEOUT_S] = config->install.timeout_s,
                               [LIMIT_CPU_S] = limit_rules[LIMIT_CPU_S].most,
                               [LIMIT_MEMORY_MB] = config->install.memory_mb,
                               [LIMIT_PROCESSES] = 1024,
                               [LIMIT_DISK_MB] = config->install.memory_mb,
                               [LIMIT_OPEN_FILES] = 4096,
                               [LIMIT_OUTPUT_KB] = 16 * KIB,
                           }};
}

int job_run(struct job *job, struct environment *environment, struct run_request *request,
            struct error *err)
{
    AUTO(run_request_drop) struct run_request wanted = *request;
    *request = (struct run_request){0};
    environment->is_for_job = true;
    struct supply *supply = environments_open_private(job->jobs->environments, environment, err);
    if (!supply)
        return error_result(err);
    wanted.limits = limits_of(job->jobs->config);
    wanted.allowed = &job->network;
    job->out_passed = 0;
    job->run = queue_submit_for_job(
        job->jobs->queue, supply, &wanted,
        (struct run_events){.output = on_output, .done = job_resume, .context = job});
    return STEP_WAITING;
}

static void perform(void *context)
{
    struct job *job = context;
    if (job->perform(job, &job->work_error) == 0)
        job->work_error.code = 0;
}

int job_offload(struct job *job, int (*task)(struct job *job, struct error *err), struct error *err)
{
    job->perform = task;
    job->work = work_start(job->jobs->environments->terms.loop,
                           (struct work_task){.perform = perform, .done = job_resume, .data = job});
    return job->work ? STEP_WAITING : error_set(err, EBUSY, "cannot start a thread; try again");
}

void job_check_disk(UNUSED int fd, UNUSED short what, void *context)
{
    struct job *job = context;
    struct error why = {0};
    if (store_check_space(job_store(job), &why) == 0 &&
        store_free_bytes(job_store(job)) < job->least_free_bytes)
        (void)error_set(
            &why, EIO,
            "it took more than %u MiB of disk; install less, or raise the setting install.disk_mb",
            job->jobs->config->install.disk_mb);
    if (why.code != 0)
        job_interrupt(job, &why);
}

void job_watch_disk(struct job *job, bool limit_growth)
{
    uint64_t left = store_free_bytes(job_store(job));
    uint64_t allowance = (uint64_t)job->jobs->config->install.disk_mb * MIB;
    job->least_free_bytes = limit_growth && left > allowance ? left - allowance : 0;
    (void)event_add(job->disk_watch, &(struct timeval){.tv_usec = DISK_WATCH_US});
}

int job_allow_hosts(struct job *job, struct span hosts, struct error *err)
{
    policy_drop(&job->network);
    job->network = policy_copy(job->jobs->config->install.network);
    for (struct span entry; span_split(&hosts, '\0', &entry);) {
        const char *colon = memrchr(entry.data, ':', entry.size);
        double port = 0;
        if (!colon || !span_to_number(span_of(colon + 1), &port) || port < 1 || port > UINT16_MAX)
            return error_set(err, EINVAL, "\"%.*s\" has no usable port", SPAN_FORMAT(entry));
        if (policy_trust(&job->network, (struct span){entry.data, (size_t)(colon - entry.data)},
                         (uint16_t)port, err) < 0)
            return error_context(err, "the index or registry");
    }
    return 0;
}

static struct span last_line(struct span text)
{
    struct span last = {0};
    for (struct span line; span_split(&text, '\n', &line);)
        last = span_trim(line).size > 0 ? span_trim(line) : last;
    return last;
}

int job_check_run(const struct run_result *result, struct error *err)
{
    static const char *const settings[] = {
        [RUN_TIMEOUT] = "timeout_s", [RUN_MEMORY_LIMIT] = "memory_mb"};
    if (result->status == RUN_OK)
        return 0;
    if (result->status == RUN_TIMEOUT || result->status == RUN_MEMORY_LIMIT)
        return error_set(err, EIO, "it reached the setting install.%s; raise that",
                         settings[result->status]);
    struct span words = last_line(buffer_span(&result->err));
    if (!span_is(buffer_span(&result->error_type), "nonzero_exit") || words.size == 0)
        words = buffer_span(&result->error_message);
    AUTO(buffer_drop) struct buffer message = {0};
    buffer_add_span(&message, words);
    /* The cause, more likely than not, and so not to be cut off. */
    if (result->refused_hosts.count > 0) {
        buffer_truncate(&message, utf8_complete_size((struct span){
                                      words.data, words.size < 160 ? words.size : 160}));
        buffer_add_text(&message, "; ");
        refused_host_write(&message, &result->refused_hosts.items[0]);
    }
    return error_set(err, EIO, "%s", buffer_text(&message));
}

struct environment job_tool_environment(const struct job *job, const char *store_path)
{
    struct environment tools = environment_make(&job->jobs->environments->sources,
                                                &(struct record){.name = "tools"}, NULL);
    tools.as_root = true;
    buffer_drop(&tools.node_modules);
    buffer_drop(&tools.host_paths);
    if (HUTCH_LIBRARY_FOLDER[0])
        buffer_add_entry(&tools.host_paths, HUTCH_LIBRARY_FOLDER);
    buffer_printf(&tools.writable_folders, "%s:" GUEST_DRAFT "%c", store_path, 0);
    return tools;
}
