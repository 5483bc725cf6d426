/* A request that works inside a sandbox, in one of the protocols that E2B speaks there. */
#pragma once

#include "api/e2b/common.h"
#include "api/native/box_call.h"

enum e2b_protocol {
    E2B_UNARY,       /* Connect, with one bare message each way */
    E2B_STREAM,      /* Connect, in frames */
    E2B_FILES,       /* plain HTTP, with its arguments in the query */
    E2B_INTERPRETER, /* JSON in, and JSON or lines of it out */
};

/* The first member of a route's own record. */
struct e2b_call {
    struct box_call base;
    const struct e2b_service *service;
    enum e2b_protocol protocol;
    char *user; /* NULL for the sandbox's own, which E2B calls "user" */
    struct event *beat;
    double beat_ms;
    void (*on_beat)(struct e2b_call *call);
};

/* What a family of routes has in common. The functions may be NULL. */
struct e2b_service {
    size_t record_size;
    void (*release)(struct e2b_call *call);
    void (*hold)(struct e2b_call *call, bool held);
};

/* Nothing is replied unless it does so or fails. */
typedef int e2b_method(void *call, struct fields *message, struct error *err);

/* Enters the sandbox, and calls the method with the message: {} while the body is unread. */
void e2b_serve(struct api *api, struct http_request *request, const struct e2b_service *service,
               enum e2b_protocol protocol, e2b_method *method);
/* The same for a route's open_body. */
void e2b_serve_early(struct api *api, struct http_request *request,
                     const struct e2b_service *service, enum e2b_protocol protocol,
                     e2b_method *method);

#define E2B_HANDLER(name, service, protocol, method)                                               \
    static void name(struct api *api, struct http_request *request)                                \
    {                                                                                              \
        e2b_serve(api, request, &(service), protocol, method);                                     \
    }

#define E2B_RPC_ROUTE(pattern, ...)                                                                \
    {                                                                                              \
        .method = "POST", .path = pattern, .access = ACCESS_OWN_CHECK, .admit = e2b_admit_rpc,     \
        .takes_body = true, .refuse = e2b_refuse_rpc, __VA_ARGS__                                  \
    }

/* The path as the engine takes it, in `storage`, which ends it with a NUL. */
struct span e2b_call_path(const struct e2b_call *call, struct span path, struct buffer *storage);

/* Sends a frame or a line. */
void e2b_call_send(struct e2b_call *call, struct span json);
/* Calls on_beat whenever nothing has been sent for so long. */
void e2b_call_beat(struct e2b_call *call, double interval_s,
                   void (*on_beat)(struct e2b_call *call));
/* The interval that a Connect client has asked for. */
double e2b_call_ping_interval_s(const struct e2b_call *call);

/* After these, the call may be gone. */
void e2b_call_reply(struct e2b_call *call, struct span json);
void e2b_call_end_stream(struct e2b_call *call);
void e2b_call_fail(struct e2b_call *call, const struct error *failure);
