#include "api/api.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "api/callers.h"
#include "api/drain.h"
#include "api/e2b/common.h"
#include "api/monitor.h"
#include "api/native/native_api.h"
#include "base/fd.h"
#include "base/memory.h"
#include "engine/id.h"
#include "net/acceptor.h"
#include "net/websocket_server.h"

static const struct route_table {
    const struct route *routes;
    enum dialect dialect;
} route_tables[] = {
    {.routes = native_routes},
    {.routes = key_routes},
    {.routes = environment_routes},
    {.routes = sandbox_routes},
    {.routes = process_routes},
    {.routes = session_routes},
    {.routes = context_routes},
    {.routes = file_routes},
    {.routes = model_routes},
    {.routes = controller_routes},
    {.routes = agent_routes},
    {.routes = console_routes},
    {.routes = plan_routes},
    {.routes = mcp_routes},
    {.routes = ragflow_routes, .dialect = DIALECT_RAGFLOW},
    {.routes = rock_lifecycle_routes, .dialect = DIALECT_ROCK},
    {.routes = rock_execute_routes, .dialect = DIALECT_ROCK},
    {.routes = rock_session_routes, .dialect = DIALECT_ROCK},
    {.routes = rock_file_routes, .dialect = DIALECT_ROCK},
    {.routes = e2b_lifecycle_routes, .dialect = DIALECT_E2B},
    {.routes = e2b_unsupported_routes, .dialect = DIALECT_E2B},
    {.routes = e2b_process_routes, .dialect = DIALECT_E2B},
    {.routes = e2b_filesystem_routes, .dialect = DIALECT_E2B},
    {.routes = e2b_upload_routes, .dialect = DIALECT_E2B},
    {.routes = e2b_watch_routes, .dialect = DIALECT_E2B},
    {.routes = e2b_interpreter_routes, .dialect = DIALECT_E2B},
    {.routes = dify_routes, .dialect = DIALECT_DIFY},
    {.routes = sandboxfusion_routes, .dialect = DIALECT_SANDBOXFUSION},
};

static const char *const dialect_names[DIALECT_COUNT] = {[DIALECT_RAGFLOW] = "ragflow",
                                                         [DIALECT_ROCK] = "rock",
                                                         [DIALECT_E2B] = "e2b",
                                                         [DIALECT_DIFY] = "dify",
                                                         [DIALECT_SANDBOXFUSION] = "sandboxfusion"};

void api_reply_json(struct http_request *request, unsigned status, struct buffer *body)
{
    if (status == 401)
        http_add_header(request, "WWW-Authenticate", "Bearer");
    http_reply(request, status, "application/json", body);
}

struct span api_bearer(const struct http_request *request)
{
    struct span rest = span_trim(http_header(request, "Authorization"));
    struct span scheme;
    return span_split(&rest, ' ', &scheme) && span_is_any_case(scheme, "Bearer") ? span_trim(rest)
                                                                                 : (struct span){0};
}

bool api_secret_matches(struct span offered, const char *secret)
{
    size_t size = secret ? strlen(secret) : 0;
    volatile unsigned difference = size == 0 || offered.size != size;
    for (size_t i = 0; size > 0 && i < offered.size; i++)
        difference |= (unsigned char)(offered.data[i] ^ secret[i % size]);
    return difference == 0;
}

static const char *method_of(const struct http_request *request)
{
    return strcmp(http_method(request), "HEAD") == 0 ? "GET" : http_method(request);
}

/* Rules out nearly every route without taking anything apart. */
static bool begins_alike(const char *pattern, struct span path)
{
    for (size_t i = 0; i < path.size && pattern[i] && pattern[i] != '{'; i++)
        if (pattern[i] != path.data[i])
            return false;
    return true;
}

