/* What the HTTP server's files share: connections, reading a request, and replying. */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "net/http_server.h"

struct http_server {
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    struct http_handler handler;
    struct event *ready;
    struct event *timer;
    struct linger_ring *linger;
    LIST_HEAD(, http_request) suspended; /* or upgraded */
    size_t buffered;
};

struct http_request {
    LIST_ENTRY(http_request) entry;
    struct http_server *server;
    struct MHD_Connection *connection;
    const char *method;
    const char *path;
    struct buffer body;
    size_t max_body;
    size_t charged;
    size_t discarded; /* of a body that turned out too large */
    enum http_fault fault;
    bool delivered;
    bool abandoned;
    bool body_paused;
    struct event *hang_up; /* while suspended */

    struct buffer headers; /* names and values, each NUL-terminated */
    struct MHD_Response *response;
    unsigned status;
    bool refused_early;

    void (*finished)(void *context);
    void *context;
    void (*receive)(void *context, struct span bytes);
    bool (*produce)(void *context, struct buffer *out);
    void *producer;
    struct buffer piece;
    size_t piece_sent;
    bool produced_all;
    void (*upgraded)(void *context, int fd, struct span early);
    struct MHD_UpgradeResponseHandle *upgrade; /* while the connection is the handler's */
};

/* Until http_wake. Only from within libmicrohttpd's callbacks. */
void http_suspend(struct http_request *request);
