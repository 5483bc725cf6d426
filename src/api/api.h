/* What every API on the server's port shares: the route table, access checks and refusals. */
#pragma once

#include "agent/agents.h"
#include "agent/model/models.h"
#include "api/dify/dify.h"
#include "api/e2b/e2b.h"
#include "api/ragflow/ragflow.h"
#include "api/rock/rock.h"
#include "api/sandboxfusion/sandboxfusion.h"
#include "engine/engine.h"
#include "net/http_server.h"

enum dialect {
    DIALECT_NONE, /* Hutch's own routes */
    DIALECT_RAGFLOW,
    DIALECT_ROCK,
    DIALECT_E2B,
    DIALECT_DIFY,
    DIALECT_SANDBOXFUSION,
    DIALECT_COUNT
};

struct api_config {
    const char *key;             /* the default key's secret; NULL asks for none */
    const char *allowed_hosts;   /* separated by commas */
    const char *allowed_origins; /* likewise */
    const char *metrics_token;   /* opens GET /metrics and nothing else; may be NULL */
    size_t max_body;
    struct {
        unsigned max_connections;
        unsigned max_buffered_mb;
        double header_timeout_s;
        unsigned idle_timeout_s;
    } http;
    bool speaks[DIALECT_COUNT];
    struct ragflow_config ragflow;
    struct rock_config rock;
    struct dify_config dify;
    struct sandboxfusion_config sandboxfusion;
    struct {
        const char *listen; /* NULL is beside the API */
        const char *domain;
    } ports;
};

struct api {
    struct api_config config;
    struct event_base *loop;
    struct engine *engine;
    struct models *models;
    struct plan_book *plans;
    struct agents *agents;
    struct conversations *conversations; /* MCP's */
    struct monitor *monitor;
    LIST_HEAD(, caller) callers;
    const char *url;
    struct ports *ports; /* NULL if they are off */
    struct drain *drain; /* NULL until the server begins to stop */
    struct ragflow_state ragflow;
    struct e2b_state e2b;
    struct rock_state rock;
};

/* One of the server's two doors. */
struct api_door {
    struct api *api;
    bool owner_only; /* the Unix socket, which only the operator can open */
};

struct http_handler api_handler(struct api_door *door);
/* Of each door. */
struct http_limits api_http_limits(const struct api_config *config);

struct refusal {
    unsigned status;
    const char *code;
    const char *message;
};

/* Of every reply but a page: a guest's file, opened in a browser, has no origin and no reach. */
#define INERT_POLICY "sandbox; default-src 'none'"

/* A row that forgets .access needs a key, and then finds only what that key owns. */
enum access {
    ACCESS_KEY,
    ACCESS_ADMIN,     /* for whatever changes or shows what keys share */
    ACCESS_OWN_CHECK, /* the route's `admit` decides */
    ACCESS_PUBLIC,
};

/* While the server drains, a route is served only if it starts no work. */
enum in_drain {
    DRAIN_BY_METHOD, /* GET and DELETE are served */
    DRAIN_SERVED,    /* work under way may need it in order to end */
    DRAIN_REFUSED,
};

struct route {
    const char *method;
    const char *path;      /* a segment may be {name}; NULL ends a table */
    const char *marked_by; /* for a path that dialects share: a header that only this one sends */
    enum access access;
    bool any_host;   /* health checks come under names that we cannot know */
    bool is_polled;  /* see route_is_polled */
    bool is_scraped; /* the setting metrics.token opens it too, under any Host */
    bool takes_body;
    enum in_drain in_drain;
    bool is_page; /* it sets a Content-Security-Policy of its own, and any site may link to it */
    /* Gives the request its key (see callers.h), or replies and returns false. */
    bool (*admit)(struct api *api, struct http_request *request);
    /* For a body not kept in memory: calls http_stream_body, once the request is admitted. */
    void (*open_body)(struct api *api, struct http_request *request);
    void (*handle)(struct api *api, struct http_request *request);
    /* If set, it stands in for `handle` at the door that only the operator can open. */
    void (*handle_for_operator)(struct api *api, struct http_request *request);
    /* The dialect's own error form. */
    void (*refuse)(struct http_request *request, struct refusal refusal);
};

/* Machines call it often. It is answered at once, however full the server, and not logged. */
static inline bool route_is_polled(const struct route *route)
{
    return route->is_polled || route->any_host;
}

extern const struct route native_routes[];
extern const struct route key_routes[];
extern const struct route environment_routes[];
extern const struct route sandbox_routes[];
extern const struct route process_routes[];
extern const struct route agent_routes[];
extern const struct route session_routes[];
extern const struct route context_routes[];
extern const struct route file_routes[];
extern const struct route model_routes[];
extern const struct route controller_routes[];
extern const struct route console_routes[];
extern const struct route plan_routes[];
extern const struct route mcp_routes[];
extern const struct route ragflow_routes[];
extern const struct route rock_lifecycle_routes[];
extern const struct route rock_execute_routes[];
extern const struct route rock_session_routes[];
extern const struct route rock_file_routes[];
extern const struct route e2b_lifecycle_routes[];
extern const struct route e2b_unsupported_routes[];
extern const struct route e2b_process_routes[];
extern const struct route e2b_filesystem_routes[];
extern const struct route e2b_upload_routes[];
extern const struct route e2b_watch_routes[];
extern const struct route e2b_interpreter_routes[];
extern const struct route dify_routes[];
extern const struct route sandboxfusion_routes[];

/* The segment, percent-decoded, that stands for {name} in the path of the request's route. */
struct span api_path_value(const struct http_request *request, const char *name);
/* Takes over the body. */
void api_reply_json(struct http_request *request, unsigned status, struct buffer *body);
/* Empty, with NULL data, unless the Authorization header has the scheme Bearer. */
struct span api_bearer(const struct http_request *request);
/* Whether a request to that Host may come from that Origin, whose data is NULL if it has none. */
bool api_allows_origin(const struct api *api, struct span origin, struct span host);
/* Takes a time that does not depend on where they differ. False if secret is NULL. */
bool api_secret_matches(struct span offered, const char *secret);
/* The key that the request acts as. NULL until it is admitted, and on a public route. */
struct key *api_key_of(const struct http_request *request);
/* In the form of the request's route. */
void api_refuse(struct http_request *request, struct refusal refusal);
