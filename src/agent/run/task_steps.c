/* From the task's sandbox to the score. */
#include <stdlib.h>
#include <string.h>

#include "agent/run/parts.h"
#include "base/fd.h"
#include "base/memory.h"

#define SCRIPT "hutch_agent_run.sh"
#define RESULTS AGENT_FOLDER "/results"
#define TASK_FILE AGENT_FOLDER "/task"
#define STAGED_FILES AGENT_FOLDER "/staged"
#define MAX_LISTING_SIZE MIB

struct values {
    const char *of[VALUE_COUNT];
    char *model_url;
};

static void values_drop(struct values *values)
{
    string_drop(&values->model_url);
}

static struct values values_of(const struct runner *runner)
{
    const struct agent_request *request = &runner->request;
    char *url = string_format("http://127.0.0.1:%d/v1", request->model.port ?: MODEL_USUAL_PORT);
    return (struct values){
        .of = {[VALUE_AGENT_DIR] = AGENT_FOLDER,
               // NOLINTNEXTLINE(bugprone-suspicious-missing-comma)
               [VALUE_BIN_DIR] = AGENT_BIN,
               [VALUE_SOURCE_DIR] = AGENT_SOURCE,
               [VALUE_RESULTS_DIR] = RESULTS,
               [VALUE_TASK] = request->task,
               [VALUE_TASK_FILE] = TASK_FILE,
               [VALUE_PROJECT] = runner->project,
               [VALUE_MODEL] = model_spec_name(runner->agents->models, &request->model),
               [VALUE_MODEL_URL] = url,
               [VALUE_RUN_ID] = runner->run->id.text},
        .model_url = url};
}

int task_write_prelude(const struct runner *runner, struct buffer *out, struct error *err)
{
    AUTO(values_drop) struct values values = values_of(runner);
    AUTO(buffer_drop) struct buffer variables = {0};
    struct span rest = buffer_span(&runner->request.recipe.variables);
    for (struct span name, value;
         span_split(&rest, '\0', &name) && span_split(&rest, '\0', &value);) {
        buffer_printf(&variables, "%s=", name.data);
        if (template_render(value, values.of, &variables, err) < 0)
            return error_context(err, "env.%s", name.data);
        buffer_add(&variables, "", 1);
        if (variables.size > MAX_VARIABLES_SIZE)
            return error_set(err, E2BIG,
                             "env: it comes to over %zu KiB; use task_file for the task",
                             MAX_VARIABLES_SIZE / KIB);
    }
    buffer_add_span(&variables, buffer_span(&runner->request.box.run.variables));
    /* From its file, since bash takes minutes to parse a long text that is full of quotes. */
    values.of[VALUE_TASK] = NULL;
    prelude_add_values(out, values.of, VALUE_COUNT);
    buffer_add_text(out, "IFS= read -r -d '' task 2>/dev/null <" TASK_FILE "; ");
    prelude_add_exports(out, buffer_span(&variables));
    /* Last, for an image that has no bash or no git. */
    buffer_add_text(out, "[[ $PATH == *:" AGENT_FOLDER "/tools ]] || "
                         "export PATH=$PATH:" AGENT_FOLDER "/tools; ");
    return 0;
}

static int begin_sandbox(struct runner *runner, struct error *err)
{
    struct agent_request *request = &runner->request;
    if (request->sandbox) {
        memcpy(runner->sandbox.text, request->sandbox, ID_SIZE);
        runner->shown_sandbox = runner->sandbox;
        return STEP_DONE;
    }
    /* The session needs them too, since they outrank the recipe's. */
    struct buffer variables = {0};
    buffer_add_span(&variables, buffer_span(&request->box.run.variables));
    request->box.layer = span_copy(span_of(runner->installation));
    request->box.layer_owner = runner->installer;
    int result =
        sandbox_create(runner, &request->box, request->task && !request->keeps_sandbox, err);
    buffer_drop(&request->box.run.variables);
    request->box.run.variables = variables;
    return result;
}

static int begin_task_file(struct runner *runner, struct error *err)
{
    const char *task = runner->request.task;
    return task ? transfer_write(runner, TASK_FILE, span_of(task), err) : STEP_DONE;
}

static int begin_session(struct runner *runner, struct error *err)
{
    const struct agent_request *request = &runner->request;
    int entered = sandbox_enter(runner, err);
    if (entered != STEP_DONE)
        return entered;
    bool brings_project = request->project_upload || request->box.run.file_count > 0;
    string_drop(&runner->project);
    runner->project =
        span_copy(span_of(request->project_path
                              ?: brings_project ? GUEST_WORKSPACE
                                                : service_folder(box_service(runner->visit.box))));
    AUTO(string_drop)
    char *check = string_format(
        "[[ $(<" AGENT_FOLDER "/installation) == %.*s* ]] || "
        "{ echo 'it has another agent; use one that an init of this recipe has made'; false; }",
        (int)installation_stem_size(runner->installation), runner->installation);
    return sandbox_run(runner, span_of(check), err);
}

