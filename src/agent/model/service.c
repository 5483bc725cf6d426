#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/model/parts.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/timer.h"
#include "base/work.h"
#include "engine/directory.h"

#define LISTENER_REST_MS 100

struct replay_load {
    struct model_service *service;
    int file;
    struct replay replay;
    struct error failure;
};

void service_stir(struct model_service *service)
{
    event_active(service->news, 0, 0);
}

/* One thing at a time, since the owner may drop the service on hearing it. */
static void on_news(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct model_service *service = context;
    struct model_service_events events = service->events;
    bool is_waiting = service->spec.mode == MODEL_CONTROLLER && service->pending > 0;
    if (service->is_released && service->is_stopped) {
        model_service_drop(&service);
    } else if (!service->told.ready) {
        struct error failure = service->failure;
        if (!failure.code && (service->order || service->replay_loading))
            return;
        service->told.ready = true;
        if (!failure.code)
            (void)event_add(service->listener, NULL);
        if (events.ready)
            events.ready(events.context, failure.code ? &failure : NULL);
    } else if (service->told.waiting != is_waiting) {
        service->told.waiting = is_waiting;
        service_stir(service);
        if (events.waiting)
            events.waiting(events.context, is_waiting);
    } else if (service->has_recorded) {
        service->has_recorded = false;
        service_stir(service);
        if (events.recorded)
            events.recorded(events.context);
    } else if (service->exhausted_reason && !service->told.exhausted) {
        AUTO(string_drop) char *message = span_copy(span_of(service->exhausted_message));
        service->told.exhausted = true;
        if (events.exhausted)
            events.exhausted(events.context, service->exhausted_reason, message);
    }
}

static void on_connection(evutil_socket_t listener, UNUSED short what, void *context)
{
    struct model_service *service = context;
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0) {
        connection_open(service, socket);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* Out of descriptors, most likely. Until one is freed, trying again would only spin. */
        (void)event_del(service->listener);
        timer_arm(service->listener_rest, LISTENER_REST_MS);
    }
}

static void on_rested(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct model_service *service = context;
    (void)event_add(service->listener, NULL);
}

/* Or a token for that port would let its holder spend the model's key, and add to the record. */
static void hide_port(const struct model_service *service, uint16_t port)
{
    struct listing *listing =
        directory_find(engine_directory(service->models->engine), service->spec.tags.owner,
                       span_of(service->sandbox.text));
    if (listing)
        listing->served_port = port;
}

static void on_socket(void *context, int opened)
{
    struct model_service *service = context;
    AUTO(fd_drop) int socket = opened < 0 ? -1 : opened;
    int failure = opened < 0 ? -opened : listen(socket, CONNECTIONS_PER_SERVICE) < 0 ? errno : 0;
    service->order = NULL;
    if (failure == EADDRINUSE)
        (void)error_set(&service->failure, EADDRINUSE,
                        "port %u is in use in the sandbox; give the model service another `port`",
                        service->spec.port);
    else if (failure)
        (void)error_set(&service->failure, EIO, "the model service cannot listen: %s",
                        strerror(failure));
    else
        service->listener = event_new(service->models->loop, fd_take(&socket), EV_READ | EV_PERSIST,
                                      on_connection, service);
    if (service->listener)
        hide_port(service, service->spec.port);
    service_stir(service);
}

static void load_replay(void *data)
{
    struct replay_load *load = data;
    if (replay_read_file(&load->replay, load->file, &load->failure) < 0)
        (void)error_context(&load->failure, "replay");
}

static void on_replay_loaded(void *data)
{
    struct replay_load *load = data;
    struct model_service *service = load->service;
    service->replay = load->replay;
    load->replay = (struct replay){0};
    if (load->failure.code)
        service->failure = load->failure;
    work_drop(&service->replay_loading);
    service_stir(service);
}

static void release_replay_load(void *data)
{
    struct replay_load *load = data;
    fd_drop(&load->file);
    replay_drop(&load->replay);
    free(load);
}

static int prepare_replay(struct model_service *service, struct error *err)
{
    AUTO(buffer_drop) struct buffer wanted = buffer_take(&service->spec.replay);
    if (json_type_of(buffer_span(&wanted)) == JSON_IS_ARRAY)
        return replay_read_array(&service->replay, buffer_span(&wanted), err);
    AUTO(string_drop) char *id = json_copy_string(buffer_span(&wanted));
    int file = models_open_recording(service->models, service->spec.tags.owner, span_of(id), err);
    if (file < 0) {
        err->code = EINVAL;
        return error_result(err);
    }
    struct replay_load *load = NEW(struct replay_load);
    *load = (struct replay_load){.service = service, .file = file};
    service->replay_loading =
        work_start(service->models->loop, (struct work_task){.perform = load_replay,
                                                             .done = on_replay_loaded,
                                                             .release = release_replay_load,
                                                             .data = load});
    return service->replay_loading ? 0 : error_set(err, EBUSY, "the server is out of threads");
}

static int prepare(struct model_service *service, struct error *err)
{
    const struct model_spec *spec = &service->spec;
    const struct models *models = service->models;
    if (spec->mode == MODEL_REPLAY)
        return prepare_replay(service, err) < 0 ? error_context(err, "replay") : 0;
    if (spec->mode == MODEL_PROXY && upstream_check_right(spec->tags.owner, spec->url, err) < 0)
        return error_result(err);
    /* With routes, it depends on which model each request names. */
    bool is_settled = spec->name || spec->url || spec->key || !models->config->routes;
    struct upstream_choice choice = {spec->name, spec->url, spec->key};
    return spec->mode == MODEL_PROXY && is_settled ? upstreams_check(models->upstreams, choice, err)
                                                   : 0;
}