/* Whether the path fits the pattern. If so, *value is the segment that stood for {name}. */
static bool match_path(const char *pattern, struct span path, const char *name, struct span *value)
{
    if (!begins_alike(pattern, path))
        return false;
    if (span_ends_with_any_case(path, "/"))
        return span_is(path, pattern);
    struct span rest = span_of(pattern);
    for (struct span wanted, given; span_split(&rest, '/', &wanted);) {
        bool is_variable = span_starts_with(wanted, "{");
        if (!span_split(&path, '/', &given) ||
            (is_variable ? given.size == 0 : !span_equals(wanted, given)))
            return false;
        if (is_variable && name && span_is((struct span){wanted.data + 1, wanted.size - 2}, name))
            *value = given;
    }
    return path.size == 0;
}

/* Prefers a row with the method, so that any other means 405; and first one that is marked. */
static const struct route *find_route(const struct http_request *request, struct span path,
                                      const char *method)
{
    const struct route *found = NULL;
    for (size_t i = 0; i < COUNT(route_tables); i++)
        for (const struct route *route = route_tables[i].routes; route->path; route++)
            if (match_path(route->path, path, NULL, NULL) &&
                (!route->marked_by || http_header(request, route->marked_by).data) &&
                (!found || (!found->marked_by && strcmp(route->method, method) == 0)))
                found = route;
    return found;
}

/* Before anything else is done with a request. */
static const struct route *settle_route(struct http_request *request)
{
    http_set_route(request, find_route(request, span_of(http_path(request)), method_of(request)));
    return http_route(request);
}

static const struct route *route_of(const struct http_request *request)
{
    return http_route(request);
}

struct span api_path_value(const struct http_request *request, const char *name)
{
    struct span value = {0};
    (void)match_path(route_of(request)->path, span_of(http_path(request)), name, &value);
    return value;
}

void api_refuse(struct http_request *request, struct refusal refusal)
{
    const struct route *route = route_of(request);
    http_note(request, NOTE_ERROR, refusal.code);
    if (route)
        route->refuse(request, refusal);
    else if (path_is_within(http_path(request), "/v1"))
        native_refuse(request, refusal);
    else if (path_is_within(http_path(request), ROCK_PREFIX))
        rock_refuse(request, refusal);
    else if (http_header(request, E2B_KEY_HEADER).data)
        e2b_refuse(request, refusal);
    else
        ragflow_refuse(request, refusal);
}

static void refuse(struct http_request *request, unsigned status, const char *code,
                   const char *message)
{
    api_refuse(request, (struct refusal){status, code, message});
}

/* A page can point its own name at this server, but cannot own an address or one of these. */
static bool is_host_allowed(const struct api *api, struct span host)
{
    bool bracketed = span_starts_with(host, "[");
    struct span rest = span_from(host, bracketed);
    struct span name = {0};
    (void)span_split(&rest, bracketed ? ']' : ':', &name);
    AUTO(string_drop) char *text = span_copy(name);
    struct in6_addr address;
    return !host.data || inet_pton(bracketed ? AF_INET6 : AF_INET, text, &address) == 1 ||
           span_list_has(span_of("localhost," RAGFLOW_HOST), ',', name) ||
           span_list_has(span_of(api->config.allowed_hosts), ',', name);
}

bool api_allows_origin(const struct api *api, struct span origin, struct span host)
{
    size_t scheme = span_starts_with(origin, "https://")  ? 8
                    : span_starts_with(origin, "http://") ? 7
                                                          : 0;
    return !origin.data ||
           (scheme > 0 && host.size > 0 && span_equals(span_from(origin, scheme), host)) ||
           span_list_has(span_of(api->config.allowed_origins), ',', origin);
}

/* A browser sends no Origin with an image, a link or the like, but says where those come from. */
static bool is_from_another_site(const struct http_request *request)
{
    struct span site = http_header(request, "Sec-Fetch-Site");
    return site.data && !span_is(site, "same-origin") && !span_is(site, "none");
}

