/* What ROCK's routes share: its envelope, and the way from a request to its sandbox. */
#pragma once

#include "api/api.h"
#include "api/fields.h"
#include "engine/box.h"

#define ROCK_ROUTE(verb, tail, ...)                                                                \
    {                                                                                              \
        .method = (verb), .path = ROCK_PREFIX tail, .access = ACCESS_OWN_CHECK,                    \
        .admit = rock_admit, .refuse = rock_refuse, __VA_ARGS__                                    \
    }

/* Of a command that names no time of its own, and the most that one may name. */
#define ROCK_USUAL_TIMEOUT_S 1200
#define ROCK_MAX_TIMEOUT_S 86400

/* The SDK raises an exception of its own for each. */
enum rock_code { ROCK_NO_CODE, ROCK_BAD_REQUEST = 4000, ROCK_SERVER_ERROR = 5000 };

/* The first member of a route's own record, which is freed when the request is finished. */
struct rock_call {
    struct api *api;
    struct http_request *request;
    struct fields fields; /* of a JSON body */
    const char *id;       /* the sandbox, as the client names it */
    struct box_visit visit;
    void (*release)(struct rock_call *call); /* all but the record itself; may be NULL */
};

bool rock_admit(struct api *api, struct http_request *request);

/* Holds the request. */
void *rock_call_hold(struct api *api, struct http_request *request, size_t record_size,
                     void (*release)(struct rock_call *call));
/* The same for a JSON body, which must have a sandbox_id. */
void *rock_call_open(struct api *api, struct http_request *request, size_t record_size,
                     void (*release)(struct rock_call *call));

/* Each replies with a failure if it returns false or NULL. */
bool rock_check_fields(struct rock_call *call);
/* Checks the fields first. */
struct box *rock_enter(struct rock_call *call);

/* By the id that its creator chose, or else the engine's. Fails with ENOENT. */
int rock_find(const struct rock_call *call, const char *id, struct box **out, struct error *err);

/* Adds the member env as NAME=value entries. */
void rock_read_variables(struct fields *fields, struct buffer *out);

/* After these, the call may be gone. A result is JSON. */
void rock_succeed(struct rock_call *call, struct span result);
PRINTF(3, 4) void rock_fail(struct rock_call *call, enum rock_code code, const char *format, ...);
void rock_fail_with_result(struct rock_call *call, const char *detail, struct span result);
/* For a failure of the engine's. */
void rock_fail_for(struct rock_call *call, const struct error *err);

/* A fact about the call's sandbox: see struct rock_state. */
void rock_remember(const struct rock_call *call, const char *fact);
bool rock_recalls(const struct rock_call *call, const char *fact);
