/* One blocking HTTP request, for the CLI. The only module that knows libcurl. */
#pragma once

#include "base/error.h"
#include "base/span.h"

struct http_call {
    const char *url;
    const char *unix_socket; /* may be NULL */
    const char *key;         /* may be NULL */
    const char *accept;
    struct span json; /* POSTed, unless its data is NULL */
    void (*receive)(void *context, long status, struct span bytes);
    void *context;
};

/* Returns the status. ECONNREFUSED means that nothing was sent. */
long http_call(const struct http_call *call, struct error *err);