static int begin_upload(struct runner *runner, struct error *err)
{
    return runner->request.project_upload
               ? transfer_unpack(runner, PROJECT_PART, runner->project, err)
               : STEP_DONE;
}

static int run_script(struct runner *runner, const char *step, struct span more, struct error *err)
{
    AUTO(buffer_drop) struct buffer words = {0};
    buffer_add_entry(&words, step);
    buffer_add_entry(&words, runner->project);
    buffer_add_span(&words, more);
    return sandbox_run_script(runner, SCRIPT, buffer_span(&words), err);
}

static int begin_checkout(struct runner *runner, struct error *err)
{
    const char *commit = runner->request.base_commit;
    return commit ? run_script(runner, "checkout", span_of(commit), err) : STEP_DONE;
}

static int begin_staging(struct runner *runner, struct error *err)
{
    AUTO(values_drop) struct values values = values_of(runner);
    AUTO(buffer_drop) struct buffer staged = {0};
    struct span rest = buffer_span(&runner->request.recipe.files);
    for (struct span text; span_split(&rest, '\0', &text);) {
        if (template_render(text, values.of, &staged, err) < 0)
            return error_result(err);
        buffer_add(&staged, "", 1);
        if (staged.size > TEMPLATE_MAX_OUTPUT)
            return error_set(err, E2BIG,
                             "they come to more than %zu MiB; use task_file for the task",
                             TEMPLATE_MAX_OUTPUT / MIB);
    }
    return staged.size > 0 ? transfer_write(runner, STAGED_FILES, buffer_span(&staged), err)
                           : STEP_DONE;
}

static int begin_files(struct runner *runner, struct error *err)
{
    return run_script(runner, "files", (struct span){0}, err);
}

static int begin_baseline(struct runner *runner, struct error *err)
{
    return run_script(runner, "baseline", (struct span){0}, err);
}

static int begin_diff(struct runner *runner, struct error *err)
{
    return run_script(runner, "patch", (struct span){0}, err);
}

static int begin_patch(struct runner *runner, struct error *err)
{
    return transfer_fetch(runner, span_of(AGENT_WORK "/patch"), AGENT_MAX_PATCH, err);
}

static int end_patch(struct runner *runner, struct error *err)
{
    if (runner->transfer.size > AGENT_MAX_PATCH)
        return error_set(err, EFBIG,
                         "it is over %zu MiB; add what the agent generates to .gitignore, or use "
                         "keep_sandbox and fetch " AGENT_WORK "/patch",
                         AGENT_MAX_PATCH / MIB);
    return transfer_keep(runner, AGENT_PATCH_PART, err);
}

static int begin_search(struct runner *runner, struct error *err)
{
    AUTO(values_drop) struct values values = values_of(runner);
    AUTO(buffer_drop) struct buffer patterns = {0};
    buffer_add_entry(&patterns, RESULTS);
    struct span rest = buffer_span(&runner->request.recipe.results);
    for (struct span pattern; span_split(&rest, '\0', &pattern);) {
        if (template_render(pattern, values.of, &patterns, err) < 0)
            return error_result(err);
        buffer_add(&patterns, "", 1);
        if (patterns.size > MAX_VARIABLES_SIZE)
            return error_set(err, E2BIG, "its patterns come to over %zu KiB",
                             MAX_VARIABLES_SIZE / KIB);
    }
    return run_script(runner, "results", buffer_span(&patterns), err);
}

static int begin_listing(struct runner *runner, struct error *err)
{
    return transfer_fetch(runner, span_of(AGENT_WORK "/results"), MAX_LISTING_SIZE, err);
}

static int end_listing(struct runner *runner, struct error *err)
{
    AUTO(fd_drop) int file = agent_run_open_part(runner->run, FETCHED_PART);
    return fd_read_all(file, MAX_LISTING_SIZE, &runner->unfetched, err) < 0 ? error_result(err)
                                                                            : STEP_DONE;
}

/* From within the results' folder or the project, or else absolute. NULL if it has no such name. */
static const char *shown_path(const struct runner *runner, const char *path)
{
    const char *bases[] = {RESULTS, runner->project};
    for (size_t i = 0; i < COUNT(bases); i++)
        if (path_is_within(path, bases[i]) && path[strlen(bases[i])] == '/') {
            path += strlen(bases[i]) + 1;
            break;
        }
    for (size_t i = 0; i < runner->file_count; i++)
        if (strcmp(runner->files[i].path, path) == 0)
            return NULL;
    return path_is_plain(span_of(path + (path[0] == '/'))) ? path : NULL;
}

