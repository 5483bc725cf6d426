#include "agent/model/upstream.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/timer.h"
#include "build_info.h"

#define FIRST_PAUSE_S 0.5
#define LONGEST_OWN_PAUSE_S 16
#define MAX_KEY_SIZE (8 * KIB)
/* A shorter key is a placeholder, such as "EMPTY", that ordinary words might match. */
#define LEAST_SECRET_SIZE 8
#define MAX_QUOTED 300

struct upstreams {
    struct event_base *loop;
    const struct model_config *config;
    struct fetcher *fetcher;
};

struct endpoint {
    struct span url;
    struct span key;
    bool is_trusted;
};

struct upstream_call {
    struct upstreams *upstreams;
    struct upstream_events events;
    struct fetch_request request;
    struct buffer url;
    struct buffer headers;
    struct buffer key;
    struct fetch *fetch;
    struct event *pause;
    unsigned attempts;
    unsigned status;
    bool is_streaming;
    struct buffer body;
};

static struct span value_of(const char *pairs, struct span wanted)
{
    struct span list = span_of(pairs);
    for (struct span name, value; span_split_pair(&list, &name, &value);)
        if (span_equals(name, wanted))
            return value;
    return (struct span){0};
}

static bool route_serves(struct span route, struct span model)
{
    if (!span_ends_with_any_case(route, "*"))
        return span_equals(route, model);
    route.size--;
    return model.size >= route.size && span_equals(route, (struct span){model.data, route.size});
}

static int check_key(struct span key, struct error *err)
{
    bool is_plain = key.size <= MAX_KEY_SIZE;
    for (size_t i = 0; is_plain && i < key.size; i++)
        is_plain = key.data[i] >= ' ' && key.data[i] <= '~';
    return is_plain ? 0 : error_set(err, EINVAL, "must be at most 8 KiB of printable ASCII");
}

static int check_url(struct span url, struct error *err)
{
    AUTO(string_drop) char *text = span_copy(url);
    if (strchr(text, '?'))
        return error_set(err, EINVAL, "must end in /v1 or the like, with no query");
    return fetch_check_url(text, err);
}

static int check_config(const struct model_config *config, struct error *err)
{
    if (config->url && check_url(span_of(config->url), err) < 0)
        return error_context(err, "model.url");
    if (check_key(span_of(config->key), err) < 0)
        return error_context(err, "model.key");
    struct span list = span_of(config->routes);
    for (struct span name, url; span_split_pair(&list, &name, &url);) {
        if (name.size == 0 || url.size == 0)
            return error_set(err, EINVAL, "model.routes: each must be MODEL=URL");
        if (check_url(url, err) < 0)
            return error_context(err, "model.routes: %.*s", SPAN_FORMAT(name));
    }
    list = span_of(config->route_keys);
    for (struct span name, key; span_split_pair(&list, &name, &key);) {
        if (key.size == 0 || value_of(config->routes, name).size == 0)
            return error_set(err, EINVAL,
                             "model.route_keys: each must be MODEL=KEY, with MODEL spelt as in "
                             "model.routes");
        if (check_key(key, err) < 0)
            return error_context(err, "model.route_keys: %.*s", SPAN_FORMAT(name));
    }
    return 0;
}

int upstreams_open(struct event_base *loop, const struct model_config *config,
                   const struct upstream_config *network, struct upstreams **out, struct error *err)
{
    AUTO(buffer_drop) struct buffer authorities = {0};
    if (check_config(config, err) < 0)
        return error_result(err);
    if (config->ca_file && file_read(AT_FDCWD, config->ca_file, 4 * MIB, &authorities, err) < 0)
        return error_context(err, "model.ca_file");
    *out = NEW(struct upstreams);
    **out = (struct upstreams){loop, config, fetcher_new(loop, network, buffer_span(&authorities))};
    return 0;
}

void upstreams_drop(struct upstreams **upstreams)
{
    if (*upstreams)
        fetcher_drop(&(*upstreams)->fetcher);
    free(*upstreams);
    *upstreams = NULL;
}

