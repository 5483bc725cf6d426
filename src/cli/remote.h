/* A call to a server: the one that the setting url names, or else this user's local one. */
#pragma once

#include <stdio.h>

#include "cli/local.h"
#include "cli/settings.h"

struct remote_request {
    const char *method; /* NULL is POST if there is a body, and otherwise GET */
    const char *path;
    struct span json;
    FILE *upload;      /* the body, instead of json */
    output_sink *sink; /* if set, the reply is asked for as events; progress counts as stderr */
    void *context;
};

/*
 * Adds the reply's JSON to *reply. Fails with ENOENT if no url is set and no local server is up,
 * and with EINVAL if the server found the request bad.
 */
int remote_call(const struct settings *settings, const struct remote_request *request,
                struct buffer *reply, struct error *err);

/* Whether the call would go to an engine with this user's data folder. */
bool remote_is_this_host(const struct settings *settings);

/* The bytes of a member that write_bytes_member wrote. */
void read_bytes_member(struct span object, const char *name, const char *base64_name,
                       struct buffer *out);
