#include "engine/launch.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "engine/toolchain.h"

/* Prefixes of the variables that an interpreter or a preload reads once, as it starts. */
static const char *const start_up_variables[] = {
    "PYTHON",     "NODE_",    "UV_",   "LD_",      "GLIBC_", "MALLOC_",   "LC_",          "LANG",
    "LOCPATH",    "TZ",       "HOME=", "TMPDIR=",  "TEMP=",  "TMP=",      "XDG_",         "OMP_",
    "OPENBLAS_",  "GOTO_",    "MKL_",  "NUMEXPR_", "NPY_",   "NUMPY_",    "PANDAS_",      "MPL",
    "MATPLOTLIB", "OPENSSL_", "SSL_",  "ICU_",     "DEBUG=", "NO_COLOR=", "FORCE_COLOR=", "TERM=",
};

static bool shadows_module(const char *path, struct span modules)
{
    struct span stem = {path, strcspn(path, "./")};
    bool importable = path[stem.size] == '/' ? span_contains(span_of(path), ".py") ||
                                                   span_contains(span_of(path), ".so")
                                             : span_starts_with(span_of(path + stem.size), ".py") ||
                                                   span_ends_with_any_case(span_of(path), ".so");
    return importable && span_list_has(modules, ' ', stem);
}

bool launch_is_start_up_variable(struct span assignment)
{
    for (size_t i = 0; i < COUNT(start_up_variables); i++)
        if (span_starts_with(assignment, start_up_variables[i]))
            return true;
    return false;
}

bool launch_suits_fork(const struct run_request *request, struct span loaded_modules)
{
    struct span variables = buffer_span(&request->variables);
    for (struct span variable; span_split(&variables, '\0', &variable);)
        if (launch_is_start_up_variable(variable))
            return false;
    for (size_t i = 0; i < request->file_count; i++)
        if (shadows_module(request->files[i].path, loaded_modules) ||
            (span_is(span_of(request->files[i].path), "matplotlibrc") &&
             span_list_has(loaded_modules, ' ', span_of("matplotlib"))))
            return false;
    return true;
}

struct entry_name {
    char text[48];
};

static bool is_stem_taken(const struct run_request *request, struct span stem)
{
    for (size_t i = 0; i < request->file_count; i++)
        if (span_equals(
                stem, (struct span){request->files[i].path, strcspn(request->files[i].path, "./")}))
            return true;
    return false;
}

/* The code is saved as main.py and so on, unless the request brings a main of its own. */
static struct entry_name name_entry(const struct run_request *request)
{
    const char *suffixes = languages[request->language].suffixes;
    char stem[32] = "main";
    for (unsigned tries = 1; is_stem_taken(request, span_of(stem)); tries++)
        (void)snprintf(stem, sizeof stem, tries == 1 ? "hutch_main" : "hutch_main%u", tries);
    struct entry_name name;
    (void)snprintf(name.text, sizeof name.text, "%s%.*s", stem, (int)strcspn(suffixes, " "),
                   suffixes);
    return name;
}

static void write_file(struct buffer *out, const char *path, struct span content)
{
    frame_add(out, FRAME_FILE, span_of(path));
    if (content.size > 0)
        frame_add(out, FRAME_FILE_DATA, content);
}

static void write_shell_script(struct buffer *out, const char *path, struct span code)
{
    AUTO(buffer_drop) struct buffer script = {0};
    language_add_bash(&script, code);
    write_file(out, path, buffer_span(&script));
}

static void write_call(struct buffer *out, const struct run_request *request, const char *entry,
                       bool forked)
{
    AUTO(buffer_drop) struct buffer call = {0};
    uint32_t size = 0;
    buffer_add(&call, &size, sizeof size);
    buffer_printf(&call, "{\"file\":\"%s\",\"text\":%s,\"lenient\":%s,\"figures\":%s,\"env\":{",
                  entry, request->code_is_text ? "true" : "false",
                  request->lenient_results ? "true" : "false",
                  request->save_figures ? "true" : "false");
    struct span variables = forked ? buffer_span(&request->variables) : (struct span){0};
    for (struct span value, name;
         span_split(&variables, '\0', &value) && span_split(&value, '=', &name);) {
        json_write_separator(&call);
        json_write_string(&call, name);
        buffer_add_text(&call, ":");
        json_write_string(&call, value);
    }
    buffer_add_text(&call, "},\"arguments\":");
    buffer_add_span(&call, request->arguments.size > 0 ? buffer_span(&request->arguments)
                                                       : span_of("null"));
    buffer_add_text(&call, "}");
    size = (uint32_t)(call.size - sizeof size);
    memcpy(call.data, &size, sizeof size);
    frame_add(out, FRAME_CALL, buffer_span(&call));
}