static int choose(const struct model_config *config, struct upstream_choice choice,
                  struct endpoint *out, struct error *err)
{
    if (choice.url) {
        *out = (struct endpoint){span_of(choice.url), span_of(choice.key), false};
        if (check_url(out->url, err) < 0)
            return error_context(err, "url");
        return check_key(out->key, err) < 0 ? error_context(err, "key") : 0;
    }
    if (choice.key)
        return error_set(err, EINVAL, "key: is only for a url given beside it");
    struct span list = span_of(config->routes);
    for (struct span name, url; span_split_pair(&list, &name, &url);) {
        if (route_serves(name, span_of(choice.model))) {
            *out = (struct endpoint){url, value_of(config->route_keys, name), true};
            return 0;
        }
    }
    *out = (struct endpoint){span_of(config->url), span_of(config->key), true};
    if (config->url)
        return 0;
    if (config->routes)
        return error_set(err, EINVAL,
                         "no upstream serves the model \"%.80s\"; add it to the setting "
                         "model.routes, or set HUTCH_MODEL_URL",
                         choice.model ?: "");
    return error_set(err, EINVAL,
                     "no model is set up; start Hutch with HUTCH_MODEL_URL (ending in /v1), "
                     "HUTCH_MODEL and, if it needs one, HUTCH_MODEL_KEY");
}

int upstreams_check(const struct upstreams *upstreams, struct upstream_choice choice,
                    struct error *err)
{
    return choose(upstreams->config, choice, &(struct endpoint){0}, err);
}

int upstream_check_right(const struct key *key, const char *url, struct error *err)
{
    return url ? 0 : key_check_right(key, RIGHT_MODEL, "call the server's model", err);
}

double retry_after_seconds(struct span value, double now_s)
{
    double seconds = 0;
    if (span_to_number(value, &seconds))
        return seconds;
    AUTO(string_drop) char *text = span_copy(value);
    struct tm date = {0};
    const char *end = strptime(text, "%a, %d %b %Y %H:%M:%S GMT", &date);
    if (!end || *end)
        return -1;
    seconds = (double)timegm(&date) - now_s;
    return seconds > 0 ? seconds : 0;
}

static bool may_pass(const struct upstream_call *call, const struct error *failure)
{
    static const unsigned passing[] = {408, 429, 500, 502, 503, 504, 529};
    if (failure)
        return failure->code == ECONNREFUSED || failure->code == EIO || failure->code == ETIMEDOUT;
    if (span_is(fetch_header(call->fetch, "x-should-retry"), "false"))
        return false;
    for (size_t i = 0; i < COUNT(passing); i++)
        if (call->status == passing[i])
            return true;
    return false;
}

static double pause_s(const struct upstream_call *call)
{
    double asked = 0;
    if (span_to_number(fetch_header(call->fetch, "retry-after-ms"), &asked) && asked >= 0)
        return asked / 1e3;
    asked = retry_after_seconds(fetch_header(call->fetch, "Retry-After"), (double)time(NULL));
    if (asked >= 0)
        return asked;
    double longest = FIRST_PAUSE_S;
    for (unsigned i = 1; i < call->attempts && longest < LONGEST_OWN_PAUSE_S; i++)
        longest *= 2;
    /* So that a batch that was refused together does not come back together. */
    uint8_t chance = 0;
    random_fill(&chance, sizeof chance);
    return longest * (0.5 + chance / 510.0);
}

static void hide_key(struct upstream_call *call)
{
    if (call->key.size < LEAST_SECRET_SIZE || call->body.size == 0)
        return;
    char *end = call->body.data + call->body.size;
    for (char *at = call->body.data;
         (at = memmem(at, (size_t)(end - at), call->key.data, call->key.size));
         at += call->key.size)
        memset(at, '*', call->key.size);
}

static void finish(struct upstream_call *call, const struct error *failure)
{
    if (call->status / 100 != 2)
        hide_key(call);
    AUTO(buffer_drop) struct buffer body = buffer_take(&call->body);
    struct upstream_reply reply = {.failure = failure ? *failure : (struct error){0},
                                   .status = call->status,
                                   .body = buffer_span(&body),
                                   .attempts = call->attempts};
    call->events.ended(call->events.context, &reply);
}

static void on_ended(void *context, const struct error *failure)
{
    struct upstream_call *call = context;
    double pause = pause_s(call);
    if (call->is_streaming || call->attempts > call->upstreams->config->retries ||
        !may_pass(call, failure) || pause > UPSTREAM_MAX_PAUSE_S) {
        finish(call, failure);
        return;
    }
    fetch_drop(&call->fetch);
    timer_arm(call->pause, pause * 1e3);
}

static void on_head(void *context, unsigned status)
{
    struct upstream_call *call = context;
    call->status = status;
    call->is_streaming =
        call->events.data && status / 100 == 2 &&
        span_starts_with(fetch_header(call->fetch, "Content-Type"), "text/event-stream");
    if (call->is_streaming)
        call->events.streaming(call->events.context);
}

