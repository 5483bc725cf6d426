/* /v1/agents, /v1/agent-inits and /v1/agent-runs. */
#include <stdlib.h>
#include <unistd.h>

#include "agent/model/service.h"
#include "api/native/agent_reply.h"
#include "api/native/agent_request.h"
#include "api/native/box_call.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"

#define PIECE_SIZE (64 * KIB)
#define TEXT_TYPE "text/plain; charset=utf-8"

static void write_agent(const struct api *api, const struct shipped_recipe *shipped, bool has_text,
                        struct buffer *out)
{
    AUTO(recipe_drop) struct recipe recipe = {0};
    (void)recipe_read(span_of(shipped->text), shipped->name, &recipe, &(struct error){0});
    buffer_add_text(out, "{");
    json_write_text_member(out, "name", shipped->name);
    json_write_text_member(out, "description", recipe.description);
    buffer_add_text(out, recipe.runtime.type ? ",\"runtime\":{" : ",\"runtime\":null");
    if (recipe.runtime.type) {
        json_write_text_member(out, "type", recipe.runtime.type);
        json_write_text_member(out, "version", recipe.runtime.version);
        buffer_add_text(out, "}");
    }
    buffer_printf(out, ",\"installed\":%s",
                  agents_have_installed(api->agents, shipped->name, &recipe) ? "true" : "false");
    if (has_text)
        json_write_text_member(out, "recipe", shipped->text);
    buffer_add_text(out, "}");
}

static void list_agents(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    buffer_add_text(&body, "{\"agents\":[");
    for (const struct shipped_recipe *shipped = shipped_recipes; shipped->name; shipped++) {
        json_write_separator(&body);
        write_agent(api, shipped, false, &body);
    }
    buffer_add_text(&body, "]}");
    api_reply_json(request, 200, &body);
}

static void show_agent(struct api *api, struct http_request *request)
{
    struct error err;
    const struct shipped_recipe *shipped =
        shipped_recipe_find(api_path_value(request, "name"), &err);
    if (!shipped) {
        native_refuse(request, box_refusal(&err));
        return;
    }
    struct buffer body = {0};
    write_agent(api, shipped, true, &body);
    api_reply_json(request, 200, &body);
}

/* What a reply waits for. */
enum patience { UNTIL_STORED, UNTIL_ENDED, AS_EVENTS };

struct follower {
    struct http_request *request;
    struct agent_watch watch;
    enum patience patience;
    unsigned status;
    struct event_stream stream;
    struct agent_cursor cursor;
};

static void on_change(void *context)
{
    struct follower *follower = context;
    const struct agent_run *run = follower->watch.run;
    struct agent_facts facts = run ? agent_run_facts(run) : (struct agent_facts){0};
    if (facts.is_refused) {
        agent_watch_drop(&follower->watch);
        native_refuse(follower->request,
                      (struct refusal){507, "disk_full",
                                       "the run could not be stored, and was cancelled; free some "
                                       "of the data folder's disk, and start it again"});
        return;
    }
    if (run && (follower->patience == UNTIL_ENDED ? facts.state != AGENT_ENDED : !facts.is_stored))
        return;
    if (follower->patience == AS_EVENTS) {
        event_stream_stir(&follower->stream);
        return;
    }
    AUTO(buffer_drop) struct buffer body = {0};
    struct error err = {ENOENT, "the run has been deleted"};
    agent_watch_drop(&follower->watch);
    if (!run || agent_run_to_json(run, &body, &err) < 0)
        native_refuse(follower->request, box_refusal(&err));
    else
        api_reply_json(follower->request, follower->status, &body);
}

static bool produce_events(void *context, struct buffer *out)
{
    struct follower *follower = context;
    return agent_run_write_events(follower->watch.run, &follower->cursor, out);
}

static void on_follower_gone(void *context)
{
    struct follower *follower = context;
    agent_watch_drop(&follower->watch);
    event_stream_drop(&follower->stream);
    buffer_drop(&follower->cursor.record);
    free(follower);
}

static void follow(struct api *api, struct agent_run *run, struct follower wanted)
{
    struct follower *follower = NEW(struct follower);
    *follower = wanted;
    follower->watch = (struct agent_watch){.changed = on_change, .context = follower};
    http_hold(wanted.request, on_follower_gone, follower);
    /* A drain waits for the run itself, and only if it has started. */
    if (wanted.patience != UNTIL_STORED)
        http_set_errand(wanted.request, HTTP_WATCH);
    if (wanted.patience == AS_EVENTS)
        event_stream_open(&follower->stream, api->loop, wanted.request, produce_events, follower);
    agent_run_watch(run, &follower->watch);
    on_change(follower);
}