static bool sets_variable(const struct run_request *request, const char *assignment)
{
    size_t name_size = strcspn(assignment, "=") + 1;
    struct span variables = buffer_span(&request->variables);
    for (struct span variable; span_split(&variables, '\0', &variable);)
        if (strncmp(variable.data, assignment, name_size) == 0)
            return true;
    return false;
}

static bool runs_own_command(const struct run_request *request)
{
    return request->toolchain && request->toolchain->run;
}

static void write_command(struct buffer *out, const struct run_request *request,
                          const struct environment *environment, const char *entry)
{
    AUTO(buffer_drop) struct buffer words = {0};
    if (request->toolchain && request->toolchain->compile) {
        toolchain_split_command(&words, request->toolchain->compile);
        frame_add(out, FRAME_COMPILE, buffer_span(&words));
        buffer_truncate(&words, 0);
    }
    if (runs_own_command(request))
        toolchain_split_command(&words, request->toolchain->run);
    buffer_add_span(&words, buffer_span(&request->command));
    if (words.size == 0) {
        const char *runtime = languages[request->language].runtime;
        buffer_add_entry(&words, environment->interpreters[request->language]);
        buffer_add_text(&words, environment->directory && !runtime ? GUEST_WORKSPACE "/" : "");
        buffer_add_entry(&words, runtime ?: entry);
    }
    frame_add(out, FRAME_ARGUMENT, buffer_span(&words));

    buffer_truncate(&words, 0);
    struct span defaults = buffer_span(&environment->variables);
    for (struct span variable; span_split(&defaults, '\0', &variable);)
        if (!sets_variable(request, variable.data))
            buffer_add_entry(&words, variable.data);
    struct span own = buffer_span(&request->variables);
    for (struct span variable; span_split(&own, '\0', &variable);)
        environment_add_override(environment, &words, variable.data);
    frame_add(out, FRAME_VARIABLE, buffer_span(&words));
    if (environment->directory && !request->toolchain) {
        buffer_truncate(&words, 0);
        buffer_printf(&words, "%s/", environment->directory);
        frame_add(out, FRAME_DIRECTORY, buffer_span(&words));
    }
}

void launch_write_files(struct buffer *out, const struct run_request *request)
{
    for (size_t i = 0; i < request->file_count; i++)
        write_file(out, request->files[i].path, buffer_span(&request->files[i].content));
}

void launch_write(struct buffer *out, const struct run_request *request,
                  const struct environment *environment, bool forked)
{
    struct entry_name entry = name_entry(request);
    launch_write_files(out, request);
    if (request->artifact_rules.folder[0]) {
        char folder[sizeof request->artifact_rules.folder + 1];
        (void)snprintf(folder, sizeof folder, "%s/", request->artifact_rules.folder);
        write_file(out, folder, (struct span){0});
    }
    if (request->command.size > 0) {
        /* Only so that it gets the channel. */
        write_call(out, request, "", false);
    } else if (languages[request->language].runtime) {
        write_file(out, entry.text, buffer_span(&request->code));
        write_call(out, request, entry.text, forked);
    } else if (!runs_own_command(request)) {
        write_shell_script(out, entry.text, buffer_span(&request->code));
    }
    if (request->input.size > 0)
        frame_add(out, FRAME_STDIN, buffer_span(&request->input));
    if (!forked)
        write_command(out, request, environment, entry.text);
    if (request->artifact_paths.size > 0)
        frame_add(out, FRAME_FETCH, buffer_span(&request->artifact_paths));
    if (request->max_cpu_wait_s > 0)
        frame_add(out, FRAME_CPU_WAIT, (struct span){0});
    frame_add(
        out, FRAME_START,
        (struct span){(const char *)&request->artifact_rules, sizeof request->artifact_rules});
}
