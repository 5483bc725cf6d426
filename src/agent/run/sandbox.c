/* A runner's sandbox, and the commands of its session. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "agent/run/parts.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"

/* What a step may print even when the log is full. */
#define LEAST_OUTPUT (64 * KIB)
#define QUOTED_SIZE 240

static struct box *find_box(const struct runner *runner, struct error *err)
{
    struct box *box = NULL;
    return boxes_find(engine_boxes(runner->agents->engine), runner_sandbox_owner(runner),
                      span_of(runner->sandbox.text), &box, err) < 0
               ? NULL
               : box;
}

static void on_task_done(void *context, const struct error *failure, UNUSED struct span json)
{
    struct runner *runner = context;
    runner->box_task = NULL;
    step_conclude(runner, failure);
}

struct box_task_events sandbox_task_events(struct runner *runner)
{
    return (struct box_task_events){.done = on_task_done, .context = runner};
}

static void on_created(void *context, const struct error *failure, struct span json)
{
    struct runner *runner = context;
    AUTO(string_drop) char *id = failure ? NULL : json_copy_string(json_get(json, "id"));
    if (id)
        memcpy(runner->sandbox.text, id, ID_SIZE);
    if (!runner->is_installing)
        runner->shown_sandbox = runner->sandbox;
    on_task_done(runner, failure, json);
}

int sandbox_create(struct runner *runner, struct box_request *request, bool is_temporary,
                   struct error *err)
{
    struct engine *engine = runner->agents->engine;
    buffer_printf(&request->labels, RUN_LABEL "%s%c", runner->run->id.text, 0);
    if (is_temporary)
        buffer_add_entry(&request->labels, TEMPORARY_LABEL);
    /* Nobody knows how long a controller will take. */
    struct lifetime asked = request->lifetime;
    if (is_temporary || runner->request.task)
        request->lifetime =
            (struct lifetime){.ttl_s = engine_status_of(engine).config->sandboxes.max_ttl_s};
    runner->sandbox_is_temporary = is_temporary;
    runner->box_task =
        box_create(engine_boxes(engine), runner_sandbox_owner(runner), request,
                   (struct box_task_events){.done = on_created, .context = runner}, err);
    request->lifetime = asked;
    return runner->box_task ? STEP_WAITING : error_result(err);
}

int sandbox_enter(struct runner *runner, struct error *err)
{
    if (runner->visit.box)
        return STEP_DONE;
    struct box *box = find_box(runner, err);
    runner->session_is_ready = false;
    if (box && box_enter(box, &runner->visit, err) == 0)
        return STEP_DONE;
    if (err->code == EBUSY)
        return STEP_LATER;
    err->code = ESHUTDOWN;
    return error_result(err);
}

void sandbox_release(struct runner *runner)
{
    struct box *box = find_box(runner, &(struct error){0});
    struct box_task *task = NULL;
    box_leave(&runner->visit);
    runner->sandbox = (struct id){0};
    if (!box)
        return;
    refused_hosts_drop(&runner->refused_hosts);
    runner->refused_hosts = box_take_refused(box);
    if (runner->sandbox_is_temporary)
        task = box_act(box, BOX_DELETE, (struct box_task_events){0});
    else if (runner->request.task && !runner->request.sandbox)
        task = box_extend(box, runner->request.box.lifetime, (struct box_task_events){0});
    box_task_drop(&task);
}

static void on_output(void *context, struct span bytes)
{
    runner_log(context, bytes);
}

/* The last line that the step printed, which usually says what went wrong. */
static void add_last_words(const struct runner *runner, struct buffer *out)
{
    AUTO(fd_drop)
    int log = agent_run_open_part(runner->run, AGENT_LOG_PART);
    char tail[QUOTED_SIZE];
    uint64_t printed = runner->log_size - runner->notes[runner->note_count - 1].log_offset;
    size_t size = printed < sizeof tail ? printed : sizeof tail;
    if (pread(log, tail, size, (off_t)(runner->log_size - size)) != (ssize_t)size)
        return;
    struct span text = span_trim((struct span){tail, size});
    const char *line = memrchr(text.data, '\n', text.size);
    text = span_trim(span_from(text, line ? (size_t)(line - text.data) : 0));
    if (text.size > 0)
        buffer_printf(out, ": %.*s", (int)text.size, text.data);
}

static void explain(const struct runner *runner, const struct command_result *result,
                    struct outcome *outcome)
{
    AUTO(buffer_drop) struct buffer why = {0};
    outcome->status = result->status == RUN_MEMORY_LIMIT   ? AGENT_MEMORY_LIMIT
                      : result->status == RUN_OUTPUT_LIMIT ? AGENT_OUTPUT_LIMIT
                                                           : AGENT_ERROR;
    outcome->type = agent_status_names[outcome->status];
    if (outcome->status == AGENT_MEMORY_LIMIT) {
        buffer_printf(&why, "it ran out of memory; raise %s",
                      runner->is_installing ? "the setting install.memory_mb" : "limits.memory_mb");
    } else if (outcome->status == AGENT_OUTPUT_LIMIT) {
        buffer_printf(&why, "the log reached %zu MiB; have it print less, or write to a file",
                      AGENT_MAX_LOG / MIB);
    } else {
        outcome->type = runner_step(runner)->time == AGENT_ITSELF ? "nonzero_exit" : "step_failed";
        buffer_printf(&why, "it exited with code %d", result->exit.code);
        add_last_words(runner, &why);
    }
    (void)error_set(&outcome->why, EIO, "%s", buffer_text(&why));
}

