/* What models write, and recipes. */
#include "agent/model/forms.h"
#include "agent/model/replay.h"
#include "agent/model/rock/log_file.h"
#include "agent/model/stream_in.h"
#include "agent/model/upstream.h"
#include "agent/plan/reference.h"
#include "agent/plan/salvage.h"
#include "agent/plan/steps.h"
#include "agent/recipe.h"
#include "agent/template.h"
#include "base/fd.h"
#include "base/json.h"
#include "fuzz.h"

#include <fcntl.h>
#include <string.h>

static bool read_events(struct span stream, struct cutter cutter, struct buffer *found)
{
    bool accepted = false;
    for (enum model_api api = 0; api < API_COUNT; api++) {
        AUTO(stream_reader_drop) struct stream_reader reader = {.api = api, .hides_usage = true};
        AUTO(buffer_drop) struct buffer events = {0};
        AUTO(buffer_drop) struct buffer response = {0};
        struct span rest = stream;
        for (struct span piece; cutter_next(&cutter, &rest, &piece);)
            PROVE(stream_read(&reader, piece, &events, &(struct error){0}) == 0);
        stream_write_response(&reader, &response);
        if (response.size > 0)
            prove_json(buffer_span(&response));
        PROVE(!strchr(buffer_text(&response), '\n'));
        buffer_printf(found, "%s %s\n", buffer_text(&response), reader.error ?: "");
        accepted |= reader.is_complete;
    }
    return accepted;
}

static bool fuzz_model_stream(struct span input)
{
    (void)retry_after_seconds(input, 1e9);
    return prove_cuts_harmless(input, read_events);
}

static void prove_streamable(enum model_api api, struct span response)
{
    AUTO(buffer_drop) struct buffer events = {0};
    struct call_form form = {.api = api, .streams = true, .wants_usage = true};
    response_write_events(&events, &form, response);
    struct span rest = buffer_span(&events);
    for (struct span line; span_split(&rest, '\n', &line);)
        if (span_starts_with(line, "data: ") && !span_is(line, "data: [DONE]"))
            prove_json(span_from(line, strlen("data: ")));
    (void)usage_tokens(json_get(response, "usage"));
}

static bool fuzz_model_response(struct span input)
{
    AUTO(buffer_drop) struct buffer body = {0};
    struct call_form form;
    buffer_add_span(&body, input);
    if (call_form_read(API_CHAT, &body, &form, &(struct error){0}) < 0)
        return false;
    for (enum model_api api = 0; api < API_COUNT; api++)
        prove_streamable(api, form.request);
    return true;
}

static bool fuzz_recording(struct span input)
{
    AUTO(replay_drop) struct replay replay = {0};
    scratch_write("recording", input);
    AUTO(fd_drop) int file = open(SCRATCH "/recording", O_RDONLY | O_CLOEXEC);
    if (replay_read_file(&replay, file, &(struct error){0}) < 0)
        return false;
    size_t given = 0;
    for (struct call_form form = {.request = span_of("{}")}; form.api < API_COUNT; form.api++)
        for (const struct replay_answer *answer; (answer = replay_take(&replay, &form)); given++)
            if (!answer->failure)
                prove_streamable(form.api, span_of(answer->text));
    PROVE(given == replay.count);
    return given > 0;
}

static bool fuzz_rock_log(struct span input)
{
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer restored = {0};
    struct log_line line = log_line_parse(input);
    if ((line.kind != LOG_REQUEST && line.kind != LOG_RESPONSE) ||
        !json_check(line.payload, &line.payload, &(struct json_fault){0}))
        return false;
    log_line_write(&text, line);
    PROVE(strchr(text.data, '\n') == text.data + text.size - 1);
    PROVE(!strstr(text.data, LOG_END_MARKER));
    struct log_line again = log_line_parse((struct span){text.data, text.size - 1});
    PROVE(again.kind == line.kind && again.index == line.index);
    log_payload_restore(&restored, again.payload);
    prove_json(buffer_span(&restored));
    buffer_truncate(&text, 0);
    json_write_like_python(&text, line.payload);
    prove_json(buffer_span(&text));
    return true;
}

