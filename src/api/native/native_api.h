/* Hutch's own API. openapi.json describes it. */
#pragma once

#include "api/api.h"

void native_write_refusal(struct buffer *out, const char *code, const char *message);
void native_refuse(struct http_request *request, struct refusal refusal);
void native_post_run(struct api *api, struct http_request *request);
void native_get_metrics(struct api *api, struct http_request *request);
void native_post_doctor(struct api *api, struct http_request *request);

/* Fails with EINVAL unless it is an object with none but those fields, which commas separate. */
int native_check_fields(struct span object, const char *fields, struct error *err);
/* The same for a body, which may be empty. Fails with EBADMSG if it is not JSON. */
int native_read_object(struct span body, const char *fields, struct span *object,
                       struct error *err);

/* How a family of routes answers one kind of failure. */
struct refusal_rule {
    int cause;
    unsigned status;
    const char *code;
};

struct refusal refusal_by_rules(const struct refusal_rule *rules, size_t count,
                                const struct error *err, struct refusal otherwise);
