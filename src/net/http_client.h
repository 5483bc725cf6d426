/* One blocking HTTP request, for the CLI. The only module that knows libcurl. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/span.h"

/* With it, an admin's request is another key's. */
#define AS_KEY_HEADER "Hutch-As-Key"

struct http_call {
    const char *method; /* NULL is POST if there is a body, and otherwise GET */
    const char *url;
    const char *unix_socket; /* may be NULL */
    const char *key;         /* may be NULL */
    const char *as_key;      /* the name of the key to act as; may be NULL */
    const char *accept;
    const char *header; /* one more, as a whole line; may be NULL */
    struct span json;   /* the body, unless its data is NULL */
    FILE *upload;       /* or else this is, unless it is NULL too */
    bool (*receive)(void *context, long status, struct span bytes); /* false gives up */
    void *context;
};

/* Returns the status. ECONNREFUSED means that nothing was sent. */
long http_call(const struct http_call *call, struct error *err);

/* A connection to the call's server, through TLS if the URL says so, on which nothing is sent. */
struct http_connection;

int http_connect(const struct http_call *call, struct http_connection **out, struct error *err);
/* *connection may be NULL. */
void http_connection_drop(struct http_connection **connection);
/* To wait on, but only after a read or write that moved nothing. */
int http_connection_fd(const struct http_connection *connection);
/* These never block. They return how many bytes they moved, or -1 once the connection has ended. */
ssize_t http_connection_read(struct http_connection *connection, void *bytes, size_t size);
ssize_t http_connection_write(struct http_connection *connection, struct span bytes);
