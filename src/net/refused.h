/* The connections that a sandbox did not get, each with the cause and the fix. */
#pragma once

#include "net/address.h"

#define MAX_REFUSED_HOSTS 32

struct objection {
    char reason[384];
    char fix[768]; /* empty if no setting would help */
};

/* Both return false, for a check to return. The first also clears the fix. */
PRINTF(2, 3) bool objection_raise(struct objection *objection, const char *format, ...);
PRINTF(2, 3) bool objection_advise(struct objection *objection, const char *format, ...);

struct refused_host {
    char *host;
    uint16_t port; /* zero if the guest got no further than asking for the name */
    char *reason;
    char *fix; /* may be NULL */
};

/* Zeroed is empty. */
struct refused_hosts {
    struct refused_host *items;
    size_t count;
};

/* The new entry, or NULL if that host and port are listed already or the list is full. */
const struct refused_host *refused_hosts_add(struct refused_hosts *list,
                                             const struct destination *to,
                                             const struct objection *objection);
void refused_hosts_drop(struct refused_hosts *list);

/* One line, without its end: "cannot reach HOST:PORT: REASON; FIX". */
void refused_host_write(struct buffer *out, const struct refused_host *refused);
/* Adds a line for each, after ending the line that out is in. */
void refused_hosts_write(struct buffer *out, const struct refused_hosts *list);
void refused_hosts_write_json(struct buffer *out, const struct refused_hosts *list);
