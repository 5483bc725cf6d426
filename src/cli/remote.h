/* A run on a server: the one that the setting url names, or else this user's local one. */
#pragma once

#include "cli/local.h"
#include "cli/settings.h"

/*
 * Adds the reply's JSON to *reply. Fails with ENOENT if no url is set and no local server is up,
 * and with EINVAL if the server found the request bad.
 */
int remote_run(const struct settings *settings, struct span request, output_sink *sink,
               void *context, struct buffer *reply, struct error *err);

/* The bytes of a member that write_bytes_member wrote. */
void read_bytes_member(struct span object, const char *name, const char *base64_name,
                       struct buffer *out);
