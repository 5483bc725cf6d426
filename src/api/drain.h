/* Stopping gently: new work is refused while what has been admitted is finished and delivered. */
#pragma once

#include "api/api.h"

struct drain_plan {
    struct http_server *const *servers; /* some may be NULL */
    size_t server_count;
    double timeout_s;
};

/* Ends the loop once nothing is under way, or after the timeout. It is kept in api->drain. */
void drain_begin(struct api *api, struct drain_plan plan);
/* *drain may be NULL. */
void drain_drop(struct drain **drain);

/* For a request that has just come. Replies and returns false to refuse. drain may be NULL. */
bool drain_admits(const struct drain *drain, const struct route *route,
                  struct http_request *request);
