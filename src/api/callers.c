#include "api/callers.h"

#include <stdlib.h>

#include "api/monitor.h"
#include "base/clock.h"
#include "base/memory.h"
#include "net/http_client.h"

struct caller {
    LIST_ENTRY(caller) entry;
    struct http_request *request;
    struct key *key;     /* that it acts as */
    struct key *shown;   /* NULL if it showed only a token */
    struct key *charged; /* whose open requests it is among; NULL until it is admitted */
};

static void release(void *attachment)
{
    struct caller *caller = attachment;
    if (caller->charged)
        caller->charged->used[TALLY_OPEN_REQUESTS]--;
    LIST_REMOVE(caller, entry);
    free(caller);
}

static void identify(struct api *api, struct http_request *request, struct key *key,
                     struct key *shown)
{
    struct caller *caller = http_attachment(request);
    if (!caller) {
        caller = NEW(struct caller);
        caller->request = request;
        LIST_INSERT_HEAD(&api->callers, caller, entry);
        http_attach(request, caller, release);
    }
    caller->key = key;
    caller->shown = shown;
    http_note(request, NOTE_KEY, key->name);
}

struct key *api_key_of(const struct http_request *request)
{
    const struct caller *caller = http_attachment(request);
    return caller ? caller->key : NULL;
}

int api_find_box(const struct api *api, struct http_request *request, struct span id,
                 struct box **out, struct error *err)
{
    if (boxes_find(engine_boxes(api->engine), api_key_of(request), id, out, err) < 0)
        return error_result(err);
    http_note(request, NOTE_SANDBOX, box_id(*out));
    return 0;
}

static struct key *default_key(const struct api *api)
{
    return keys_default(engine_keys(api->engine));
}

struct key *api_find_key(const struct api *api, struct span secret)
{
    return api_secret_matches(secret, api->config.key)
               ? default_key(api)
               : keys_find_by_secret(engine_keys(api->engine), secret);
}

bool api_accept_key(struct api *api, struct http_request *request, struct span offered)
{
    struct key *key = api->config.key ? api_find_key(api, offered) : default_key(api);
    if (key)
        identify(api, request, key, key);
    return key;
}

bool api_accept_key_or_token(struct api *api, struct http_request *request, struct span offered,
                             const char *token)
{
    if ((!token || api->config.key) && api_accept_key(api, request, offered))
        return true;
    if (!api_secret_matches(offered, token))
        return false;
    api_accept_on_behalf(api, request, default_key(api));
    return true;
}

void api_accept_on_behalf(struct api *api, struct http_request *request, struct key *key)
{
    identify(api, request, key, NULL);
}

void api_accept_operator(struct api *api, struct http_request *request)
{
    identify(api, request, default_key(api), default_key(api));
}

static bool turn_away(struct http_request *request, unsigned status, const char *code,
                      const char *message)
{
    api_refuse(request, (struct refusal){status, code, message});
    return false;
}

static bool charge(struct caller *caller)
{
    struct key *key = caller->shown ?: caller->key;
    struct error err;
    if (key_check_quota(key, TALLY_OPEN_REQUESTS, 1, &err) < 0)
        return turn_away(caller->request, 429, "quota_exceeded", err.text);
    double early_s = key_count_request(key, clock_ms());
    if (early_s > 0) {
        unsigned seconds = (unsigned)early_s + 1;
        http_ask_to_retry(caller->request, seconds);
        (void)error_set(&err, OVER_QUOTA,
                        "this would pass the quota requests_per_minute of the key %s, which is %u; "
                        "try again in %u s",
                        key->name, key->terms.quotas[TALLY_REQUESTS_PER_MINUTE], seconds);
        return turn_away(caller->request, 429, "quota_exceeded", err.text);
    }
    key->used[TALLY_OPEN_REQUESTS]++;
    caller->charged = key;
    return true;
}

static bool stand_in(const struct api *api, struct caller *caller)
{
    struct span name = span_trim(http_header(caller->request, AS_KEY_HEADER));
    if (!name.data)
        return true;
    if (!caller->shown || !key_may(caller->shown, RIGHT_ADMIN))
        return turn_away(caller->request, 403, "forbidden",
                         AS_KEY_HEADER " needs an admin key; leave it out");
    struct key *key = keys_find(engine_keys(api->engine), name);
    if (key) {
        caller->key = key;
        http_note(caller->request, NOTE_KEY, key->name);
        return true;
    }
    AUTO(string_drop)
    char *message = string_format(
        AS_KEY_HEADER ": there is no key \"%.*s\"; GET /v1/keys lists them", SPAN_FORMAT(name));
    return turn_away(caller->request, 400, "invalid_request", message);
}

bool api_admit_caller(struct api *api, const struct route *route, struct http_request *request)
{
    struct caller *caller = http_attachment(request);
    struct error err;
    if (route->access == ACCESS_PUBLIC)
        return true;
    if (!caller)
        return turn_away(request, 500, "failed", "this route has not said whose it is");
    if (!charge(caller) || !stand_in(api, caller))
        return false;
    return route->access != ACCESS_ADMIN ||
           key_check_right(caller->key, RIGHT_ADMIN, "use this route", &err) == 0 ||
           turn_away(request, 403, "forbidden", err.text);
}

void api_hang_up_on(struct api *api, const struct key *key, bool or_act_as_it,
                    const struct http_request *spared)
{
    /* A caller is released only from the HTTP server's own turn. */
    for (struct caller *caller = LIST_FIRST(&api->callers); caller;
         caller = LIST_NEXT(caller, entry))
        if (caller->request != spared &&
            (caller->shown == key || (or_act_as_it && caller->key == key)))
            http_abort(caller->request);
}
