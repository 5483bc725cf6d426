#include "agent/plan/steps.h"

#include <stdlib.h>

#include "agent/plan/reference.h"
#include "agent/plan/salvage.h"
#include "base/clock.h"
#include "base/memory.h"

/* How many bytes of results one step's references may walk through. */
#define MAX_WALK (64 * MIB)
#define CONTAINERS (TYPE_BIT(JSON_IS_ARRAY) | TYPE_BIT(JSON_IS_OBJECT))

/* A plan is checked in one turn of the event loop, so its steps share one allowance of time. */
struct draft {
    const struct steps *earlier;
    double deadline_ms; /* on the CPU's clock */
};

static int check_time(const struct draft *draft, struct error *err)
{
    if (cpu_clock_ms() > draft->deadline_ms)
        return error_set(err, E2BIG, "the plan is too costly to check; make it smaller");
    return 0;
}

static const struct step *step_with_id(const struct steps *steps, size_t id)
{
    for (size_t i = 0; i < steps->count; i++)
        if (steps->items[i].id == id)
            return &steps->items[i];
    return NULL;
}

static unsigned types_of_reference(const void *earlier, struct span string)
{
    AUTO(reference_drop) struct reference reference = {0};
    const struct step *source =
        reference_read(string, &reference) ? step_with_id(earlier, reference.step) : NULL;
    return source ? schema_types_at(source->feature->result, buffer_span(&reference.path)) : 0;
}

/* Leaves each reference in its place. */
static int check_reference(void *context, struct span string, const struct reference *reference,
                           struct span *value, struct error *err)
{
    const struct draft *draft = context;
    const struct step *source = step_with_id(draft->earlier, reference->step);
    if (!source)
        return error_set(err, EINVAL, "%.*s does not refer to an earlier step",
                         SPAN_FORMAT(string));
    if (!schema_types_at(source->feature->result, buffer_span(&reference->path)))
        return error_set(err, EINVAL, "%.*s cannot exist, given the returnType of %s",
                         SPAN_FORMAT(string), source->feature->name);
    *value = string;
    return check_time(draft, err);
}

static int check_code(struct span args, struct error *err)
{
    AUTO(buffer_drop) struct buffer code = {0};
    (void)json_read_string(json_get(args, "code"), &code);
    if (span_starts_with(buffer_span(&code), REFERENCE_MARK))
        return error_set(err, EINVAL,
                         "code must be source text; pass earlier results in \"arguments\"");
    if (!python_defines_main(span_trim(buffer_span(&code))))
        return error_set(err, EINVAL, "code must have `def main(` at the start of a line");
    return 0;
}

static int check_args(struct draft *draft, const struct step *step, struct error *err)
{
    AUTO(buffer_drop) struct buffer copy = {0};
    struct span args = buffer_span(&step->args);
    struct placeholders references = {.types_of = types_of_reference, .context = draft->earlier};
    if (json_type_of(args) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "must be an object");
    if (check_time(draft, err) < 0 ||
        references_replace(args, check_reference, draft, &copy, err) < 0 ||
        schema_check(step->feature->args, args, &references, err) < 0)
        return error_result(err);
    return step->feature->type == FEATURE_INTERPRETER ? check_code(args, err) : 0;
}

static int find_feature(const struct plan_request *request, struct span name, struct step *step,
                        struct error *err)
{
    AUTO(buffer_drop) struct buffer names = {0};
    for (size_t i = 0; i < request->feature_count; i++) {
        step->feature = &request->features[i];
        if (json_string_is(name, step->feature->name))
            return 0;
        buffer_printf(&names, "%s%s", i ? ", " : "", step->feature->name);
    }
    return error_set(err, EINVAL, "functionName %.*s%s; use one of: %s", SPAN_FORMAT(name),
                     name.size > 0 ? " is unknown" : "is missing", buffer_text(&names));
}

static int read_step(const struct plan_request *request, struct draft *draft, struct span object,
                     struct step *step, struct error *err)
{
    if (json_type_of(object) != JSON_IS_OBJECT)
        return error_set(err, EINVAL, "must be an object with id, functionName and args");
    const struct steps *earlier = draft->earlier;
    struct span id = json_get(object, "id");
    step->id = earlier->count + 1;
    if ((id.size > 0 && !reference_read_index(id, &step->id)) || step->id == 0 ||
        step_with_id(earlier, step->id))
        return error_set(err, EINVAL, "id must be a number of its own, counting from 1");
    if (find_feature(request, json_get(object, "functionName"), step, err) < 0)
        return error_result(err);
    struct span args = json_get(object, "args");
    buffer_add_span(&step->args, json_type_of(args) == JSON_IS_NULL ? span_of("{}") : args);
    step->thought = json_copy_string(json_get(object, "thought"));
    return check_args(draft, step, err) < 0 ? error_context(err, "args") : 0;
}

