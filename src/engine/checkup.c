#include "engine/checkup.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/timer.h"
#include "engine/checks.h"

struct checkup {
    struct engine *engine;
    struct checkup_plan plan;
    struct event *step;
    size_t next;
    struct run *run; /* of the trial at hand, unless that was refused */
    struct buffer outcome;
    bool is_crowded_out;
};

static bool is_wanted(const struct checkup *checkup, const struct check *check)
{
    const struct offer *offers = engine_status_of(checkup->engine).isolations->offers;
    return check->isolation == ISOLATION_NATIVE ? offer_is_available(&offers[ISOLATION_NATIVE])
                                                : checkup->plan.covers_others;
}

static void conclude(void *context)
{
    struct checkup *checkup = context;
    struct check check = check_at(checkup->next++);
    const struct run_result *result = checkup->run ? run_result_of(checkup->run) : NULL;
    if (result) {
        buffer_add_span(&checkup->outcome, trial_outcome(result));
        checkup->is_crowded_out = result->status == RUN_BUSY;
    }
    struct evidence evidence = {.engine = checkup->engine,
                                .plan = &checkup->plan,
                                .result = result,
                                .outcome = buffer_text(&checkup->outcome)};
    if (checkup->is_crowded_out && checkup->plan.busy)
        checkup->next = check_count();
    else if (is_wanted(checkup, &check))
        check.judge(&check, &evidence);
    run_drop(&checkup->run);
    buffer_drop(&checkup->outcome);
    event_active(checkup->step, 0, 0);
}

static void submit(struct checkup *checkup, const struct check *check)
{
    AUTO(run_request_drop)
    struct run_request request = trial_request(checkup->engine, check->language, &check->trial);
    struct run_events events = {.done = conclude, .context = checkup};
    struct error err;
    request.isolation = check->isolation;
    if (engine_submit(checkup->engine, engine_default_key(checkup->engine), &request, events,
                      &checkup->run, &err) < 0) {
        buffer_add_text(&checkup->outcome, err.text);
        checkup->is_crowded_out = err.code == EBUSY;
    }
}

static void on_step(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct checkup *checkup = context;
    if (checkup->next == check_count()) {
        if (checkup->is_crowded_out && checkup->plan.busy)
            checkup->plan.busy(checkup->plan.context);
        else
            checkup->plan.done(checkup->plan.context);
        return;
    }
    struct check check = check_at(checkup->next);
    if (check.trial.code && is_wanted(checkup, &check))
        submit(checkup, &check);
    if (!checkup->run)
        conclude(checkup);
}

struct checkup *checkup_start(struct event_base *loop, struct engine *engine,
                              struct checkup_plan plan)
{
    struct checkup *checkup = NEW(struct checkup);
    *checkup = (struct checkup){.engine = engine, .plan = plan};
    checkup->step = event_new(loop, -1, 0, on_step, checkup);
    event_active(checkup->step, 0, 0);
    return checkup;
}

void checkup_drop(struct checkup **checkup)
{
    if (!*checkup)
        return;
    run_drop(&(*checkup)->run);
    buffer_drop(&(*checkup)->outcome);
    event_free((*checkup)->step);
    free(*checkup);
    *checkup = NULL;
}
