/* A call to a server: the one that the setting url names, or else this user's local one. */
#pragma once

#include <stdio.h>

#include "cli/local.h"
#include "cli/settings.h"
#include "net/websocket_client.h"

typedef void event_sink(void *context, struct span name, struct span data);

struct remote_request {
    const char *method; /* NULL is POST if there is a body, and otherwise GET */
    const char *path;
    const char *header; /* one more, as a whole line; may be NULL */
    bool keeps_refusal; /* any JSON is then the reply, whatever its status */
    struct span json;
    FILE *upload;      /* the body, instead of json */
    output_sink *sink; /* if set, the reply is asked for as events; progress counts as stderr */
    event_sink *hear;  /* likewise, for each event but the last */
    void *context;
};

/*
 * Adds the reply's JSON to *reply. Fails with ENOENT if no url is set and no local server is up,
 * and with EINVAL if the server found the request bad.
 */
int remote_call(const struct settings *settings, const struct remote_request *request,
                struct buffer *reply, struct error *err);

/* These two fail as remote_call does, and the first also as `take` does. */
typedef int download_sink(void *context, struct span bytes, struct error *err);
int remote_download(const struct settings *settings, const char *path, download_sink *take,
                    void *context, struct error *err);
int remote_open_socket(const struct settings *settings, const char *path,
                       struct websocket_client *socket, struct error *err);

/* Makes the API's {"error": ...} an error like remote_call's. */
int remote_read_refusal(struct span reply, struct error *err);
/* Percent-encodes text for a segment of a path, or a value in a query. */
void remote_add_escaped(struct buffer *out, struct span text);

/* Whether the call would go to an engine with this user's data folder. */
bool remote_is_this_host(const struct settings *settings);

/* The bytes of a member that write_bytes_member wrote. */
void read_bytes_member(struct span object, const char *name, const char *base64_name,
                       struct buffer *out);
