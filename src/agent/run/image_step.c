/* Finds the environment that has a task's image, or makes one. */
#include <inttypes.h>

#include "agent/run/parts.h"
#include "base/memory.h"
#include "engine/jobs.h"

static void on_progress(void *context)
{
    struct runner *runner = context;
    struct span progress = buffer_span(&job_outcome_of(runner->job)->progress);
    struct span fresh = span_from(progress, runner->job_passed);
    runner->job_passed = progress.size;
    runner_log(runner, fresh);
}

static void on_done(void *context)
{
    struct runner *runner = context;
    struct error failure = job_outcome_of(runner->job)->error;
    step_conclude(runner, failure.code ? &failure : NULL);
}

int image_check_right(const struct agents *agents, const struct key *key, const char *image,
                      struct error *err)
{
    if (!image || engine_environment_of_image(agents->engine, image))
        return 0;
    return key_check_right(key, RIGHT_ADMIN, "fetch an image that no environment has yet", err);
}

static int begin(struct runner *runner, struct error *err)
{
    struct agent_request *request = &runner->request;
    const char *environment = engine_environment_of_image(runner->agents->engine, request->image);
    if (environment) {
        request->box.run.environment = span_copy(span_of(environment));
        claim_release(runner, NULL);
        return STEP_DONE;
    }
    if (image_check_right(runner->agents, runner->run->owner, request->image, err) < 0)
        return error_result(err);
    AUTO(change_drop)
    struct change change = {
        .kind = CHANGE_CREATE,
        .name = string_format("image-%016" PRIx64, span_hash(span_of(request->image))),
        .image = span_copy(span_of(request->image)),
        .is_operators = request->is_operators};
    if (claim_take(runner, change.name) == STEP_WAITING)
        return STEP_WAITING;
    struct job_events events = {.progress = on_progress, .done = on_done, .context = runner};
    if (jobs_submit(engine_jobs(runner->agents->engine), &change, events, &runner->job, err) < 0)
        return err->code == EBUSY ? STEP_LATER : error_result(err);
    return STEP_WAITING;
}

static int end(struct runner *runner, UNUSED struct error *err)
{
    runner->request.box.run.environment = span_copy(span_of(runner->claim));
    claim_release(runner, NULL);
    return STEP_DONE;
}

void plan_image(struct runner *runner)
{
    if (runner->request.image)
        runner_add_step(runner, (struct step){.name = "image", .begin = begin, .end = end});
}
