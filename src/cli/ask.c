#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api/native/plan_book.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/utf8.h"
#include "cli/artifacts.h"
#include "cli/refused_hosts.h"
#include "cli/remote.h"
#include "cli/run_request.h"

static int write_prompt(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer input = {0};
    AUTO(buffer_drop) struct buffer prompt = {0};
    if (strcmp(invocation->operand, "-") != 0)
        buffer_add_text(&prompt, invocation->operand);
    else if (fd_read_all(STDIN_FILENO, MAX_PROMPT_SIZE, &input, err) < 0)
        return error_context(err, "the prompt");
    utf8_from_saved_text(&prompt, buffer_span(&input));
    if (!utf8_is_valid(buffer_span(&prompt)))
        return error_set(err, EINVAL, "the prompt is not UTF-8; convert it, as with iconv");
    json_write_key(out, "prompt");
    json_write_string(out, buffer_span(&prompt));
    return 0;
}

static int write_number(const struct invocation *invocation, const char *option, const char *field,
                        struct buffer *out, struct error *err)
{
    const char *text = invocation_option(invocation, option);
    double number = 0;
    if (text && !span_to_number(span_of(text), &number))
        return error_set(err, EINVAL, "--%s takes a number, not \"%.80s\"", option, text);
    if (text)
        buffer_printf(out, ",\"%s\":%.10g", field, number);
    return 0;
}

static void write_model(struct buffer *out, const char *field, const char *name)
{
    if (!name)
        return;
    buffer_printf(out, ",\"%s\":{", field);
    json_write_text_member(out, "name", name);
    buffer_add_text(out, "}");
}

static int write_request(const struct invocation *invocation, struct buffer *out, struct error *err)
{
    const struct settings *settings = &invocation->settings;
    buffer_add_text(out, "{");
    if (write_prompt(invocation, out, err) < 0 ||
        write_number(invocation, "retries", "retries", out, err) < 0 ||
        write_number(invocation, "timeout", "timeout_s", out, err) < 0)
        return error_result(err);
    write_model(out, "model", settings->model.name);
    write_model(out, "planning_model",
                invocation_option(invocation, "planning-model") ?: settings->plans.planning_model);
    buffer_add_text(out, ",\"features\":[{\"type\":\"code_interpreter\"");
    if (write_sandbox_options(invocation, out, err) < 0)
        return error_result(err);
    buffer_add_text(out, "}]}");
    return 0;
}

/* A model's words and its code's output could otherwise drive the terminal. */
static void print_safely(FILE *out, struct span text, const char *indent)
{
    bool is_terminal = isatty(fileno(out));
    AUTO(buffer_drop) struct buffer safe = {0};
    for (struct span line; span_split(&text, '\n', &line);) {
        buffer_add_text(&safe, indent);
        for (size_t i = 0; i < line.size; i++) {
            unsigned char byte = (unsigned char)line.data[i];
            bool is_control =
                (byte < ' ' && byte != '\t') || byte == 0x7F ||
                (byte == 0xC2 && i + 1 < line.size && (unsigned char)line.data[i + 1] < 0xA0);
            if (is_terminal && is_control)
                i += byte == 0xC2;
            else
                buffer_add(&safe, &byte, 1);
        }
        buffer_add_text(&safe, "\n");
    }
    (void)fwrite(buffer_text(&safe), 1, safe.size, out);
}

static void print_member(struct span object, const char *name, const char *indent)
{
    AUTO(buffer_drop) struct buffer text = {0};
    read_bytes_member(object, name, "", &text);
    print_safely(stderr, buffer_span(&text), indent);
}

/* Output comes in pieces that need not be lines, so the last line waits for its end. */
struct progress {
    struct buffer unended;
};

static void show_output(struct progress *progress, struct span event, bool is_last)
{
    struct buffer *text = &progress->unended;
    read_bytes_member(event, "text", "", text);
    const char *end = memrchr(buffer_text(text), '\n', text->size);
    size_t size = is_last ? text->size : end ? (size_t)(end - text->data) + 1 : 0;
    if (size == 0)
        return;
    print_safely(stderr, (struct span){text->data, size}, "  | ");
    buffer_consume(text, size);
}

