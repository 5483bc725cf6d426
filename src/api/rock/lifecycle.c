/* Starting, showing, stopping and deleting a sandbox. */
#include <string.h>

#include "api/monitor.h"
#include "api/rock/call.h"
#include "api/rock/start_request.h"
#include "base/clock.h"
#include "base/memory.h"

#define SDK_IMAGE "python:3.11"
#define MAX_TAG_SIZE 512
/* The SDK needs a name, and the host's own is nobody's business. */
#define HOST_MEMBERS ",\"host_name\":\"hutch\",\"host_ip\":null"

static const struct {
    const char *header;
    const char *member;
    const char *label;
} tags[] = {
    {"X-User-Id", "user_id", "rock.user_id"},
    {"X-Experiment-Id", "experiment_id", "rock.experiment_id"},
    {"X-Namespace", "namespace", "rock.namespace"},
};

struct life_call {
    struct rock_call call;
    struct box_task *task;
    const char *outcome; /* "stopped" or "deleted"; NULL for a start */
};

static void release(struct rock_call *call)
{
    box_task_drop(&((struct life_call *)call)->task);
}

static void report(struct rock_call *call, const char *outcome)
{
    AUTO(string_drop) char *text = string_format("%s %s", call->id, outcome);
    AUTO(buffer_drop) struct buffer result = {0};
    json_write_string(&result, span_of(text));
    rock_succeed(call, buffer_span(&result));
}

static void on_done(void *context, const struct error *failure, struct span json)
{
    struct life_call *self = context;
    self->task = NULL;
    if (failure) {
        rock_fail_for(&self->call, failure);
    } else if (self->outcome) {
        report(&self->call, self->outcome);
    } else {
        AUTO(string_drop) char *own_id = json_copy_string(json_get(json, "id"));
        AUTO(buffer_drop) struct buffer result = {0};
        buffer_add_text(&result, "{");
        json_write_text_member(&result, "sandbox_id", self->call.id ?: own_id);
        buffer_add_text(&result, HOST_MEMBERS "}");
        rock_succeed(&self->call, buffer_span(&result));
    }
}

static struct box_task_events events_for(struct life_call *self)
{
    return (struct box_task_events){.done = on_done, .context = self};
}

static int choose_environment(const struct api *api, const char *image, char **out,
                              struct error *err)
{
    const char *found = engine_environment_of_image(api->engine, image);
    if (!found && strcmp(image, SDK_IMAGE) == 0)
        found = DEFAULT_ENVIRONMENT;
    *out = rock_map_image(span_of(api->config.rock.images), image);
    if (!*out && !found)
        return error_set(
            err, EINVAL,
            "Failed to pull image %.120s: no environment has it; run `hutch env create "
            "NAME --image %.120s`, or name one in the setting rock.images",
            image, image);
    *out = *out ?: span_copy(span_of(found));
    return 0;
}

