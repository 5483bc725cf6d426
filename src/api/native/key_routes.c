/* /v1/keys, for admins, and /v1/key, where any key sees itself. */
#include <stdlib.h>

#include "agent/model/service.h"
#include "api/callers.h"
#include "api/native/box_call.h"
#include "base/json.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/upload.h"

/* A change, which is answered once it is on the disk. */
struct exchange {
    struct api *api;
    struct http_request *request;
    struct box_task *erasing;
    struct key_write *write;
    struct key *created; /* to take back, unless its secret is handed over */
    unsigned status;
    struct buffer reply;
};

static void refuse(struct http_request *request, const struct error *err)
{
    static const struct refusal_rule rules[] = {{EROFS, 409, "fixed_key"},
                                                {ETXTBSY, 409, "in_use"}};
    native_refuse(request, refusal_by_rules(rules, COUNT(rules), err, box_refusal(err)));
}

static void write_key(struct buffer *out, struct key *key, const char *secret)
{
    key_describe(out, key);
    if (secret)
        json_write_text_member(out, "secret", secret);
    buffer_add_text(out, "}");
}

static void on_stored(void *context, const struct error *failure)
{
    struct exchange *exchange = context;
    exchange->write = NULL;
    if (!failure) {
        api_reply_json(exchange->request, exchange->status, &exchange->reply);
        return;
    }
    struct error err = *failure;
    err.code = err.code == ENOSPC || err.code == EDQUOT ? ENOSPC : EIO;
    (void)store_explain_failure(engine_store(exchange->api->engine), &err);
    if (exchange->created) {
        key_revoke(exchange->created);
        keys_remove(engine_keys(exchange->api->engine), exchange->created);
        (void)error_context(&err, "cannot store the key");
    } else {
        (void)error_context(&err, "the change holds only until the server stops, so repeat it");
    }
    refuse(exchange->request, &err);
}

static void on_finished(void *context)
{
    struct exchange *exchange = context;
    box_task_drop(&exchange->erasing);
    key_write_drop(&exchange->write);
    buffer_drop(&exchange->reply);
    free(exchange);
}

static struct exchange *hold(struct api *api, struct http_request *request)
{
    struct exchange *exchange = NEW(struct exchange);
    *exchange = (struct exchange){.api = api, .request = request, .status = 200};
    http_add_header(request, "Cache-Control", "no-store");
    http_hold(request, on_finished, exchange);
    return exchange;
}

/* The secret may be NULL. */
static void store(struct exchange *exchange, struct key *key, const char *deed, const char *secret)
{
    log_info("the key %s has %s the key %s", api_key_of(exchange->request)->name, deed, key->name);
    write_key(&exchange->reply, key, secret);
    exchange->write = keys_store(engine_keys(exchange->api->engine), key, on_stored, exchange);
}

static int add_key(struct api *api, struct span body, struct key **out, struct error *err)
{
    struct span object;
    if (native_read_object(body, "name, " KEY_TERMS_FIELDS, &object, err) < 0)
        return error_result(err);
    AUTO(string_drop) char *name = json_copy_string(json_get(object, "name"));
    return keys_add(engine_keys(api->engine), span_of(name), object, out, err);
}

static void create(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer secret = {0};
    struct key *key = NULL;
    struct error err;
    if (add_key(api, http_body(request), &key, &err) < 0 || !key) {
        refuse(request, &err);
        return;
    }
    key_issue_secret(key, &secret);
    struct exchange *exchange = hold(api, request);
    exchange->created = key;
    exchange->status = 201;
    store(exchange, key, "made", secret.data);
}

static void list(struct api *api, struct http_request *request)
{
    struct buffer body = {0};
    struct key *key = NULL;
    buffer_add_text(&body, "{\"keys\":[");
    for (size_t i = 0; (key = keys_at(engine_keys(api->engine), i)); i++) {
        json_write_separator(&body);
        write_key(&body, key, NULL);
    }
    buffer_add_text(&body, "]}");
    api_reply_json(request, 200, &body);
}

/* NULL if it has refused the request instead. */
static struct key *find(struct api *api, struct http_request *request, bool to_change)
{
    struct span name = api_path_value(request, "name");
    struct key *key = keys_find(engine_keys(api->engine), name);
    struct error err;
    if (!key)
        (void)error_set(&err, ENOENT, "there is no key \"%.*s\"; GET /v1/keys lists them",
                        SPAN_FORMAT(name));
    else if (!to_change || key_check_changeable(key, &err) == 0)
        return key;
    refuse(request, &err);
    return NULL;
}