static void stop(struct model_service *service, const char *reason)
{
    if (service->is_stopped)
        return;
    if (service->told.ready && !service->failure.code)
        model_service_end(service, (struct model_end){.reason = reason});
    service->is_stopped = true;
    for (struct connection *next, *connection = TAILQ_FIRST(&service->connections); connection;
         connection = next) {
        next = TAILQ_NEXT(connection, entry);
        connection_close(connection, "the model service was stopped");
    }
    if (service->listener) {
        AUTO(fd_drop) UNUSED int socket = event_get_fd(service->listener);
        event_free(service->listener);
        service->listener = NULL;
        hide_port(service, 0);
    }
    (void)evtimer_del(service->listener_rest);
    if (service->order)
        guest_cancel_socket(box_guest(service->stay.box), &service->order);
    work_drop(&service->replay_loading);
    replay_drop(&service->replay);
    service_stop_watching(service);
    box_leave(&service->stay);
    service_flush_recording(service);
    appender_drop(&service->recorder);
    fd_drop(&service->recording);
    LIST_REMOVE(service, entry);
    if (!service->told.ready && !service->failure.code)
        (void)error_set(&service->failure, ESHUTDOWN,
                        "the sandbox or its model service ended before it could listen");
    if (service->failure.code)
        (void)recordings_delete(service->models->recordings, service->spec.tags.owner,
                                span_of(service->id.text), &(struct error){0});
    service_stir(service);
}

static void on_sandbox_ending(void *service)
{
    stop(service, "sandbox_ended");
}

void model_service_stop(struct model_service *service)
{
    stop(service, "stopped");
}

int model_service_open(struct models *models, struct box *box, const struct model_spec *spec,
                       struct model_service_events events, struct model_service **out,
                       struct error *err)
{
    if (models_service_in(models, box))
        return error_set(err, EEXIST, "the sandbox already has a model service; stop that first");
    AUTO(model_service_drop) struct model_service *service = NEW(struct model_service);
    *service = (struct model_service){
        .models = models,
        .id = id_generate(&engine_directory(models->engine)->node_prefix),
        .spec = model_spec_copy(spec),
        .stay = {.is_passive = true, .ending = on_sandbox_ending, .context = service},
        .listener_rest = evtimer_new(models->loop, on_rested, service),
        .recording = -1,
        .events = events,
        .news = event_new(models->loop, -1, 0, on_news, service)};
    memcpy(service->sandbox.text, box_id(box), ID_SIZE);
    service->spec.tags.owner = box_owner(box);
    service->spec.port = spec->port ?: MODEL_USUAL_PORT;
    TAILQ_INIT(&service->connections);
    LIST_INSERT_HEAD(&models->services, service, entry);
    if (box_enter(box, &service->stay, err) < 0 || prepare(service, err) < 0)
        return error_result(err);
    service->recording =
        recordings_create(models->recordings, box_owner(box), service->id.text, err);
    if (service->recording < 0)
        return error_result(err);
    service->recorder =
        appender_new(models->loop, service->recording, service_note_recorded, service);
    struct socket_spec wanted = {.kind = SOCKET_STREAM,
                                 .address = {.sin_family = AF_INET,
                                             .sin_port = htons(service->spec.port),
                                             .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    service->order = guest_open_socket(box_guest(box), wanted, on_socket, service);
    *out = service;
    service = NULL;
    return 0;
}

void model_service_drop(struct model_service **service)
{
    struct model_service *dropped = *service;
    *service = NULL;
    if (!dropped)
        return;
    model_service_stop(dropped);
    if (dropped->is_released)
        LIST_REMOVE(dropped, released_entry);
    event_free(dropped->news);
    event_free(dropped->listener_rest);
    model_spec_drop(&dropped->spec);
    free(dropped->exhausted_message);
    free(dropped);
}

void model_service_listen(struct model_service *service, struct model_service_events events)
{
    service->events = events;
}

void model_service_release(struct model_service **service)
{
    struct model_service *released = *service;
    *service = NULL;
    released->is_released = true;
    released->events = (struct model_service_events){0};
    LIST_INSERT_HEAD(&released->models->released, released, released_entry);
    service_stir(released);
}

bool model_service_is_supervised(const struct model_service *service)
{
    return service->events.exhausted != NULL;
}

const char *model_service_id(const struct model_service *service)
{
    return service->id.text;
}

struct model_usage model_service_usage(const struct model_service *service)
{
    struct model_usage usage = service->usage;
    if (service->spec.mode == MODEL_CONTROLLER && service->pending > 0)
        usage.waited_ms += clock_ms() - service->waiting_since_ms;
    return usage;
}

void model_service_describe(const struct model_service *service, struct buffer *out)
{
    buffer_printf(out,
                  "{\"id\":\"%s\",\"sandbox\":\"%s\",\"mode\":\"%s\","
                  "\"url\":\"http://127.0.0.1:%u/v1\",\"pending\":%zu",
                  service->id.text, service->sandbox.text, model_mode_names[service->spec.mode],
                  service->spec.port, service->pending);
    json_write_text_member(out, "name", model_spec_name(service->models, &service->spec));
    model_tags_write(out, &service->spec.tags);
    model_usage_write(out, model_service_usage(service));
    buffer_add_text(out, "}");
}

void model_service_end(struct model_service *service, struct model_end end)
{
    AUTO(string_drop) char *why = string_format("the agent ended (%s)", end.reason);
    service_stop_watching(service);
    for (struct connection *next, *connection = TAILQ_FIRST(&service->connections); connection;
         connection = next) {
        next = TAILQ_NEXT(connection, entry);
        if (connection->call)
            connection_close(connection, why);
    }
    if (!service->has_ended)
        models_post_end(service->models, service, &service->spec.tags, end);
    service->has_ended = true;
}
