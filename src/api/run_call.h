/* A dialect's request that is answered with the result of one run. */
#pragma once

#include "api/api.h"

/* Replies. A run that the engine would not take has the status RUN_BUSY or RUN_UNAVAILABLE. */
typedef void run_replier(const struct api *api, struct http_request *request,
                         const struct run_result *result);

/*
 * Takes over the run's request. Hanging up cancels it. Unless patience_s is zero, one that has not
 * ended by then is cancelled too, and reported as RUN_BUSY.
 */
void run_call_start(struct api *api, struct http_request *request, struct run_request *wanted,
                    double patience_s, run_replier *reply);

/* Adds the stderr, and then a line for each thing that the program could not have said itself. */
void run_result_explain(struct buffer *out, const struct run_result *result, struct span err);
