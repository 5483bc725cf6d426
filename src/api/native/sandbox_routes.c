/* /v1/sandboxes: their creation and deletion. */
#include <stdlib.h>

#include "api/native/box_call.h"
#include "api/native/run_json.h"
#include "base/json.h"
#include "base/memory.h"

struct creation {
    struct http_request *request;
    struct box *box; /* until the client has been told of it */
};

static void on_created(void *context, struct box *box, const struct error *failure)
{
    struct creation *creation = context;
    if (!box) {
        native_refuse(creation->request, box_refusal(failure));
        return;
    }
    struct buffer body = {0};
    buffer_printf(&body, "{\"id\":\"%s\"}", box_id(box));
    creation->box = NULL;
    api_reply_json(creation->request, 201, &body);
}

static void on_finished(void *context)
{
    struct creation *creation = context;
    if (creation->box)
        box_delete(creation->box, "its creation was abandoned");
    free(creation);
}

/* The fields mean what they do for a run. */
static int read_request(struct api *api, struct span body, struct run_request *out,
                        struct error *err)
{
    static const char *const names[] = {"env", "environment", "limits"};
    AUTO(buffer_drop) struct buffer run = {0};
    struct span object;
    if (!json_check(span_without_bom(body), &object, &(struct json_fault){0}))
        return error_set(err, EBADMSG, "the body is not valid JSON");
    buffer_add_text(&run, "{\"language\":\"bash\",\"code\":\"\"");
    for (size_t i = 0; i < COUNT(names); i++) {
        struct span value = json_get(object, names[i]);
        json_write_key(&run, names[i]);
        buffer_add_span(&run, value.size > 0 ? value : span_of("null"));
    }
    buffer_add_text(&run, "}");
    return run_request_from_json(buffer_span(&run), engine_status_of(api->engine).config, out, err);
}

static void create(struct api *api, struct http_request *request)
{
    AUTO(run_request_drop) struct run_request wanted = {0};
    struct creation *creation = NEW(struct creation);
    struct error err;
    creation->request = request;
    http_hold(request, on_finished, creation);
    if (read_request(api, http_body(request), &wanted, &err) < 0 ||
        box_create(engine_boxes(api->engine), &wanted, on_created, creation, &creation->box, &err) <
            0)
        native_refuse(request, box_refusal(&err));
}

static void delete_sandbox(struct api *api, struct http_request *request)
{
    struct box *box = NULL;
    struct error err;
    if (boxes_find(engine_boxes(api->engine), api_path_value(request, "id"), &box, &err) < 0) {
        native_refuse(request, box_refusal(&err));
        return;
    }
    box_delete(box, "the sandbox was deleted");
    box_reply_empty(request);
}

const struct route sandbox_routes[] = {
    {.method = "POST",
     .path = "/v1/sandboxes",
     .takes_body = true,
     .handle = create,
     .refuse = native_refuse},
    {.method = "DELETE",
     .path = "/v1/sandboxes/{id}",
     .handle = delete_sandbox,
     .refuse = native_refuse},
    {0},
};