static void pass_file(struct runner *runner)
{
    size_t size = strlen(buffer_text(&runner->unfetched)) + 1;
    buffer_consume(&runner->unfetched,
                   size < runner->unfetched.size ? size : runner->unfetched.size);
}

static int begin_file(struct runner *runner, struct error *err)
{
    uint64_t room = AGENT_MAX_FILES_SIZE;
    for (size_t i = 0; i < runner->file_count; i++)
        room -= runner->files[i].size;
    /* What is passed over counts too, so that the guest cannot keep this going. */
    for (; runner->unfetched.size > 0 && runner->files_tried < 2 * AGENT_MAX_FILES &&
           runner->file_count < AGENT_MAX_FILES;
         pass_file(runner)) {
        runner->files_tried++;
        if (shown_path(runner, runner->unfetched.data))
            return transfer_fetch(runner, span_of(runner->unfetched.data), room, err);
    }
    if (runner->unfetched.size > 0)
        runner_log_line(runner, "some result files are left out, since a run keeps at most %d",
                        AGENT_MAX_FILES);
    return STEP_DONE;
}

static int end_file(struct runner *runner, struct error *err)
{
    const char *path = shown_path(runner, buffer_text(&runner->unfetched));
    AUTO(string_drop) char *part = string_format(AGENT_FILE_PART, runner->file_count);
    if (runner->transfer.size > runner->transfer.limit)
        runner_log_line(runner, "%s is left out, since a run keeps at most %zu MiB of result files",
                        path, AGENT_MAX_FILES_SIZE / MIB);
    else if (transfer_keep(runner, part, err) < 0)
        return error_result(err);
    else
        APPEND(runner->files, runner->file_count) =
            (struct result_file){span_copy(span_of(path)), runner->transfer.size};
    pass_file(runner);
    return begin_file(runner, err);
}

static void add_own(struct runner *runner, const struct step *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct step step = steps[i];
        step.timeout_s = runner->request.recipe.timeouts.setup_s;
        runner_add_step(runner, step);
    }
}

static void add_users(struct runner *runner, const char *name, enum step_time time,
                      const char *command, double timeout_s)
{
    if (command)
        runner_add_step(runner, (struct step){.name = name,
                                              .time = time,
                                              .begin = sandbox_run_users,
                                              .command = command,
                                              .timeout_s = timeout_s});
}

void plan_task(struct runner *runner)
{
    static const struct step init[] = {
        {.name = "sandbox", .begin = begin_sandbox},
        {.name = "sandbox", .begin = begin_task_file, .continues = true},
        {.name = "sandbox", .begin = begin_session, .continues = true},
        {.name = "model", .begin = model_begin},
    };
    static const struct step arrival[] = {
        {.name = "project", .begin = begin_upload},
        {.name = "project", .begin = begin_checkout, .continues = true},
        {.name = "files", .begin = begin_staging},
        {.name = "files", .begin = begin_files, .continues = true},
    };
    static const struct step baseline = {.name = "baseline", .begin = begin_baseline};
    static const struct step collection[] = {
        {.name = "patch", .time = COLLECTING, .begin = begin_diff},
        {.name = "patch",
         .time = COLLECTING,
         .begin = begin_patch,
         .end = end_patch,
         .continues = true},
        {.name = "results", .time = COLLECTING, .begin = begin_search},
        {.name = "results",
         .time = COLLECTING,
         .begin = begin_listing,
         .end = end_listing,
         .continues = true},
        {.name = "results",
         .time = COLLECTING,
         .begin = begin_file,
         .end = end_file,
         .continues = true},
    };
    const struct agent_request *request = &runner->request;
    const struct recipe *recipe = &request->recipe;
    add_own(runner, init, COUNT(init));
    if (!request->task)
        return;
    add_own(runner, arrival, COUNT(arrival));
    plan_phase(runner, RECIPE_BEFORE_RUN);
    add_users(runner, "setup", BEFORE_AGENT, request->setup, recipe->timeouts.setup_s);
    add_own(runner, &baseline, 1);
    add_users(runner, "run", AGENT_ITSELF, recipe->run,
              request->timeout_s > 0 ? request->timeout_s : recipe->timeouts.run_s);
    add_own(runner, collection, COUNT(collection));
    add_users(runner, "score", SCORING, request->score,
              request->score_timeout_s > 0 ? request->score_timeout_s : recipe->timeouts.run_s);
}
