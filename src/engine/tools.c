#include "engine/tools.h"

#include "base/utf8.h"
#include "build_info.h"

static struct limits limits_of(const struct engine_config *config)
{
    return (struct limits){.value = {
                               [LIMIT_TIMEOUT_S] = config->install.timeout_s,
                               [LIMIT_CPU_S] = limit_rules[LIMIT_CPU_S].most,
                               [LIMIT_MEMORY_MB] = config->install.memory_mb,
                               [LIMIT_PROCESSES] = 1024,
                               [LIMIT_DISK_MB] = config->install.memory_mb,
                               [LIMIT_OPEN_FILES] = 4096,
                               [LIMIT_OUTPUT_KB] = 16 * KIB,
                           }};
}

struct run *tool_run(struct queue *queue, struct environment *environment,
                     struct run_request *request, struct run_events events, struct error *err)
{
    AUTO(run_request_drop) struct run_request wanted = *request;
    *request = (struct run_request){0};
    environment->is_for_job = true;
    struct offer *native = &queue->environments->terms.isolations.offers[ISOLATION_NATIVE];
    struct supply *supply =
        environments_open_private(queue->environments, native, environment, err);
    wanted.limits = limits_of(queue->config);
    return supply ? queue_submit_for_job(queue, supply, &wanted, events) : NULL;
}

static struct span last_line(struct span text)
{
    struct span last = {0};
    for (struct span line; span_split(&text, '\n', &line);)
        last = span_trim(line).size > 0 ? span_trim(line) : last;
    return last;
}

int tool_check_run(const struct run_result *result, struct error *err)
{
    static const char *const settings[] = {
        [RUN_TIMEOUT] = "timeout_s", [RUN_MEMORY_LIMIT] = "memory_mb"};
    if (result->status == RUN_OK)
        return 0;
    if (result->status == RUN_TIMEOUT || result->status == RUN_MEMORY_LIMIT)
        return error_set(err, EIO, "it reached the setting install.%s; raise that",
                         settings[result->status]);
    struct span words = last_line(buffer_span(&result->err));
    if (!span_is(buffer_span(&result->error_type), "nonzero_exit") || words.size == 0)
        words = buffer_span(&result->error_message);
    AUTO(buffer_drop) struct buffer message = {0};
    buffer_add_span(&message, words);
    /* The cause, more likely than not, and so not to be cut off. */
    if (result->refused_hosts.count > 0) {
        buffer_truncate(&message, utf8_complete_size((struct span){
                                      words.data, words.size < 160 ? words.size : 160}));
        buffer_add_text(&message, "; ");
        refused_host_write(&message, &result->refused_hosts.items[0]);
    }
    return error_set(err, EIO, "%s", buffer_text(&message));
}

struct environment tool_environment(const struct environment_sources *sources,
                                    const char *store_path)
{
    struct environment tools = environment_make(sources, &(struct record){.name = "tools"}, NULL);
    tools.as_root = true;
    buffer_drop(&tools.node_modules);
    buffer_drop(&tools.host_paths);
    if (HUTCH_LIBRARY_FOLDER[0])
        buffer_add_entry(&tools.host_paths, HUTCH_LIBRARY_FOLDER);
    buffer_printf(&tools.writable_folders, "%s:" GUEST_DRAFT "%c", store_path, 0);
    return tools;
}
