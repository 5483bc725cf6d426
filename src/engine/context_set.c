/* The contexts of one sandbox, by name. */
#include <ctype.h>
#include <event2/event.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "engine/context_private.h"

struct contexts *contexts_new(struct context_home home)
{
    struct contexts *contexts = NEW(struct contexts);
    contexts->home = home;
    buffer_add_span(&contexts->variables, home.defaults.variables);
    contexts->folder = string_format("%s", home.defaults.folder);
    contexts->home.defaults = (struct service_defaults){
        buffer_span(&contexts->variables), contexts->folder, home.defaults.environment};
    TAILQ_INIT(&contexts->all);
    return contexts;
}

static void remove_context(struct context *context, const char *type, const char *why)
{
    context_abort(context, type, why);
    TAILQ_REMOVE(&context->set->all, context, entry);
    context->set->count--;
    event_free(context->advance);
    event_free(context->timer);
    buffer_drop(&context->variables);
    free(context->name);
    free(context->folder);
    free(context->branched_from);
    free(context);
}

void contexts_drop(struct contexts **contexts, const char *why)
{
    if (!*contexts)
        return;
    for (struct context *next, *context = TAILQ_FIRST(&(*contexts)->all); context; context = next) {
        next = TAILQ_NEXT(context, entry);
        remove_context(context, "sandbox_lost", why);
    }
    buffer_drop(&(*contexts)->variables);
    free((*contexts)->folder);
    free(*contexts);
    *contexts = NULL;
}

struct context *contexts_find(const struct contexts *contexts, struct span name)
{
    struct context *context = NULL;
    TAILQ_FOREACH(context, &contexts->all, entry)
    if (span_is(name, context->name))
        break;
    return context;
}

struct context *contexts_next(const struct contexts *contexts, const struct context *context)
{
    return context ? TAILQ_NEXT(context, entry) : TAILQ_FIRST(&contexts->all);
}

int contexts_check_name(const struct contexts *contexts, struct span name, struct error *err)
{
    bool is_plain = name.size <= MAX_CONTEXT_NAME && (name.size == 0 || name.data[0] != '.');
    for (size_t i = 0; i < name.size; i++)
        is_plain &= isalnum((unsigned char)name.data[i]) || name.data[i] == '-' ||
                    name.data[i] == '_' || name.data[i] == '.';
    if (!is_plain)
        return error_set(err, EINVAL,
                         "name must be up to %d letters, digits, '-', '_' and '.', and not begin "
                         "with '.'",
                         MAX_CONTEXT_NAME);
    if (contexts_find(contexts, name))
        return error_set(err, EEXIST,
                         "there is a context named %.*s already; delete it, or choose another name",
                         SPAN_FORMAT(name));
    if (contexts->count >= MAX_CONTEXTS)
        return error_set(err, EBUSY, "a sandbox can have %d contexts; delete one first",
                         MAX_CONTEXTS);
    return 0;
}

int context_add(struct contexts *contexts, const struct context_spec *spec, struct context **out,
                struct error *err)
{
    const struct context_home *home = &contexts->home;
    if (spec->language >= LANGUAGE_COUNT || !languages[spec->language].runtime)
        return error_set(err, EINVAL,
                         "language must be python or javascript; for bash, use a session");
    if (!home->supply->environment.interpreters[spec->language])
        return error_set(err, ENOEXEC, "the sandbox's environment has no %s",
                         languages[spec->language].program);
    if (contexts_check_name(contexts, spec->name, err) < 0)
        return error_result(err);

    struct buffer name = {0};
    buffer_add_span(&name, spec->name);
    if (name.size == 0)
        random_add_hex(&name, 16);
    const char *folder = spec->folder ?: home->defaults.folder;
    struct context *context = NEW(struct context);
    context->set = contexts;
    context->name = name.data;
    context->language = spec->language;
    context->folder = folder[0] == '/' ? string_format("%s", folder)
                                       : string_format("%s/%s", home->defaults.folder, folder);
    buffer_add_span(&context->variables, spec->variables);
    context_init(context);
    TAILQ_INSERT_TAIL(&contexts->all, context, entry);
    contexts->count++;
    *out = context;
    return 0;
}

void context_delete(struct context *context)
{
    remove_context(context, "context_deleted", "the context was deleted");
}

void context_restart(struct context *context)
{
    context_abort(context, "context_restarted", "the context was restarted");
    context->execution_count = 0;
    context->has_lost_state = false;
}

struct context_spec context_spec_of(const struct context *context)
{
    return (struct context_spec){.name = span_of(context->name),
                                 .language = context->language,
                                 .folder = context->folder,
                                 .variables = buffer_span(&context->variables)};
}

struct context_status context_status_of(const struct context *context)
{
    struct context_status status = {.name = context->name,
                                    .language = context->language,
                                    .folder = context->folder,
                                    .execution_count = context->execution_count,
                                    .branched_from = context->branched_from};
    const struct cell *cell = NULL;
    TAILQ_FOREACH(cell, &context->cells, entry)
    status.waiting_cells += cell->began_ms == 0;
    if (runtime_process(context->runtime))
        status.state = TAILQ_EMPTY(&context->cells) ? CONTEXT_IDLE : CONTEXT_BUSY;
    else if (context->runtime || !TAILQ_EMPTY(&context->cells))
        status.state = CONTEXT_STARTING;
    return status;
}

const char *context_state_name(enum context_state state)
{
    static const char *const names[] = {"stopped", "starting", "idle", "busy"};
    return names[state];
}
