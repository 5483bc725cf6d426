#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/native/run_json.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "cli/artifacts.h"
#include "cli/refused_hosts.h"
#include "cli/remote.h"
#include "cli/run_request.h"
#include "engine/advice.h"

struct terminal {
    bool mid_line; /* on stdout */
};

static void show_output(void *context, bool is_stderr, struct span bytes)
{
    struct terminal *terminal = context;
    if (bytes.size == 0)
        return;
    if (!is_stderr)
        terminal->mid_line = bytes.data[bytes.size - 1] != '\n';
    /* As in `hutch run x.py | head`. Our exit ends the run. */
    if (fd_write_all(is_stderr ? STDERR_FILENO : STDOUT_FILENO, bytes.data, bytes.size) < 0)
        _exit(errno == EPIPE ? 128 + SIGPIPE : EXIT_HUTCH_FAILED);
}

static int run_here(const struct invocation *invocation, struct span request, output_sink *sink,
                    void *context, struct buffer *reply, struct error *err)
{
    struct settings settings = invocation->settings;
    AUTO(policy_drop) struct network_policy network = {0};
    AUTO(local_drop) struct local_engine local = {0};
    AUTO(run_drop) struct run *run = NULL;
    if (run_options_as_operator(invocation, &settings, &network, err) < 0 ||
        local_open_for(&local, &settings, STORE_READ, err) < 0 ||
        local_run(&local, request, sink, context, &run, err) < 0)
        return error_result(err);
    run_result_to_json(reply, run_result_of(run));
    return 0;
}

static struct span list_in(struct span reply, const char *name)
{
    return json_or_empty(json_get(reply, name), JSON_IS_ARRAY);
}

static void describe(const struct invocation *invocation, struct span reply,
                     struct terminal *terminal)
{
    struct span error = json_get(reply, "error");
    static const char *const streams[][2] = {{"stdout", "stdout_base64"},
                                             {"stderr", "stderr_base64"}};
    for (size_t i = 0; i < COUNT(streams); i++) {
        AUTO(buffer_drop) struct buffer said = {0};
        read_bytes_member(json_get(reply, "compile"), streams[i][0], streams[i][1], &said);
        show_output(terminal, true, buffer_span(&said));
    }
    if (json_type_of(error) == JSON_IS_NULL && run_calls_main(invocation)) {
        show_output(terminal, false, span_of(terminal->mid_line ? "\n" : ""));
        show_output(terminal, false, json_get(reply, "result"));
        show_output(terminal, false, span_of("\n"));
    }
    /* An exception or an exit code speaks for itself. */
    AUTO(buffer_drop) struct buffer type = {0};
    AUTO(buffer_drop) struct buffer message = {0};
    read_bytes_member(error, "type", "", &type);
    read_bytes_member(error, "message", "", &message);
    if (span_ends_with_any_case(buffer_span(&type), "_limit") ||
        span_list_has(span_of("timeout invalid_result sandbox_lost cannot_start"), ' ',
                      buffer_span(&type)))
        log_error("%s: %s", type.data, buffer_text(&message));
    struct span advice = advice_in(buffer_span(&message));
    if (advice.size > 0)
        log_info("%s", advice.data);

    describe_refused_hosts(list_in(reply, "refused_hosts"));

    struct span artifacts = list_in(reply, "artifacts");
    struct span skipped = list_in(reply, "skipped_artifacts");
    bool saving = invocation_option(invocation, "artifacts");
    if (!saving && json_next_element(&artifacts, &(struct span){0}))
        log_info("the run wrote files; add --artifacts DIR to keep them");
    for (struct span file; saving && json_next_element(&skipped, &file);)
        log_warning("%.*s was not kept: %.*s", SPAN_FORMAT(json_get(file, "path")),
                    SPAN_FORMAT(json_get(file, "reason")));
}

static int exit_code_of(struct span reply)
{
    double code = 0;
    if (json_string_is(json_get(reply, "status"), "timeout"))
        return EXIT_TIMEOUT;
    if (span_to_number(json_get(reply, "exit_code"), &code) && code > 0 && code < 256)
        return (int)code;
    return json_string_is(json_get(reply, "status"), "ok") ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const struct invocation *invocation)
{
    AUTO(buffer_drop) struct buffer request = {0};
    AUTO(buffer_drop) struct buffer reply = {0};
    struct error err;
    if (run_request_write(invocation, &request, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_USAGE;
    }
    struct terminal terminal = {0};
    output_sink *sink = invocation_option(invocation, "json") ? NULL : show_output;
    struct remote_request call = {
        .path = "/v1/run", .json = buffer_span(&request), .sink = sink, .context = &terminal};
    int result = remote_call(&invocation->settings, &call, &reply, &err);
    if (result == -ENOENT)
        result = run_here(invocation, buffer_span(&request), sink, &terminal, &reply, &err);
    if (result < 0) {
        log_error("%s", err.text);
        return result == -EINVAL || result == -ERANGE || result == -ENONET || result == -EBADMSG
                   ? EXIT_USAGE
                   : EXIT_HUTCH_FAILED;
    }

    if (sink) {
        describe(invocation, buffer_span(&reply), &terminal);
    } else {
        show_output(&terminal, false, buffer_span(&reply));
        show_output(&terminal, false, span_of("\n"));
    }
    const char *folder = invocation_option(invocation, "artifacts");
    if (folder && save_artifacts(list_in(buffer_span(&reply), "artifacts"), folder, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_HUTCH_FAILED;
    }
    return exit_code_of(buffer_span(&reply));
}

static const struct option options[] = {
    {.name = "lang",
     .value = "L",
     .help = "python, javascript, bash, c, cpp or pytest [by the file's suffix; python for -]"},
    {.name = "arg", .value = "NAME=TEXT", .help = "call main with this text argument; repeatable"},
    {.name = "args", .value = "JSON", .help = "call main with the members of this object"},
    {.name = "call", .help = "call main with no arguments"},
    {.name = "env", .value = "NAME=TEXT", .help = "set a variable; repeatable"},
    {.name = "file", .value = "PATH", .help = "copy a file into the workspace; repeatable"},
    {.name = "stdin", .value = "FILE|-", .help = "the program's input [what is piped in]"},
    {.name = "limit",
     .value = "NAME=NUMBER",
     .help = "such as timeout_s=5 or memory_mb=256; repeatable"},
    {.name = "artifacts", .value = "DIR", .help = "save the files that the run wrote"},
    {.name = "environment", .value = "NAME", .help = "whose interpreters and packages [default]"},
    {.name = "network",
     .value = "LIST",
     .help = "what it may reach: off, public, or hosts with commas; repeatable"},
    {.name = "isolation", .value = "I", .help = "native, gvisor or wasm [the setting isolation]"},
    {.name = "json", .help = "print the API's whole reply instead"},
    {0},
};

const struct command run_commands[] = {
    {
        .name = "run",
        .operand = "FILE|-",
        .summary = "Run a script or call its main function, in a fresh sandbox",
        .examples =
            "  hutch run script.py\n"
            "  hutch run greet.js --arg name=world\n"
            "  hutch run report.py --args '{\"year\": 2024}' --file sales.csv --artifacts out\n"
            "  echo 'uname -n' | hutch run - --lang bash\n"
            "\nIt uses your local server if one is up. It exits with the program's own code, or "
            "with\n"
            "124 after a timeout, 125 if Hutch failed, and 2 for a bad request.\n",
        .options = options,
        .run = run,
    },
    {0}};