/* Structured output needs an object around the array, and a lone step often comes without one. */
static struct span list_in(struct buffer *json)
{
    struct span value = buffer_span(json);
    if (json_get(value, "functionName").size > 0) {
        AUTO(buffer_drop) struct buffer lone = buffer_take(json);
        buffer_printf(json, "[%s]", buffer_text(&lone));
        return buffer_span(json);
    }
    return json_or_empty(json_type_of(value) == JSON_IS_OBJECT ? json_get(value, "steps") : value,
                         JSON_IS_ARRAY);
}

int steps_read(const struct plan_request *request, struct span reply, struct steps *out,
               struct error *err)
{
    AUTO(buffer_drop) struct buffer json = {0};
    if (salvage_json(reply, CONTAINERS, &json, err) < 0)
        return error_result(err);
    struct draft draft = {.earlier = out, .deadline_ms = cpu_clock_ms() + MAX_CHECK_CPU_MS};
    for (struct span rest = list_in(&json), object; json_next_element(&rest, &object);) {
        if (out->count == MAX_STEPS)
            return error_set(err, EINVAL, "a plan may have at most %d steps", MAX_STEPS);
        struct step step = {0};
        int result = read_step(request, &draft, object, &step, err);
        APPEND(out->items, out->count) = step;
        if (result < 0)
            return error_context(err, "step %zu", out->count);
    }
    return out->count > 0 ? 0 : error_set(err, EINVAL, "the reply holds no list of steps");
}

struct resolver {
    const struct steps *steps;
    size_t walked;
};

static int look_up(void *context, struct span string, const struct reference *reference,
                   struct span *value, struct error *err)
{
    struct resolver *resolver = context;
    *value = buffer_span(&step_with_id(resolver->steps, reference->step)->result);
    for (struct span path = buffer_span(&reference->path), name; span_split(&path, '\0', &name);) {
        struct span outer = *value;
        resolver->walked += outer.size;
        if (resolver->walked > MAX_WALK)
            return error_set(err, E2BIG, "too many references into large results");
        *value = reference_descend(outer, name.data);
        if (value->size == 0)
            return error_set(err, ENOENT, "%.*s leads nowhere: there is no \"%.*s\" in %.*s",
                             SPAN_FORMAT(string), SPAN_FORMAT(name), SPAN_FORMAT(outer));
    }
    return 0;
}

int steps_resolve(const struct steps *steps, struct step *step, struct error *err)
{
    AUTO(buffer_drop) struct buffer resolved = {0};
    struct resolver resolver = {.steps = steps};
    if (references_replace(buffer_span(&step->args), look_up, &resolver, &resolved, err) < 0)
        return error_context(err, "args");
    buffer_drop(&step->args);
    step->args = buffer_take(&resolved);
    if (schema_check(step->feature->args, buffer_span(&step->args), NULL, err) < 0)
        return error_context(err, "args");
    if (step->feature->type == FEATURE_INTERPRETER) {
        (void)json_read_string(json_get(buffer_span(&step->args), "code"), &resolved);
        buffer_add_span(&step->code, span_trim(buffer_span(&resolved)));
    }
    return 0;
}

/* A model that was asked for code alone may still send the step, or the whole plan, again. */
static struct span code_in_json(const struct step *step, struct buffer *json)
{
    struct span found = json_get(buffer_span(json), "code");
    if (found.size > 0)
        return found;
    for (struct span rest = list_in(json), object; json_next_element(&rest, &object);) {
        size_t id = 0;
        (void)reference_read_index(json_get(object, "id"), &id);
        if (found.size == 0 || id == step->id)
            found = json_get(json_get(object, "args"), "code");
    }
    return found;
}

int step_read_repair(const struct step *step, struct span reply, struct buffer *code,
                     struct error *err)
{
    AUTO(buffer_drop) struct buffer json = {0};
    AUTO(string_drop) char *quoted = NULL;
    if (salvage_json(reply, CONTAINERS, &json, err) == 0)
        quoted = json_copy_string(code_in_json(step, &json));
    struct span found = span_trim(span_of(quoted));
    if (!python_defines_main(found))
        found = salvage_python(reply);
    if (found.size == 0)
        return error_set(err, EINVAL, "the reply holds no Python code that defines main");
    buffer_add_span(code, found);
    return 0;
}

void step_error_drop(struct step_error *error)
{
    buffer_drop(&error->type);
    buffer_drop(&error->message);
    buffer_drop(&error->traceback);
}

void steps_drop(struct steps *steps)
{
    for (struct step *step = steps->items; steps->count > 0; step++, steps->count--) {
        for (size_t i = 0; i < step->repair_count; i++) {
            buffer_drop(&step->repairs[i].code);
            step_error_drop(&step->repairs[i].error);
        }
        free(step->repairs);
        free(step->thought);
        buffer_drop(&step->args);
        buffer_drop(&step->result);
        buffer_drop(&step->code);
        step_error_drop(&step->error);
    }
    free(steps->items);
    steps->items = NULL;
}
