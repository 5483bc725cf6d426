/* Hutch's own API. openapi.json describes it. */
#pragma once

#include "api/api.h"

void native_write_refusal(struct buffer *out, const char *code, const char *message);
void native_refuse(struct http_request *request, struct refusal refusal);
void native_post_run(struct api *api, struct http_request *request);