static void on_command_ended(void *context, const struct command_result *result)
{
    struct runner *runner = context;
    struct outcome *outcome = &runner->step_outcome;
    struct error failure = result->failure;
    if (failure.code == ENOEXEC && runner->request.sandbox)
        (void)error_set(&failure, EINVAL, "it has no agent; use one that an init has made");
    /* The code of a command that was stopped is only the signal's. */
    if (!failure.code && outcome->status == AGENT_OK) {
        outcome->has_exit_code = result->status != RUN_OUTPUT_LIMIT;
        outcome->exit_code = result->exit.code;
        if (result->status != RUN_OK)
            explain(runner, result, outcome);
    }
    /* A shell that was killed leaves no variables to the next. */
    runner->session_is_ready &= !result->shell_ended && !failure.code;
    step_conclude(runner, failure.code ? &failure : NULL);
}

int sandbox_run(struct runner *runner, struct span command, struct error *err)
{
    static const char bash[] = AGENT_BASH;
    int entered = sandbox_enter(runner, err);
    if (entered != STEP_DONE)
        return entered;
    struct sessions *sessions = box_sessions(runner->visit.box);
    struct session *session = sessions_find(sessions, AGENT_SESSION);
    struct process_spec spec = {.arguments = {bash, runner->is_installing ? 0 : sizeof bash}};
    runner->session_is_ready &= session != NULL;
    if (!session && session_create(sessions, AGENT_SESSION, &spec, &session, err) < 0)
        return error_result(err);

    AUTO(buffer_drop) struct buffer text = {0};
    buffer_add_text(&text, "set +eu; ");
    if (!runner->session_is_ready && runner->is_installing)
        install_write_prelude(runner, &text);
    else if (!runner->session_is_ready && task_write_prelude(runner, &text, err) < 0)
        return error_result(err);
    runner->session_is_ready = true;
    buffer_add_span(&text, command);
    size_t room = runner->log_size < AGENT_MAX_LOG ? AGENT_MAX_LOG - runner->log_size : 0;
    struct session_command wanted = {.text = buffer_span(&text),
                                     .output_limit = room > LEAST_OUTPUT ? room : LEAST_OUTPUT};
    struct session_events events = {
        .output = on_output, .ended = on_command_ended, .context = runner};
    return session_run(session, &wanted, events, &runner->call, err) < 0 ? error_result(err)
                                                                         : STEP_WAITING;
}

int sandbox_run_users(struct runner *runner, struct error *err)
{
    const struct step *step = runner_step(runner);
    AUTO(buffer_drop) struct buffer code = {0};
    AUTO(buffer_drop) struct buffer command = {0};
    bool is_apart = step->time >= AGENT_ITSELF;
    language_add_bash(&code, span_of(step->command));
    /* A test script's own author decides which of its lines may fail. */
    buffer_add_text(&command, is_apart ? "(" : "");
    buffer_add_text(&command, step->time == SCORING ? "" : "set -e; ");
    if (!runner->is_installing) {
        buffer_add_text(&command, "cd -- ");
        bash_add_word(&command, span_of(runner->project));
        buffer_add_text(&command, is_apart ? " || exit; " : "; ");
    }
    buffer_add_text(&command, "eval -- ");
    bash_add_word(&command, buffer_span(&code));
    buffer_add_text(&command, is_apart ? ")" : "; set +e");
    return sandbox_run(runner, buffer_span(&command), err);
}

int sandbox_run_script(struct runner *runner, const char *script, struct span words,
                       struct error *err)
{
    AUTO(buffer_drop) struct buffer command = {0};
    /* -p ignores BASH_ENV and exported functions. */
    buffer_printf(&command, "%s -p " GUEST_PROGRAMS "/%s",
                  runner->is_installing ? "\"$BASH\"" : AGENT_BASH, script);
    for (struct span word; span_split(&words, '\0', &word);) {
        buffer_add_text(&command, " ");
        bash_add_word(&command, word);
    }
    return sandbox_run(runner, buffer_span(&command), err);
}

bool sandbox_interrupt(struct runner *runner)
{
    struct session *session = runner->call && runner->visit.box
                                  ? sessions_find(box_sessions(runner->visit.box), AGENT_SESSION)
                                  : NULL;
    if (session)
        session_interrupt(session);
    return session;
}

void prelude_add_values(struct buffer *out, const char *const values[VALUE_COUNT], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        /* It might have been exported, and the task is too large for that. */
        buffer_printf(out, "unset -v %s; %s=", recipe_value_names[i], recipe_value_names[i]);
        bash_add_word(out, span_of(values[i]));
        buffer_add_text(out, "; ");
    }
}

void prelude_add_exports(struct buffer *out, struct span variables)
{
    for (struct span variable; span_split(&variables, '\0', &variable);) {
        buffer_add_text(out, "export -- ");
        bash_add_word(out, variable);
        buffer_add_text(out, " 2>/dev/null; ");
    }
}