static void submit(struct api *api, struct http_request *request, bool has_task, bool is_operators)
{
    AUTO(agent_request_drop) struct agent_request wanted = {0};
    struct agent_run *run = NULL;
    struct error err;
    bool waits = !has_task;
    int result = -1;
    if (query_check(request, has_task ? "wait" : "", &err) == 0 &&
        query_read_flag(request, "wait", &waits, &err) == 0 &&
        agent_request_from_json(api, http_body(request), has_task, &wanted, &err) == 0) {
        wanted.is_operators = is_operators;
        result = agents_submit(api->agents, api_key_of(request), &wanted, &run, &err);
    }
    if (result < 0) {
        native_refuse(request, box_refusal(&err));
        return;
    }
    follow(api, run,
           (struct follower){.request = request,
                             .patience = event_stream_is_wanted(request) ? AS_EVENTS
                                         : waits                         ? UNTIL_ENDED
                                                                         : UNTIL_STORED,
                             .status = result > 0 ? 200 : 201});
}

static void init(struct api *api, struct http_request *request)
{
    submit(api, request, false, false);
}

static void init_for_operator(struct api *api, struct http_request *request)
{
    submit(api, request, false, true);
}

static void start(struct api *api, struct http_request *request)
{
    submit(api, request, true, false);
}

static void start_for_operator(struct api *api, struct http_request *request)
{
    submit(api, request, true, true);
}

static void list_runs(struct api *api, struct http_request *request)
{
    struct agent_filter filter = {.batch = http_query(request, "batch"),
                                  .task_id = http_query(request, "task_id")};
    struct error err;
    if (query_check(request, "batch task_id state limit after", &err) < 0 ||
        query_read_page(request, &filter.limit, &filter.after, &err) < 0 ||
        query_read_states(request, agent_state_names, AGENT_STATE_COUNT, &filter.states, &err) <
            0) {
        native_refuse(request, box_refusal(&err));
        return;
    }
    struct buffer body = {0};
    agents_list(api->agents, api_key_of(request), &filter, &body);
    api_reply_json(request, 200, &body);
}

struct lookup {
    struct agent_run *run; /* NULL if the request has been refused */
    bool waits;
    uint64_t offset;
};

static int read_offset(const struct http_request *request, uint64_t *out, struct error *err)
{
    struct span text = http_query(request, "offset");
    double offset = 0;
    if (text.data && !span_to_whole(text, 0, 1e15, &offset))
        return error_set(err, EINVAL, "offset: must be a whole number of bytes");
    *out = (uint64_t)offset;
    return 0;
}

static struct lookup look_up(struct api *api, struct http_request *request, const char *arguments)
{
    struct lookup found = {0};
    struct error err;
    if (query_check(request, arguments, &err) == 0 &&
        query_read_flag(request, "wait", &found.waits, &err) == 0 &&
        read_offset(request, &found.offset, &err) == 0 &&
        agents_find(api->agents, api_key_of(request), api_path_value(request, "id"), &found.run,
                    &err) == 0)
        return found;
    native_refuse(request, box_refusal(&err));
    return (struct lookup){0};
}

static void show_run(struct api *api, struct http_request *request)
{
    struct lookup found = look_up(api, request, "wait");
    if (found.run)
        follow(api, found.run,
               (struct follower){.request = request,
                                 .patience = found.waits ? UNTIL_ENDED : UNTIL_STORED,
                                 .status = 200});
}

static void send_events(struct api *api, struct http_request *request)
{
    struct lookup found = look_up(api, request, "offset");
    if (found.run)
        follow(api, found.run,
               (struct follower){
                   .request = request, .patience = AS_EVENTS, .cursor.offset = found.offset});
}

static void cancel(struct api *api, struct http_request *request)
{
    struct agent_run *run = look_up(api, request, "").run;
    if (!run)
        return;
    agent_run_cancel(run);
    follow(api, run, (struct follower){.request = request, .patience = UNTIL_ENDED, .status = 200});
}

static void delete_run(struct api *api, struct http_request *request)
{
    struct agent_run *run = look_up(api, request, "").run;
    struct error err;
    if (!run)
        return;
    if (agent_run_delete(run, &err) < 0) {
        native_refuse(request, (struct refusal){409, "still_running", err.text});
        return;
    }
    struct buffer body = {0};
    buffer_add_text(&body, "{\"deleted\":");
    json_write_string(&body, api_path_value(request, "id"));
    buffer_add_text(&body, "}");
    api_reply_json(request, 200, &body);
}

struct download {
    int file;
    off_t offset;
    off_t end; /* as it was at first, since the file may grow for hours */
};