static bool has_key(struct api *api, struct http_request *request)
{
    AUTO(buffer_drop) struct buffer offered = {0};
    return api_accept_key(api, request,
                          websocket_read_key(request, &offered) ? buffer_span(&offered)
                                                                : api_bearer(request));
}

static bool admit(struct api *api, const struct route *route, struct http_request *request)
{
    char message[256];
    struct span host = http_header(request, "Host");
    struct span origin = http_header(request, "Origin");
    if (!route->any_host && !is_host_allowed(api, host)) {
        (void)snprintf(
            message, sizeof message,
            "the Host \"%.*s\" is not allowed; add its name to the setting allowed_hosts",
            SPAN_FORMAT(host));
        refuse(request, 403, "host_not_allowed", message);
    } else if (!api_allows_origin(api, origin, host)) {
        (void)snprintf(message, sizeof message,
                       "the Origin \"%.*s\" is not allowed; add it to the setting allowed_origins",
                       SPAN_FORMAT(origin));
        refuse(request, 403, "origin_not_allowed", message);
    } else if (!api->config.key && !origin.data && !route->is_page &&
               is_from_another_site(request)) {
        refuse(request, 403, "origin_not_allowed",
               "a page of another site may not call this server; open the address yourself");
    } else if (route->access <= ACCESS_ADMIN && !has_key(api, request)) {
        refuse(request, 401, "unauthorized",
               "the API key is missing or wrong; send \"Authorization: Bearer KEY\". The "
               "server's operator has its HUTCH_API_KEY, or the file api-key of its data folder, "
               "and can make others with `hutch key create`");
    } else {
        return route->access != ACCESS_OWN_CHECK || route->admit(api, request);
    }
    return false;
}

static bool let_in(const struct api_door *door, const struct route *route,
                   struct http_request *request)
{
    if (route->is_scraped &&
        api_secret_matches(api_bearer(request), door->api->config.metrics_token))
        return true;
    if (door->owner_only)
        api_accept_operator(door->api, request);
    return (door->owner_only || admit(door->api, route, request)) &&
           api_admit_caller(door->api, route, request);
}

static void refuse_unknown(struct http_request *request)
{
    struct span path = span_of(http_path(request));
    const struct route *unslashed =
        span_ends_with_any_case(path, "/")
            ? find_route(request, (struct span){path.data, path.size - 1}, "")
            : NULL;
    if (unslashed && !strchr(unslashed->path, '{')) {
        http_add_header(request, "Location", unslashed->path);
        refuse(request, 307, "moved", "leave out the last slash");
    } else {
        refuse(request, 404, "not_found", "there is no such route; GET /openapi.json lists them");
    }
}

static void refuse_method(struct http_request *request)
{
    AUTO(buffer_drop) struct buffer methods = {0};
    for (size_t i = 0; i < COUNT(route_tables); i++)
        for (const struct route *route = route_tables[i].routes; route->path; route++)
            if (match_path(route->path, span_of(http_path(request)), NULL, NULL))
                buffer_printf(&methods, "%s%s", methods.size > 0 ? ", " : "", route->method);
    AUTO(string_drop) char *message = string_format("use %s on this route", buffer_text(&methods));
    http_add_header(request, "Allow", buffer_text(&methods));
    refuse(request, 405, "method_not_allowed", message);
}

static enum dialect dialect_of(const struct route *wanted)
{
    for (size_t i = 0; i < COUNT(route_tables); i++)
        for (const struct route *route = route_tables[i].routes;
             route_tables[i].dialect && route->path; route++)
            if (route == wanted)
                return route_tables[i].dialect;
    return DIALECT_NONE;
}

static void refuse_dialect(struct http_request *request, enum dialect dialect)
{
    AUTO(string_drop)
    char *message = string_format("this dialect is switched off; see the setting %s.enabled",
                                  dialect_names[dialect]);
    refuse(request, 404, "dialect_off", message);
}