static void reply_with_key(struct http_request *request, struct key *key)
{
    struct buffer body = {0};
    write_key(&body, key, NULL);
    api_reply_json(request, 200, &body);
}

static void show(struct api *api, struct http_request *request)
{
    struct key *key = find(api, request, false);
    if (key)
        reply_with_key(request, key);
}

static void show_own(UNUSED struct api *api, struct http_request *request)
{
    reply_with_key(request, api_key_of(request));
}

static void update(struct api *api, struct http_request *request)
{
    struct key *key = find(api, request, true);
    if (!key)
        return;
    bool was_admin = key_may(key, RIGHT_ADMIN);
    struct span object;
    struct error err;
    if (native_read_object(http_body(request), KEY_TERMS_FIELDS, &object, &err) < 0 ||
        key_change_terms(key, object, &err) < 0) {
        refuse(request, &err);
        return;
    }
    /* Or a request whose body is yet to come would still be an admin's. */
    if (was_admin && !key_may(key, RIGHT_ADMIN))
        api_hang_up_on(api, key, false, request);
    engine_review_queue(api->engine);
    agents_start_queued(api->agents);
    store(hold(api, request), key, "changed", NULL);
}

static void rotate(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer secret = {0};
    struct key *key = find(api, request, true);
    if (!key)
        return;
    key_issue_secret(key, &secret);
    api_hang_up_on(api, key, false, request);
    store(hold(api, request), key, "rotated", secret.data);
}

static void shut_out(struct api *api, const struct http_request *request, struct key *key)
{
    key_revoke(key);
    api_hang_up_on(api, key, true, request);
    agents_cancel_all(api->agents, key);
    boxes_shut_out(engine_boxes(api->engine), key);
}

static void revoke_key(struct api *api, struct http_request *request)
{
    struct key *key = find(api, request, true);
    if (!key)
        return;
    shut_out(api, request, key);
    store(hold(api, request), key, "revoked", NULL);
}

static void on_erased(void *context, const struct error *failure, struct span json);

/*
 * The name is freed only once the records that hold it are off the disk, or a crash would leave
 * them to a namesake. An admin may rotate the key or act as it meanwhile, so all is checked again.
 */
static void try_deleting(struct exchange *exchange, bool has_waited)
{
    struct api *api = exchange->api;
    struct key *key = find(api, exchange->request, true);
    struct error err;
    if (!key)
        return;
    if (!key_is_revoked(key)) {
        (void)error_set(&err, ETXTBSY, "deleting a key deletes all that it owns; revoke it first");
        refuse(exchange->request, &err);
        return;
    }
    shut_out(api, exchange->request, key);
    if (agents_delete_all(api->agents, key, &err) < 0) {
        refuse(exchange->request, &err);
    } else if (!has_waited || key->used[TALLY_SANDBOXES] + key->used[TALLY_SNAPSHOTS] > 0) {
        struct box_task_events events = {.done = on_erased, .context = exchange};
        exchange->erasing = boxes_delete_all(engine_boxes(api->engine), key, events, &err);
        if (!exchange->erasing)
            refuse(exchange->request, &err);
    } else {
        models_delete_recordings(api->models, key);
        upload_delete_all_of(engine_store(api->engine), key);
        keys_remove(engine_keys(api->engine), key);
        store(exchange, key, "deleted", NULL);
    }
}

static void on_erased(void *context, const struct error *failure, UNUSED struct span json)
{
    struct exchange *exchange = context;
    exchange->erasing = NULL;
    if (failure)
        refuse(exchange->request, failure);
    else
        try_deleting(exchange, true);
}

static void delete_key(struct api *api, struct http_request *request)
{
    try_deleting(hold(api, request), false);
}

#define ROUTE(verb, where, ...)                                                                    \
    {                                                                                              \
        .method = verb, .path = (where), .access = ACCESS_ADMIN, .refuse = native_refuse,          \
        __VA_ARGS__                                                                                \
    }

const struct route key_routes[] = {
    {.method = "GET", .path = "/v1/key", .handle = show_own, .refuse = native_refuse},
    ROUTE("GET", "/v1/keys", .handle = list),
    ROUTE("POST", "/v1/keys", .takes_body = true, .handle = create),
    ROUTE("GET", "/v1/keys/{name}", .handle = show),
    ROUTE("PATCH", "/v1/keys/{name}", .takes_body = true, .handle = update),
    ROUTE("DELETE", "/v1/keys/{name}", .handle = delete_key),
    ROUTE("POST", "/v1/keys/{name}/rotate", .handle = rotate),
    ROUTE("POST", "/v1/keys/{name}/revoke", .in_drain = DRAIN_SERVED, .handle = revoke_key),
    {0},
};
