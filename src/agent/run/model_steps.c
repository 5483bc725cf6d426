/* A run's model service. */
#include <stdlib.h>
#include <string.h>

#include "agent/run/parts.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"

static struct standing_model *find_standing(const struct agents *agents, const char *sandbox)
{
    struct standing_model *standing = sandbox ? LIST_FIRST(&agents->standing) : NULL;
    while (standing && strcmp(standing->sandbox.text, sandbox) != 0)
        standing = LIST_NEXT(standing, entry);
    return standing;
}

/* Those whose sandbox is gone, or all. */
static void sweep_standing(struct agents *agents, bool all)
{
    for (struct standing_model *next, *standing = LIST_FIRST(&agents->standing); standing;
         standing = next) {
        struct box *box = NULL;
        next = LIST_NEXT(standing, entry);
        if (!all && boxes_find(engine_boxes(agents->engine), standing->spec.tags.owner,
                               span_of(standing->sandbox.text), &box, &(struct error){0}) == 0)
            continue;
        LIST_REMOVE(standing, entry);
        model_service_drop(&standing->service);
        model_spec_drop(&standing->spec);
        free(standing);
    }
}

void standing_models_drop(struct agents *agents)
{
    sweep_standing(agents, true);
}

int model_settle_request(struct agents *agents, struct agent_request *request, struct error *err)
{
    struct model_spec *spec = &request->model;
    const struct standing_model *standing = find_standing(agents, request->sandbox);
    if (standing && !request->has_model) {
        struct model_spec inherited = model_spec_copy(&standing->spec);
        struct model_tags others = inherited.tags;
        inherited.tags = spec->tags;
        spec->tags = others;
        model_spec_drop(spec);
        *spec = inherited;
        request->has_model = true;
    }
    spec->port = spec->port ?: (uint16_t)request->recipe.model_port;
    if (spec->mode != MODEL_PROXY || (!request->has_model && !request->task))
        return 0;
    struct upstream_choice choice = {model_spec_name(agents->models, spec), spec->url, spec->key};
    if (upstreams_check(models_upstreams(agents->models), choice, err) == 0 &&
        upstream_check_right(spec->tags.owner, spec->url, err) == 0)
        request->has_model = true;
    else if (request->has_model || request->recipe.uses_model)
        return error_context(err, "model");
    return 0;
}

static void on_ready(void *context, const struct error *failure)
{
    struct runner *runner = context;
    if (runner->is_waiting && runner_step(runner)->begin == model_begin)
        step_conclude(runner, failure);
}

static void on_waiting(void *context, bool is_waiting)
{
    runner_await_controller(context, is_waiting);
}

static void on_recorded(void *context)
{
    const struct runner *runner = context;
    event_active(runner->news, 0, 0);
}

static void on_exhausted(void *context, const char *reason, const char *message)
{
    struct runner *runner = context;
    if (!runner->agent_has_run)
        step_stop(runner, AGENT_ERROR, reason, message);
}

int model_begin(struct runner *runner, struct error *err)
{
    struct agents *agents = runner->agents;
    int entered = runner->request.has_model ? sandbox_enter(runner, err) : STEP_DONE;
    if (!runner->request.has_model || entered != STEP_DONE)
        return entered;
    struct standing_model *standing = find_standing(agents, runner->sandbox.text);
    if (standing)
        model_service_drop(&standing->service);
    struct model_service_events events = {.ready = on_ready,
                                          .waiting = on_waiting,
                                          .recorded = on_recorded,
                                          .exhausted = on_exhausted,
                                          .context = runner};
    AUTO(fd_drop) int folder = archive_open_folder(agents->shelf, runner->run->id.text);
    if (model_service_open(agents->models, runner->visit.box, &runner->request.model, events,
                           &runner->service, err) < 0 ||
        models_link_recording(agents->models, runner->run->owner,
                              span_of(model_service_id(runner->service)), folder,
                              AGENT_TRAJECTORY_PART, err) < 0)
        return error_result(err);
    return STEP_WAITING;
}

void model_announce_end(struct runner *runner, const struct outcome *outcome)
{
    if (runner->has_announced_end || !runner->request.task)
        return;
    runner->has_announced_end = true;
    runner->awaits_controller = false;
    bool has_exited = outcome->has_exit_code && outcome->status <= AGENT_ERROR;
    struct model_end end = {.reason = has_exited ? "exited" : outcome->type,
                            .has_exit_code = outcome->has_exit_code,
                            .exit_code = outcome->exit_code};
    if (!runner->service) {
        models_announce_end(runner->agents->models, &runner->request.model.tags, end);
        return;
    }
    model_service_end(runner->service, end);
    runner->model_usage = model_service_usage(runner->service);
    /* So that nothing that the agent has left behind can make more calls. */
    model_service_drop(&runner->service);
}

void model_release(struct runner *runner)
{
    struct agents *agents = runner->agents;
    if (!runner->service || runner->outcome.status != AGENT_OK) {
        model_service_drop(&runner->service);
        return;
    }
    sweep_standing(agents, false);
    struct standing_model *standing = NEW(struct standing_model);
    *standing = (struct standing_model){.sandbox = runner->sandbox,
                                        .spec = model_spec_copy(&runner->request.model),
                                        .service = runner->service};
    model_service_listen(runner->service, (struct model_service_events){0});
    runner->service = NULL;
    LIST_INSERT_HEAD(&agents->standing, standing, entry);
}
