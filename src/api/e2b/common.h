/* What all of E2B's routes share: their error forms, who may call them, and reading bodies. */
#pragma once

#include "api/api.h"
#include "api/fields.h"
#include "engine/box.h"

#define E2B_HOME "/home/user"
#define E2B_KEY_HEADER "X-API-KEY"
#define E2B_SANDBOX_HEADER "E2b-Sandbox-Id"
/* Why a sandbox is gone. */
#define E2B_ENDED "it was killed, or reached its timeout"

/* Its code is the Connect protocol's. ENOTSUP stands for what Hutch cannot do. */
struct refusal e2b_refusal(const struct error *err);
/* {"code": 404, "message"}, for the control plane and /files. */
void e2b_refuse(struct http_request *request, struct refusal refusal);
/* {"code": "not_found", "message"}. */
void e2b_refuse_rpc(struct http_request *request, struct refusal refusal);
void e2b_write_rpc_error(struct buffer *out, struct refusal refusal);
/* Plain text, for the code interpreter. */
void e2b_refuse_in_text(struct http_request *request, struct refusal refusal);
/* The 502 that the SDKs know a dead sandbox by, whatever the route. */
void e2b_refuse_gone(struct http_request *request, const char *why);
void e2b_reply_no_content(struct http_request *request);

bool e2b_admit_key(struct api *api, struct http_request *request);
bool e2b_admit_rpc(struct api *api, struct http_request *request);
/* By the token, or by a signature. */
bool e2b_admit_files(struct api *api, struct http_request *request);
bool e2b_admit_execution(struct api *api, struct http_request *request);
/* The SDKs send only the traffic token here. */
bool e2b_admit_contexts(struct api *api, struct http_request *request);

/*
 * The one that a request to envd or the interpreter names or, failing that, has a secret of. Until
 * the request has a key, it may be any key's.
 */
struct box *e2b_find_target(struct api *api, const struct http_request *request);

#define E2B_CONTROL_ROUTE(verb, pattern, ...)                                                      \
    {                                                                                              \
        .method = verb, .path = pattern, .access = ACCESS_OWN_CHECK, .admit = e2b_admit_key,       \
        .refuse = e2b_refuse, __VA_ARGS__                                                          \
    }

/* An empty body counts as {}. */
struct fields e2b_fields_open(struct span body);
/* Of a member that is an object, or absent. */
struct fields e2b_fields_within(struct fields *outer, const char *name);
/* Fails with EINVAL if anything read so far was wrong. */
int e2b_fields_check(struct fields *fields, struct error *err);
/* Whether the member is there and false, as against true or left out. */
bool e2b_fields_deny(struct fields *fields, const char *name);
/* Adds an object's members as NAME=value, each NUL-terminated. */
void e2b_fields_read_pairs(struct fields *fields, const char *name, struct buffer *out);
/* Fails with ENOTSUP for a member that asks for something, unless it is among the names. */
int e2b_fields_refuse_others(const struct fields *fields, const char *names, struct error *err);
