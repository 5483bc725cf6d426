/* One blocking HTTP request, for the CLI. The only module that knows libcurl. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/span.h"

struct http_call {
    const char *method; /* NULL is POST if there is a body, and otherwise GET */
    const char *url;
    const char *unix_socket; /* may be NULL */
    const char *key;         /* may be NULL */
    const char *accept;
    struct span json; /* the body, unless its data is NULL */
    FILE *upload;     /* or else this is, unless it is NULL too */
    void (*receive)(void *context, long status, struct span bytes);
    void *context;
};

/* Returns the status. ECONNREFUSED means that nothing was sent. */
long http_call(const struct http_call *call, struct error *err);