static void show_step(struct span step)
{
    AUTO(string_drop) char *thought = json_copy_string(json_get(step, "thought"));
    bool is_repair = !span_is(json_get(step, "repairs"), "[]");
    if (json_string_is(json_get(step, "status"), "running")) {
        log_info("step %.*s%s%s", SPAN_FORMAT(json_get(step, "id")),
                 is_repair ? ", repaired" : thought ? ": " : "", is_repair ? "" : thought ?: "");
        print_member(step, "code", "    ");
    }
    describe_refused_hosts(json_or_empty(json_get(step, "refused_hosts"), JSON_IS_ARRAY));
}

static void show_event(void *context, struct span name, struct span data)
{
    bool is_output = span_is(name, "stdout") || span_is(name, "stderr");
    show_output(context, is_output ? data : (struct span){0}, !is_output);
    AUTO(string_drop) char *complaint = json_copy_string(json_get(data, "error"));
    if (span_is(name, "step"))
        show_step(data);
    else if (span_is(name, "model_call") && complaint && !span_is(json_get(data, "reply"), "null"))
        log_info("the model's reply cannot be used: %s", complaint);
}

static int ask_here(const struct invocation *invocation, const struct remote_request *call,
                    struct buffer *reply, struct error *err)
{
    struct settings settings = invocation->settings;
    AUTO(policy_drop) struct network_policy network = {0};
    AUTO(local_drop) struct local_engine local = {0};
    AUTO(upstreams_drop) struct upstreams *upstreams = NULL;
    if (run_options_as_operator(invocation, &settings, &network, err) < 0 ||
        local_open_for(&local, &settings, STORE_READ, err) < 0 ||
        upstreams_open(local.loop, &settings.model, &settings.engine.upstream, &upstreams, err) < 0)
        return error_result(err);
    AUTO(plan_book_drop)
    struct plan_book *book = plan_book_new((struct plan_setup){
        .means = {local.loop, local.engine, upstreams}, .config = &settings.plans});
    struct plan_record *record = NULL;
    if (plan_book_start(book, engine_default_key(local.engine), call->json, false, &record, err) <
        0)
        return error_result(err);

    AUTO(plan_reader_close) struct plan_reader reader = {0};
    plan_reader_open(&reader, record);
    while (plan_record_plan(record)) {
        (void)event_base_loop(local.loop, EVLOOP_ONCE);
        const char *name = NULL;
        for (struct span data; call->hear && plan_reader_next(&reader, &name, &data);)
            call->hear(call->context, span_of(name), data);
    }
    plan_record_to_json(reply, record);
    return 0;
}

static int keep_artifacts(const struct invocation *invocation, struct span plan, struct error *err)
{
    const char *folder = invocation_option(invocation, "artifacts");
    bool has_any = false;
    struct span steps = json_or_empty(json_get(plan, "steps"), JSON_IS_ARRAY);
    for (struct span step; json_next_element(&steps, &step);) {
        struct span artifacts = json_or_empty(json_get(step, "artifacts"), JSON_IS_ARRAY);
        has_any |= !span_is(artifacts, "[]");
        if (folder && save_artifacts(artifacts, folder, err) < 0)
            return error_result(err);
    }
    if (has_any && !folder && !invocation_option(invocation, "json"))
        log_info("the plan wrote files; add --artifacts DIR to keep them");
    return 0;
}

/* Text comes as it is, and any other value as JSON. */
static void print_answer(struct span plan)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span answer = json_get(json_get(plan, "result"), "result");
    if (json_type_of(answer) == JSON_IS_STRING)
        (void)json_read_string(answer, &text);
    else
        buffer_add_span(&text, answer);
    print_safely(stdout, buffer_span(&text), "");
}

