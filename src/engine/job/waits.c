/* The two things that a step can wait for: a run in a sandbox of its own, and a thread. */
#include <event2/event.h>
#include <string.h>

#include "base/memory.h"
#include "base/work.h"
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

int job_run(struct job *job, struct environment *environment, struct run_request *request,
            struct error *err)
{
    struct run_events events = {.output = on_output, .done = job_resume, .context = job};
    request->allowed = &job->network;
    job->out_passed = 0;
    job->run = tool_run(job->jobs->queue, environment, request, events, err);
    return job->run ? STEP_WAITING : error_result(err);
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
    return installer_trust_hosts(&job->network, hosts, err);
}
