/* The dialect of RAGFlow's sandbox executor manager. docs/ragflow.md says where we differ. */
#pragma once

#include "api/ragflow/rate_limit.h"
#include "net/http_server.h"
#include "net/policy.h"

#define RAGFLOW_HOST "sandbox-executor-manager"

/* A request does not say which RAGFlow sent it, so the operator does. */
enum ragflow_reply {
    RAGFLOW_REPLY_RESULT,  /* 0.25 and later read `result` */
    RAGFLOW_REPLY_LITERAL, /* 0.20 to 0.24 evaluate `stdout` */
    RAGFLOW_REPLY_TEXT,    /* 0.19 takes `stdout` as it is */
};

struct ragflow_config {
    enum ragflow_reply reply;
    const char *token; /* may be NULL */
    bool allow_unauthenticated;
    const char *environment;
    double timeout_s;
    double memory_mb;
    const struct network_policy *network; /* NULL follows the server's */
    struct rate rate_limit;
    struct rate preauth_rate_limit;
};

struct ragflow_state {
    struct rate_limiter runs;
    struct rate_limiter attempts;
};

struct refusal;
struct run_result;

void ragflow_refuse(struct http_request *request, struct refusal refusal);

void ragflow_write_reply(struct buffer *out, enum ragflow_reply form,
                         const struct run_result *result);
void ragflow_write_runner_error(struct buffer *out, int exit_code, const char *message,
                                const char *detail);