static void on_data(void *context, struct span bytes)
{
    struct upstream_call *call = context;
    if (call->is_streaming) {
        call->events.data(call->events.context, bytes);
        return;
    }
    size_t size = call->body.size + bytes.size;
    if (size <= UPSTREAM_MAX_REPLY && call->events.may_keep(call->events.context, size)) {
        buffer_add_span(&call->body, bytes);
        return;
    }
    fetch_drop(&call->fetch);
    finish(call, size > UPSTREAM_MAX_REPLY
                     ? &(struct error){EFBIG, "the model's reply is larger than 32 MiB"}
                     : &(struct error){ENOBUFS, UPSTREAM_NO_ROOM});
}

static int attempt(struct upstream_call *call, struct error *err)
{
    struct fetch_events events = {
        .head = on_head, .data = on_data, .ended = on_ended, .context = call};
    call->attempts++;
    call->status = 0;
    buffer_drop(&call->body);
    return fetch_start(call->upstreams->fetcher, &call->request, events, &call->fetch, err);
}

static void on_pause_over(UNUSED evutil_socket_t fd, UNUSED short what, void *call)
{
    struct error err;
    if (attempt(call, &err) < 0)
        finish(call, &err);
}

static void write_headers(struct upstream_call *call, const struct upstream_request *request)
{
    struct buffer *out = &call->headers;
    buffer_add_entry(out, "User-Agent: hutch/" HUTCH_VERSION);
    if (request->body.data)
        buffer_add_entry(out, "Content-Type: application/json");
    if (call->key.size > 0)
        buffer_printf(out, "Authorization: Bearer %s%c", call->key.data, 0);
    /* Anthropic's own servers look only here. */
    if (call->key.size > 0 && span_starts_with(span_of(request->path), "/messages"))
        buffer_printf(out, "x-api-key: %s%c", call->key.data, 0);
    buffer_add_span(out, request->headers);
}

int upstream_call_start(struct upstreams *upstreams, const struct upstream_request *request,
                        struct upstream_events events, struct upstream_call **out,
                        struct error *err)
{
    struct endpoint endpoint = {0};
    if (choose(upstreams->config, request->choice, &endpoint, err) < 0)
        return error_result(err);
    AUTO(upstream_call_drop) struct upstream_call *call = NEW(struct upstream_call);
    call->upstreams = upstreams;
    call->events = events;
    call->pause = evtimer_new(upstreams->loop, on_pause_over, call);
    while (span_ends_with_any_case(endpoint.url, "/"))
        endpoint.url.size--;
    buffer_add_span(&call->url, endpoint.url);
    buffer_add_text(&call->url, request->path);
    buffer_add_span(&call->key, endpoint.key);
    write_headers(call, request);
    call->request = (struct fetch_request){.url = call->url.data,
                                           .headers = buffer_span(&call->headers),
                                           .body = request->body,
                                           .is_trusted = endpoint.is_trusted,
                                           .policy = upstreams->config->network,
                                           .silence_s = upstreams->config->timeout_s,
                                           .timeout_s = UPSTREAM_MAX_CALL_S};
    if (attempt(call, err) < 0)
        return error_result(err);
    *out = call;
    call = NULL;
    return 0;
}

void upstream_call_drop(struct upstream_call **call)
{
    struct upstream_call *dropped = *call;
    *call = NULL;
    if (!dropped)
        return;
    fetch_drop(&dropped->fetch);
    event_free(dropped->pause);
    buffer_drop(&dropped->url);
    buffer_drop(&dropped->headers);
    buffer_drop(&dropped->key);
    buffer_drop(&dropped->body);
    free(dropped);
}

struct span upstream_call_header(const struct upstream_call *call, const char *name)
{
    return call->fetch ? fetch_header(call->fetch, name) : (struct span){0};
}

void upstream_call_hold(struct upstream_call *call, bool held)
{
    fetch_hold(call->fetch, held);
}

int upstream_reply_check(const struct upstream_reply *reply, struct error *err)
{
    if (reply->failure.code) {
        *err = reply->failure;
        return error_context(err, "the call to the model failed");
    }
    if (reply->status / 100 == 2)
        return 0;
    AUTO(buffer_drop) struct buffer message = {0};
    struct span words = span_trim(reply->body);
    struct span body;
    if (json_check(words, &body, &(struct json_fault){0})) {
        struct span error = json_get(body, "error");
        struct span said = json_get(error.size > 0 ? error : body, "message");
        said = said.size > 0 ? said : error;
        if (json_type_of(said) == JSON_IS_STRING && json_read_string(said, &message))
            words = buffer_span(&message);
    }
    return error_set(err, EPROTO, "the model answered with status %u%s%.*s", reply->status,
                     words.size > 0 ? ": " : "",
                     (int)(words.size < MAX_QUOTED ? words.size : MAX_QUOTED), words.data);
}
