/* The JSON of the three APIs that agents call. The command `rock` links this too. */
#pragma once

#include <stdint.h>

#include "agent/model/wire.h"
#include "base/json.h"

enum model_api { API_CHAT, API_RESPONSES, API_MESSAGES, API_COUNT };

/* Each starts with /v1. */
extern const char *const model_api_paths[API_COUNT];

/* API_COUNT if the path is none of them. */
enum model_api model_api_at(struct span path);
/* API_COUNT unless the request is a call to a model. */
enum model_api model_api_asked(const struct wire_reader *request);
/* The reply to any other: /health, /v1/models with that one name, or a refusal. */
void write_lesser_reply(struct buffer *out, const struct wire_reader *request, const char *name);

/* The spans lie in the request's body. */
struct call_form {
    enum model_api api;
    struct span request;
    struct span model; /* a JSON string, or empty */
    bool streams;
    bool wants_usage; /* at the end of a chat stream */
};

/* Puts the body on one line. Fails with EBADMSG unless it is a JSON object. */
int call_form_read(enum model_api api, struct buffer *body, struct call_form *out,
                   struct error *err);

/* The events that a server would have streamed in place of this object. */
void response_write_events(struct buffer *out, const struct call_form *form, struct span response);
/* The whole HTTP reply, streamed if the request asked for that. */
void response_write_reply(struct buffer *out, const struct wire_reader *request,
                          const struct call_form *form, struct span response);

struct token_counts {
    uint64_t input;
    uint64_t output;
};

/* Of a response's member `usage`. */
struct token_counts usage_tokens(struct span usage);

/* Adds an object's members to one that is open, but for those named, with spaces between. */
void json_write_members_except(struct buffer *out, struct span object, const char *names);
/* A member with a checked value, or null if that is empty. */
void json_write_span_member(struct buffer *out, const char *name, struct span value);