static int create(struct life_call *self, struct box_request *wanted, struct error *err)
{
    struct rock_call *call = &self->call;
    struct box *existing = NULL;
    if (call->id && rock_find(call, call->id, &existing, err) == 0)
        return error_set(err, EINVAL, "Sandbox %.128s already exists", call->id);
    if (choose_environment(call->api, fields_string(&call->fields, "image", REQUIRED),
                           &wanted->run.environment, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT(tags); i++) {
        struct span tag = http_header(call->request, tags[i].header);
        if (tag.size > MAX_TAG_SIZE)
            return error_set(err, EINVAL, "%s exceeds %d bytes", tags[i].header, MAX_TAG_SIZE);
        if (tag.size > 0)
            buffer_printf(&wanted->labels, "%s=%s%c", tags[i].label, tag.data, 0);
    }
    self->task = box_create(engine_boxes(call->api->engine), api_key_of(call->request), wanted,
                            events_for(self), err);
    http_note(call->request, NOTE_SANDBOX, box_task_creation(self->task));
    return self->task ? 0 : error_result(err);
}

/* The reply waits until the sandbox runs, since the SDK would otherwise sleep for 3 s. */
static void start(struct api *api, struct http_request *request)
{
    struct life_call *self = rock_call_hold(api, request, sizeof *self, release);
    struct fields *fields = &self->call.fields;
    AUTO(box_request_drop) struct box_request wanted = {0};
    *fields = fields_open(http_body(request));
    rock_read_start(fields, engine_status_of(api->engine).config, &wanted);
    self->call.id = fields_string(fields, "sandbox_id", OPTIONAL);
    struct error err;
    if (fields->faulty)
        rock_fail(&self->call, ROCK_BAD_REQUEST, "%s", fields_describe_fault(fields));
    else if (create(self, &wanted, &err) < 0)
        rock_fail_for(&self->call, &err);
}

static void change(struct life_call *self, struct box *box, enum box_action action)
{
    if (action == BOX_DELETE)
        rock_remember(&self->call, "deleted");
    self->task = box_act(box, action, events_for(self));
}

static void stop(struct api *api, struct http_request *request)
{
    struct life_call *self = rock_call_open(api, request, sizeof *self, release);
    struct box *box = NULL;
    self->outcome = "stopped";
    if (!rock_check_fields(&self->call))
        return;
    if (rock_find(&self->call, self->call.id, &box, &(struct error){0}) < 0)
        report(&self->call, self->outcome);
    else if (box_label(box, "rock.image") && box_lifetime(box).on_expiry == EXPIRY_DELETE)
        change(self, box, BOX_DELETE);
    else
        change(self, box, BOX_STOP);
}

static void change_stopped(struct api *api, struct http_request *request, enum box_action action)
{
    struct life_call *self = rock_call_open(api, request, sizeof *self, release);
    struct box *box = NULL;
    struct error err;
    self->outcome = action == BOX_DELETE ? "deleted" : NULL;
    if (!rock_check_fields(&self->call))
        return;
    bool exists = rock_find(&self->call, self->call.id, &box, &err) == 0;
    if (!exists && action == BOX_DELETE)
        report(&self->call, self->outcome);
    else if (!exists)
        rock_fail(&self->call, ROCK_BAD_REQUEST,
                  "%s; stopping deletes a sandbox unless it has auto_delete_seconds", err.text);
    else if (box_facts_of(box).wanted != BOX_STOPPED)
        rock_fail(&self->call, ROCK_BAD_REQUEST, "Sandbox %s is not stopped; stop it first",
                  self->call.id);
    else
        change(self, box, action);
}

static void restart(struct api *api, struct http_request *request)
{
    change_stopped(api, request, BOX_RESTART);
}

static void delete_sandbox(struct api *api, struct http_request *request)
{
    change_stopped(api, request, BOX_DELETE);
}

static const char *state_of(const struct box *box)
{
    struct box_facts facts = box_facts_of(box);
    return facts.state == BOX_RUNNING    ? "running"
           : facts.wanted == BOX_RUNNING ? "pending"
                                         : "stopped";
}

static void write_particulars(struct buffer *out, const struct api *api, const struct box *box)
{
    const double *limits = box_limits(box)->value;
    json_write_text_member(out, "image",
                           box_label(box, "rock.image") ?: box_facts_of(box).environment);
    for (size_t i = 0; i < COUNT(tags); i++)
        json_write_text_member(out, tags[i].member, box_label(box, tags[i].label) ?: "default");
    buffer_printf(out, ",\"cpus\":%.10g,\"memory\":\"%.2fg\",\"disk\":\"%.2fg\"",
                  engine_status_of(api->engine).config->cpus, limits[LIMIT_MEMORY_MB] / 1024,
                  limits[LIMIT_DISK_MB] / 1024);
    json_write_time_member(out, "create_time", timespec_of_us(box_facts_of(box).created_us), 3);
}

/* box is NULL for one that was deleted. */
static void show(struct rock_call *call, struct box *box)
{
    /* Asking counts as use. */
    bool is_alive = box && box_facts_of(box).state == BOX_RUNNING;
    if (is_alive)
        (void)box_enter(box, &call->visit, &(struct error){0});
    AUTO(buffer_drop) struct buffer result = {0};
    buffer_printf(&result, "{\"is_alive\":%s" HOST_MEMBERS, is_alive ? "true" : "false");
    json_write_text_member(&result, "sandbox_id", call->id);
    json_write_text_member(&result, "state", box ? state_of(box) : "deleted");
    if (box)
        write_particulars(&result, call->api, box);
    buffer_add_text(&result, ",\"status\":{},\"port_mapping\":{},\"state_history\":[]}");
    rock_succeed(call, buffer_span(&result));
}

static void inspect(struct api *api, struct http_request *request, bool in_any_state)
{
    struct rock_call *call = rock_call_hold(api, request, sizeof *call, NULL);
    struct box *box = NULL;
    struct error err;
    call->id = http_query(request, "sandbox_id").data ?: "";
    bool exists = rock_find(call, call->id, &box, &err) == 0;
    if (exists && (in_any_state || box_facts_of(box).wanted == BOX_RUNNING))
        show(call, box);
    else if (!exists && in_any_state && rock_recalls(call, "deleted"))
        show(call, NULL);
    else
        rock_fail(call, ROCK_BAD_REQUEST, "Sandbox %.128s not found", call->id);
}

static void get_status(struct api *api, struct http_request *request)
{
    inspect(api, request,
            span_list_has(span_of("true 1"), ' ', http_query(request, "include_all_states")));
}

static void get_is_alive(struct api *api, struct http_request *request)
{
    inspect(api, request, true);
}

static void refuse_storage(struct api *api, struct http_request *request)
{
    rock_fail(rock_call_hold(api, request, sizeof(struct rock_call), NULL), ROCK_BAD_REQUEST,
              "Hutch has no object storage: uploads go directly, GET /v1/sandboxes/{id}/files "
              "downloads, and `hutch sandbox snapshot` keeps a sandbox's files");
}

static void refuse_commit(struct api *api, struct http_request *request)
{
    rock_fail(rock_call_hold(api, request, sizeof(struct rock_call), NULL), ROCK_BAD_REQUEST,
              "Hutch pushes no images; `hutch sandbox snapshot` keeps a sandbox's files");
}

const struct route rock_lifecycle_routes[] = {
    ROCK_ROUTE("POST", "/start_async", .takes_body = true, .handle = start),
    ROCK_ROUTE("POST", "/start", .takes_body = true, .handle = start),
    ROCK_ROUTE("GET", "/get_status", .handle = get_status),
    ROCK_ROUTE("GET", "/is_alive", .handle = get_is_alive),
    ROCK_ROUTE("POST", "/stop", .in_drain = DRAIN_SERVED, .takes_body = true, .handle = stop),
    ROCK_ROUTE("POST", "/restart", .takes_body = true, .handle = restart),
    ROCK_ROUTE("POST", "/delete", .in_drain = DRAIN_SERVED, .takes_body = true,
               .handle = delete_sandbox),
    ROCK_ROUTE("GET", "/get_token", .handle = refuse_storage),
    ROCK_ROUTE("POST", "/sandboxes/{id}/archive", .takes_body = true, .handle = refuse_storage),
    ROCK_ROUTE("POST", "/commit", .takes_body = true, .handle = refuse_commit),
    ROCK_ROUTE("GET", "/commit/{id}", .handle = refuse_commit),
    {0},
};