static bool produce_piece(void *context, struct buffer *out)
{
    struct download *download = context;
    size_t left = download->end > download->offset ? (size_t)(download->end - download->offset) : 0;
    ssize_t size = pread(download->file, buffer_reserve(out, PIECE_SIZE),
                         left < PIECE_SIZE ? left : PIECE_SIZE, download->offset);
    if (size <= 0)
        return false;
    buffer_commit(out, (size_t)size);
    download->offset += size;
    return download->offset < download->end;
}

static void on_download_gone(void *context)
{
    struct download *download = context;
    fd_drop(&download->file);
    free(download);
}

/* Takes over the file. Without one, the reply is empty. */
static void send_file(struct http_request *request, int file, uint64_t offset, const char *type)
{
    struct download *download = NEW(struct download);
    *download = (struct download){file, (off_t)offset, lseek(file, 0, SEEK_END)};
    http_hold(request, on_download_gone, download);
    http_stream(request, type, produce_piece, download);
}

static void send_log(struct api *api, struct http_request *request)
{
    struct lookup found = look_up(api, request, "offset");
    if (found.run)
        send_file(request, agent_run_open_part(found.run, AGENT_LOG_PART), found.offset, TEXT_TYPE);
}

static void send_trajectory(struct api *api, struct http_request *request)
{
    struct lookup found = look_up(api, request, "offset");
    if (!found.run)
        return;
    models_flush_trajectory(api->models, api_path_value(request, "id"));
    send_file(request, agent_run_open_part(found.run, AGENT_TRAJECTORY_PART), found.offset,
              "application/x-ndjson");
}

static void send_patch(struct api *api, struct http_request *request)
{
    const struct agent_run *run = look_up(api, request, "").run;
    int file = run ? agent_run_open_part(run, AGENT_PATCH_PART) : -1;
    if (file >= 0)
        send_file(request, file, 0, TEXT_TYPE);
    else if (run)
        native_refuse(request, (struct refusal){404, "file_not_found",
                                                "the run has no patch; see its state and error"});
}

static int open_result(const struct agent_run *run, struct span path)
{
    AUTO(buffer_drop) struct buffer record = {0};
    if (agent_run_read_record(run, &record, &(struct error){0}) < 0 || !path.data ||
        span_has_nul(path))
        return -1;
    struct span files = json_or_empty(json_get(buffer_span(&record), "files"), JSON_IS_ARRAY);
    size_t index = 0;
    for (struct span file; json_next_element(&files, &file); index++) {
        AUTO(string_drop) char *part = string_format(AGENT_FILE_PART, index);
        if (json_string_is(json_get(file, "path"), path.data))
            return agent_run_open_part(run, part);
    }
    return -1;
}

static void send_result(struct api *api, struct http_request *request)
{
    const struct agent_run *run = look_up(api, request, "path").run;
    int file = run ? open_result(run, http_query(request, "path")) : -1;
    if (file >= 0)
        send_file(request, file, 0, "application/octet-stream");
    else if (run)
        native_refuse(request, (struct refusal){404, "file_not_found",
                                                "path: give one that the run's `files` lists"});
}

#define ROUTE(verb, where, ...)                                                                    \
    {                                                                                              \
        .method = verb, .path = (where), .refuse = native_refuse, __VA_ARGS__                      \
    }

const struct route agent_routes[] = {
    ROUTE("GET", "/v1/agents", .handle = list_agents),
    ROUTE("GET", "/v1/agents/{name}", .handle = show_agent),
    ROUTE("POST", "/v1/agent-inits", .takes_body = true, .handle = init,
          .handle_for_operator = init_for_operator),
    ROUTE("POST", "/v1/agent-runs", .takes_body = true, .handle = start,
          .handle_for_operator = start_for_operator),
    ROUTE("GET", "/v1/agent-runs", .handle = list_runs),
    ROUTE("GET", "/v1/agent-runs/{id}", .handle = show_run),
    ROUTE("DELETE", "/v1/agent-runs/{id}", .handle = delete_run),
    ROUTE("POST", "/v1/agent-runs/{id}/cancel", .in_drain = DRAIN_SERVED, .handle = cancel),
    ROUTE("GET", "/v1/agent-runs/{id}/events", .handle = send_events),
    ROUTE("GET", "/v1/agent-runs/{id}/log", .handle = send_log),
    ROUTE("GET", "/v1/agent-runs/{id}/patch", .handle = send_patch),
    ROUTE("GET", "/v1/agent-runs/{id}/trajectory", .handle = send_trajectory),
    ROUTE("GET", "/v1/agent-runs/{id}/files", .handle = send_result),
    {0},
};
