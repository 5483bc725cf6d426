/* A sandbox's model service, and the recordings that such services leave. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/callers.h"
#include "api/native/box_call.h"
#include "api/native/model_routes.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"

#define DOWNLOAD_PIECE (256 * KIB)

struct start {
    struct box_call call;
    struct model_service *service;
};

struct download {
    int file;
    size_t left;
};

void model_refuse(struct http_request *request, const struct error *err)
{
    static const struct refusal_rule refusals[] = {{EADDRINUSE, 409, "port_in_use"},
                                                   {ETXTBSY, 409, "in_use"}};
    native_refuse(request, refusal_by_rules(refusals, COUNT(refusals), err, box_refusal(err)));
}

static void release_start(struct box_call *call)
{
    model_service_drop(&((struct start *)call)->service);
}

static void on_ready(void *context, const struct error *failure)
{
    struct start *start = context;
    struct buffer body = {0};
    if (failure) {
        model_service_drop(&start->service);
        model_refuse(start->call.request, failure);
        return;
    }
    model_service_describe(start->service, &body);
    model_service_release(&start->service);
    api_reply_json(start->call.request, 201, &body);
}

static void start_service(struct api *api, struct http_request *request)
{
    struct start *start = box_call_open(api, request, sizeof *start, release_start);
    AUTO(model_spec_drop) struct model_spec spec = {0};
    struct model_service_events events = {.ready = on_ready, .context = start};
    struct span object;
    struct error err;
    if (start && (native_read_object(http_body(request), MODEL_SPEC_FIELDS, &object, &err) < 0 ||
                  model_spec_read(api->models, object, &spec, &err) < 0 ||
                  model_service_open(api->models, start->call.visit.box, &spec, events,
                                     &start->service, &err) < 0))
        model_refuse(request, &err);
}

/* NULL if it has refused the request instead. */
static struct model_service *find(struct api *api, struct http_request *request, bool to_change)
{
    struct box *box = NULL;
    struct error err;
    if (api_find_box(api, request, api_path_value(request, "id"), &box, &err) == 0) {
        struct model_service *service = models_service_in(api->models, box);
        if (!service)
            (void)error_set(&err, ENOENT,
                            "the sandbox has no model service; POST to its /model-service");
        else if (to_change && model_service_is_supervised(service))
            (void)error_set(&err, ETXTBSY, "it belongs to an agent run; cancel that instead");
        else
            return service;
    }
    model_refuse(request, &err);
    return NULL;
}

static void describe(struct http_request *request, const struct model_service *service)
{
    struct buffer body = {0};
    model_service_describe(service, &body);
    api_reply_json(request, 200, &body);
}

static void show_service(struct api *api, struct http_request *request)
{
    const struct model_service *service = find(api, request, false);
    if (service)
        describe(request, service);
}

static void stop_service(struct api *api, struct http_request *request)
{
    struct model_service *service = find(api, request, true);
    if (!service)
        return;
    model_service_stop(service);
    describe(request, service);
}

static int read_pid(const struct http_request *request, int *out, struct error *err)
{
    struct span object;
    double pid = 0;
    if (native_read_object(http_body(request), "pid", &object, err) < 0)
        return error_result(err);
    if (!span_to_number(json_get(object, "pid"), &pid) || pid < 1 || pid > INT32_MAX ||
        pid != (int)pid)
        return error_set(err, EINVAL, "pid: must be the number of a process in the sandbox");
    *out = (int)pid;
    return 0;
}

static void watch(struct api *api, struct http_request *request)
{
    struct model_service *service = find(api, request, true);
    struct error err;
    int pid = 0;
    if (!service)
        return;
    if (read_pid(request, &pid, &err) < 0 || model_service_watch(service, pid, &err) < 0)
        model_refuse(request, &err);
    else
        box_reply_empty(request);
}

static void list_recordings(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    models_list_recordings(api->models, api_key_of(request), &body);
    api_reply_json(request, 200, &body);
}

static bool produce_recording(void *context, struct buffer *out)
{
    struct download *download = context;
    size_t wanted = download->left < DOWNLOAD_PIECE ? download->left : DOWNLOAD_PIECE;
    ssize_t size = read(download->file, buffer_reserve(out, wanted), wanted);
    if (size <= 0)
        return false;
    buffer_commit(out, (size_t)size);
    download->left -= (size_t)size;
    return download->left > 0;
}

static void on_downloaded(void *context)
{
    struct download *download = context;
    fd_drop(&download->file);
    free(download);
}

static void download_recording(struct api *api, struct http_request *request)
{
    struct error err;
    struct stat status = {0};
    int file = models_open_recording(api->models, api_key_of(request),
                                     api_path_value(request, "id"), &err);
    if (file < 0) {
        model_refuse(request, &err);
        return;
    }
    (void)fstat(file, &status);
    struct download *download = NEW(struct download);
    *download = (struct download){.file = file, .left = (size_t)status.st_size};
    http_hold(request, on_downloaded, download);
    http_stream(request, "application/x-ndjson", produce_recording, download);
}

static void delete_recording(struct api *api, struct http_request *request)
{
    struct error err;
    if (models_delete_recording(api->models, api_key_of(request), api_path_value(request, "id"),
                                &err) < 0)
        model_refuse(request, &err);
    else
        box_reply_empty(request);
}

const struct route model_routes[] = {
    BOX_ROUTE("POST", "/model-service", .takes_body = true, .handle = start_service),
    BOX_ROUTE("GET", "/model-service", .handle = show_service),
    BOX_ROUTE("DELETE", "/model-service", .handle = stop_service),
    BOX_ROUTE("POST", "/model-service/watch", .takes_body = true, .handle = watch),
    {.method = "GET", .path = "/v1/recordings", .handle = list_recordings, .refuse = native_refuse},
    {.method = "GET",
     .path = "/v1/recordings/{id}",
     .handle = download_recording,
     .refuse = native_refuse},
    {.method = "DELETE",
     .path = "/v1/recordings/{id}",
     .handle = delete_recording,
     .refuse = native_refuse},
    {0},
};