static int conclude(const struct invocation *invocation, struct span plan)
{
    struct span error = json_get(plan, "error");
    AUTO(buffer_drop) struct buffer message = {0};
    read_bytes_member(error, "message", "", &message);
    if (invocation_option(invocation, "json"))
        printf("%.*s\n", (int)plan.size, plan.data);
    else if (json_type_of(error) == JSON_IS_NULL)
        print_answer(plan);
    else
        log_error("%s", buffer_text(&message));
    struct error err;
    if (keep_artifacts(invocation, plan, &err) < 0 ||
        (fflush(stdout) != 0 && error_errno(&err, "write the answer"))) {
        log_error("%s", err.text);
        return EXIT_HUTCH_FAILED;
    }
    if (json_string_is(json_get(plan, "status"), "timeout"))
        return EXIT_TIMEOUT;
    return json_type_of(error) == JSON_IS_NULL ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int ask(const struct invocation *invocation)
{
    const struct settings *settings = &invocation->settings;
    AUTO(buffer_drop) struct buffer request = {0};
    AUTO(buffer_drop) struct buffer reply = {0};
    struct error err;
    if (write_request(invocation, &request, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
    struct progress progress = {0};
    bool is_quiet = invocation_option(invocation, "json") || invocation_option(invocation, "quiet");
    struct remote_request call = {.path = "/v1/plans",
                                  .json = buffer_span(&request),
                                  .hear = is_quiet ? NULL : show_event,
                                  .context = &progress};
    /* A local server may have another model, or none, and this one's key is not for sending. */
    bool has_own_model = !settings->url && (settings->model.url || settings->model.routes);
    int result = has_own_model ? -ENOENT : remote_call(settings, &call, &reply, &err);
    if (result == -ENOENT)
        result = ask_here(invocation, &call, &reply, &err);
    buffer_drop(&progress.unended);
    if (result == 0)
        return conclude(invocation, buffer_span(&reply));
    log_error("%s", err.text);
    return result == -EINVAL || result == -ERANGE || result == -ENONET || result == -ENODEV
               ? EXIT_USAGE
               : EXIT_HUTCH_FAILED;
}

static const struct option options[] = {
    {.name = "planning-model", .value = "NAME", .help = "another model to write the plan"},
    {.name = "retries", .value = "N", .help = "further attempts at the plan and at each step [2]"},
    {.name = "timeout", .value = "SECONDS", .help = "for the whole plan [plans.timeout_s]"},
    {.name = "file", .value = "PATH", .help = "give the code a file to read; repeatable"},
    {.name = "env", .value = "NAME=TEXT", .help = "set a variable for the code; repeatable"},
    {.name = "limit", .value = "NAME=NUMBER", .help = "of each step's run; repeatable"},
    {.name = "artifacts", .value = "DIR", .help = "save the files that the code wrote"},
    {.name = "environment", .value = "NAME", .help = "whose Python and packages [default]"},
    {.name = "network", .value = "LIST", .help = "what the code may reach [off]; repeatable"},
    {.name = "isolation", .value = "I", .help = "native, gvisor or wasm [the setting isolation]"},
    {.name = "quiet", .help = "do not show the steps on stderr"},
    {.name = "json", .help = "print the API's whole reply instead"},
    {0},
};

const struct command ask_commands[] = {
    {
        .name = "ask",
        .operand = "PROMPT|-",
        .summary = "Have a model answer a question by writing code, which runs in sandboxes",
        .examples =
            "  export HUTCH_MODEL_URL=http://localhost:11434/v1 HUTCH_MODEL=qwen3\n"
            "  hutch ask 'A barn holds rabbits and chickens: 150 heads, 396 legs. How many "
            "chickens?'\n"
            "  hutch ask 'Which month sold most? Plot it.' --file sales.csv --artifacts out\n"
            "\nThe answer goes to stdout, and the steps to stderr. It exits with 1 if the "
            "plan failed,\n"
            "124 after a timeout, 125 if Hutch failed, and 2 for a bad request.\n",
        .options = options,
        .run = ask,
    },
    {0}};
