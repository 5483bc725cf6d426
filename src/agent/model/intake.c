#include "agent/model/intake.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "base/memory.h"
#include "base/work.h"

/* At worst a few milliseconds' work. */
#define SMALL_SIZE (128 * KIB)
#define MAX_MODEL_SIZE (4 * KIB)

struct intake {
    TAILQ_ENTRY(intake) entry;
    struct intakes *intakes;
    enum model_api api;
    char *imposed_model;
    char *usual_model;
    bool needs_usage;
    struct intake_result result;
    void (*done)(void *context, struct intake_result *result); /* NULL once it is dropped */
    void *context;
};

struct intakes {
    struct event_base *loop;
    TAILQ_HEAD(, intake) waiting;
    struct intake *current; /* the thread's. It stays so even if it is dropped */
    struct work *work;
};

void intake_result_drop(struct intake_result *result)
{
    buffer_drop(&result->body);
    buffer_drop(&result->rewritten);
    string_drop(&result->model);
}

/* The new members come last, as a server that ignores their case would take the last. */
static void rewrite(struct intake_result *result, const char *model)
{
    struct buffer *out = &result->rewritten;
    AUTO(string_drop)
    char *replaced =
        string_format("%s%s%s", model ? "model" : "", model && result->asks_for_usage ? " " : "",
                      result->asks_for_usage ? "stream_options" : "");
    buffer_add_text(out, "{");
    json_write_members_except(out, result->form.request, replaced);
    if (model)
        json_write_text_member(out, "model", model);
    if (result->asks_for_usage)
        json_write_span_member(out, "stream_options", span_of("{\"include_usage\":true}"));
    buffer_add_text(out, "}");
}

static void examine(struct intake *intake)
{
    struct intake_result *result = &intake->result;
    const struct call_form *form = &result->form;
    if (call_form_read(intake->api, &result->body, &result->form, &result->failure) < 0)
        return;
    if (form->model.size > MAX_MODEL_SIZE) {
        (void)error_set(&result->failure, EBADMSG, "model: must be a name of at most 4 KiB");
        return;
    }
    AUTO(string_drop) char *asked = json_copy_string(form->model);
    const char *imposed = intake->imposed_model ?: asked ? NULL : intake->usual_model;
    result->model = string_copy(imposed ?: asked);
    result->asks_for_usage =
        intake->needs_usage && form->api == API_CHAT && form->streams && !form->wants_usage;
    if (imposed || result->asks_for_usage)
        rewrite(result, imposed);
}

static void conclude(struct intake *intake)
{
    if (intake->done)
        intake->done(intake->context, &intake->result);
    intake_result_drop(&intake->result);
    free(intake->imposed_model);
    free(intake->usual_model);
    free(intake);
}

static void examine_current(void *intakes)
{
    examine(((struct intakes *)intakes)->current);
}

static void on_examined(void *context);

static bool start_thread(struct intakes *intakes, struct intake *intake)
{
    intakes->current = intake;
    intakes->work = work_start(
        intakes->loop,
        (struct work_task){.perform = examine_current, .done = on_examined, .data = intakes});
    if (!intakes->work)
        intakes->current = NULL;
    return intakes->work != NULL;
}

static void on_examined(void *context)
{
    struct intakes *intakes = context;
    work_join(&intakes->work);
    conclude(intakes->current);
    intakes->current = NULL;
    for (struct intake *next; !intakes->current && (next = TAILQ_FIRST(&intakes->waiting));) {
        TAILQ_REMOVE(&intakes->waiting, next, entry);
        if (!start_thread(intakes, next)) {
            examine(next);
            conclude(next);
        }
    }
}

struct intakes *intakes_new(struct event_base *loop)
{
    struct intakes *intakes = NEW(struct intakes);
    intakes->loop = loop;
    TAILQ_INIT(&intakes->waiting);
    return intakes;
}

void intakes_drop(struct intakes **intakes)
{
    struct intakes *dropped = *intakes;
    *intakes = NULL;
    if (dropped && dropped->current) {
        work_join(&dropped->work);
        conclude(dropped->current);
    }
    free(dropped);
}

struct intake *intake_start(struct intakes *intakes, struct intake_order order)
{
    struct intake *intake = NEW(struct intake);
    *intake = (struct intake){.intakes = intakes,
                              .api = order.api,
                              .imposed_model = string_copy(order.terms.imposed_model),
                              .usual_model = string_copy(order.terms.usual_model),
                              .needs_usage = order.terms.needs_usage,
                              .result.body = buffer_take(order.body),
                              .done = order.done,
                              .context = order.context};
    bool is_large = intake->result.body.size > SMALL_SIZE;
    if (is_large && intakes->current) {
        TAILQ_INSERT_TAIL(&intakes->waiting, intake, entry);
        return intake;
    }
    if (is_large && start_thread(intakes, intake))
        return intake;
    examine(intake);
    conclude(intake);
    return NULL;
}

void intake_drop(struct intake **intake)
{
    struct intake *dropped = *intake;
    *intake = NULL;
    if (!dropped)
        return;
    dropped->done = NULL;
    if (dropped == dropped->intakes->current)
        return;
    TAILQ_REMOVE(&dropped->intakes->waiting, dropped, entry);
    conclude(dropped);
}