/* Many clients cannot POST without sending at least "{}". */
static size_t empty_body_size(const struct route *route)
{
    return strcmp(route->method, "POST") == 0 ? strlen("{}\r\n") : 0;
}

static void refuse_for_memory(struct http_request *request)
{
    refuse(request, 503, "busy",
           "the server holds too many bodies and unread replies; try again shortly");
}

/* Even a request with no body may have a large reply. A DELETE has none, and frees something. */
static bool make_room(const struct route *route, struct http_request *request)
{
    if (route->access == ACCESS_PUBLIC || route_is_polled(route))
        return true;
    if (!http_enrol(request, api_key_of(request)->name))
        refuse(request, 503, "busy",
               "this key has too many requests under way; try again shortly, or raise the setting "
               "http.max_connections");
    else if (!http_has_room(request, 0) && strcmp(route->method, "DELETE") != 0)
        refuse_for_memory(request);
    else
        return true;
    return false;
}

static void on_headers(void *context, struct http_request *request)
{
    const struct api_door *door = context;
    const struct route *route = settle_route(request);
    enum dialect dialect = dialect_of(route);
    if (!route || !route->is_page)
        http_add_header(request, "Content-Security-Policy", INERT_POLICY);
    if (!route) {
        refuse_unknown(request);
    } else if (dialect && !door->api->config.speaks[dialect]) {
        refuse_dialect(request, dialect);
    } else if (strcmp(route->method, method_of(request)) != 0) {
        refuse_method(request);
    } else if (let_in(door, route, request)) {
        if (!make_room(route, request) || !drain_admits(door->api->drain, route, request))
            return;
        if (route->open_body)
            route->open_body(door->api, request);
        else
            http_accept_body(request, route->takes_body ? door->api->config.max_body
                                                        : empty_body_size(route));
    }
}

static void on_body(void *context, struct http_request *request)
{
    const struct api_door *door = context;
    const struct route *route = route_of(request);
    if (door->owner_only && route->handle_for_operator && key_is_default(api_key_of(request)))
        route->handle_for_operator(door->api, request);
    else
        route->handle(door->api, request);
}

static void on_fault(void *context, struct http_request *request, enum http_fault fault)
{
    const struct api_door *door = context;
    AUTO(string_drop)
    char *too_large = string_format(
        "the request body is larger than %zu MiB; send less, or raise the setting max_request_mb",
        door->api->config.max_body / MIB);
    if (!route_of(request)) /* some faults come instead of the headers */
        (void)settle_route(request);
    if (fault == HTTP_BAD_FRAMING)
        refuse(request, 400, "bad_framing",
               "send exactly one Content-Length, or Transfer-Encoding: chunked alone");
    else if (fault == HTTP_BAD_PATH)
        refuse(request, 400, "invalid_request",
               "the path holds %00, which no name may; leave it out");
    else if (fault == HTTP_OVERLOADED)
        refuse_for_memory(request);
    else
        refuse(request, 413, "body_too_large",
               route_of(request)->takes_body ? too_large : "this route takes no body");
}

static void on_ended(void *context, const struct http_summary *summary)
{
    const struct api_door *door = context;
    monitor_request(door->api->monitor, summary);
}

struct http_limits api_http_limits(const struct api_config *config)
{
    size_t buffered = config->http.max_buffered_mb * MIB;
    return (struct http_limits){.connections = descriptor_share(config->http.max_connections, 2),
                                .buffered = buffered > 2 * config->max_body ? buffered
                                                                            : 2 * config->max_body,
                                .header_timeout_s = config->http.header_timeout_s,
                                .idle_timeout_s = config->http.idle_timeout_s};
}

struct http_handler api_handler(struct api_door *door)
{
    return (struct http_handler){.headers = on_headers,
                                 .body = on_body,
                                 .fault = on_fault,
                                 .ended = on_ended,
                                 .context = door};
}
