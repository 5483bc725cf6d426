/* What the routes that work inside a long-lived sandbox share. */
#pragma once

#include "api/event_stream.h"
#include "api/native/native_api.h"
#include "engine/box.h"

/* How much may wait for a client before its source is held. */
#define BOX_CALL_BACKLOG (256 * KIB)

#define BOX_ROUTE(verb, tail, ...)                                                                 \
    {                                                                                              \
        .method = verb, .path = "/v1/sandboxes/{id}" tail, .refuse = native_refuse, __VA_ARGS__    \
    }

/* The first member of a route's own record, which is freed when the request is finished. */
struct box_call {
    struct api *api;
    struct http_request *request;
    struct box_visit visit;
    void (*release)(struct box_call *call);         /* all but the record itself; may be NULL */
    void (*hold)(struct box_call *call, bool held); /* needed for a streamed reply */

    struct event_stream events; /* open if the reply is to be server-sent events */
    struct buffer unsent;
    bool streaming; /* the status has been given */
    bool complete;
};

/* Holds the request and enters its sandbox. NULL if it has refused the request instead. */
void *box_call_open(struct api *api, struct http_request *request, size_t record_size,
                    void (*release)(struct box_call *call));

/* The same for a dialect, which finds the sandbox and words the refusal. Fails as box_enter. */
void *box_call_enter(struct api *api, struct http_request *request, struct box *box,
                     size_t record_size, void (*release)(struct box_call *call), struct error *err);

/* Makes the reply server-sent events, if the client accepts them. */
bool box_call_offer_events(struct box_call *call);
void box_call_open_events(struct box_call *call);
/* Begins an event in `unsent`; the caller adds its JSON, and then ends it. */
struct buffer *box_call_begin_event(struct box_call *call, const char *name);
void box_call_end_event(struct box_call *call);

/* Sends what has been added to `unsent`, as a reply of that type unless it is events. */
void box_call_send(struct box_call *call, const char *content_type);

/* After these, the call may be gone. Each suits the way in which the reply has begun, if it has. */
void box_call_finish(struct box_call *call, const char *content_type);
void box_call_reply(struct box_call *call, unsigned status, struct buffer *json);
void box_call_refuse(struct box_call *call, struct refusal refusal);

/* For a failure of the engine's, or of reading a request. */
struct refusal box_refusal(const struct error *err);
void box_reply_empty(struct http_request *request);

/* Fails for an argument that is not among the names, which are separated by spaces. */
int query_check(const struct http_request *request, const char *names, struct error *err);
/* Leaves *out alone if the argument is absent. */
int query_read_flag(const struct http_request *request, const char *name, bool *out,
                    struct error *err);
/* A list's `limit`, and its `after`, which is zero if absent. */
int query_read_page(const struct http_request *request, unsigned *limit, uint64_t *after,
                    struct error *err);
/* Sets a bit for each of the names that `state` lists. */
int query_read_states(const struct http_request *request, const char *const *names, unsigned count,
                      unsigned *out, struct error *err);