static bool fuzz_salvage(struct span input)
{
    AUTO(buffer_drop) struct buffer value = {0};
    struct span code = salvage_python(input);
    PROVE(code.size == 0 ||
          (code.data >= input.data && code.data + code.size <= input.data + input.size));
    (void)salvage_text(input);
    if (salvage_json(input, TYPE_BIT(JSON_IS_ARRAY), &value, &(struct error){0}) < 0)
        return code.size > 0;
    prove_json(buffer_span(&value));
    return true;
}

static bool read_schema(struct span text, struct schema **out)
{
    return json_check(text, &text, &(struct json_fault){0}) &&
           schema_read(text, out, &(struct error){0}) == 0;
}

/* A schema and a value. What fits has one of the types that the schema was said to allow. */
static bool fuzz_schema(struct span input)
{
    AUTO(schema_drop) struct schema *schema = NULL;
    struct span value;
    if (!read_schema(take_part(&input), &schema) ||
        !json_check(input, &value, &(struct json_fault){0}))
        return false;
    prove_json(schema_text(schema));
    if (schema_check(schema, value, NULL, &(struct error){0}) < 0)
        return false;
    PROVE(schema_types_at(schema, span_of("")) & TYPE_BIT(json_type_of(value)));
    static const char *const names[] = {"a", "0"};
    for (size_t i = 0; i < COUNT(names); i++) {
        struct span inner = reference_descend(value, names[i]);
        PROVE(inner.size == 0 ||
              schema_types_at(schema, (struct span){names[i], 2}) & TYPE_BIT(json_type_of(inner)));
    }
    return true;
}

/* A function's schema, the result of each step, and the model's plan. */
static bool fuzz_plan(struct span input)
{
    AUTO(plan_request_drop) struct plan_request request = {0};
    AUTO(steps_drop) struct steps steps = {0};
    struct error err;
    APPEND(request.features, request.feature_count) =
        (struct feature){.name = string_copy(USUAL_INTERPRETER)};
    feature_make_interpreter(&request.features[0]);
    APPEND(request.features, request.feature_count) =
        (struct feature){.type = FEATURE_INVOKE, .name = string_copy("f")};
    struct span schema = take_part(&input);
    struct span result;
    if (!read_schema(schema, &request.features[1].args) ||
        !read_schema(schema, &request.features[1].result) ||
        !json_check(take_part(&input), &result, &(struct json_fault){0}) ||
        value_check_limits(result, &err) < 0 || steps_read(&request, input, &steps, &err) < 0)
        return false;
    for (struct step *step = steps.items; step < steps.items + steps.count; step++) {
        AUTO(buffer_drop) struct buffer code = {0};
        if (steps_resolve(&steps, step, &err) < 0)
            return false;
        prove_json(buffer_span(&step->args));
        (void)step_read_repair(step, input, &code, &err);
        buffer_add_span(&step->result, result);
        step->status = STEP_OK;
    }
    return true;
}

/* Each template of a recipe that was accepted can be rendered. */
static bool fuzz_recipe(struct span input)
{
    static const char *const values[VALUE_COUNT] = {[VALUE_TASK] = "it's \"$(a)\"\n"};
    AUTO(recipe_drop) struct recipe recipe = {0};
    AUTO(buffer_drop) struct buffer out = {0};
    struct error err;
    if (recipe_read(input, "recipe", &recipe, &err) < 0)
        return false;
    const struct buffer *lists[] = {&recipe.files, &recipe.variables, &recipe.results};
    for (size_t i = 0; i < COUNT(lists); i++)
        for (struct span rest = buffer_span(lists[i]), text; span_split(&rest, '\0', &text);)
            PROVE(template_render(text, values, &out, &err) == 0);
    return true;
}

static bool fuzz_template(struct span input)
{
    AUTO(buffer_drop) struct buffer out = {0};
    AUTO(string_drop) char *text = span_copy(input);
    const char *const values[VALUE_COUNT] = {[VALUE_TASK] = text};
    bash_add_word(&out, span_of(text));
    PROVE(!strchr(out.data, '\n'));
    return template_render(span_of(text), values, &out, &(struct error){0}) == 0;
}

const struct target agent_targets[] = {
    {"model_stream", fuzz_model_stream},
    {"model_response", fuzz_model_response},
    {"recording", fuzz_recording},
    {"rock_log", fuzz_rock_log},
    {"salvage", fuzz_salvage},
    {"schema", fuzz_schema},
    {"plan", fuzz_plan},
    {"recipe", fuzz_recipe},
    {"template", fuzz_template},
    {0},
};
