/* What the HTTP server's files share: connections, reading a request, and replying. */
#pragma once

#include <microhttpd.h>
#include <sys/queue.h>

#include "net/http_server.h"

struct http_server {
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    struct http_limits limits;
    struct http_handler handler;
    struct acceptor *acceptor;
    struct event *ready;
    struct event *timer;
    struct linger_ring *linger;
    LIST_HEAD(, http_request) suspended;                            /* or upgraded */
    TAILQ_HEAD(, http_connection) connections[HTTP_STANDING_COUNT]; /* the longest so first */
    LIST_HEAD(, http_caller) callers;
    struct http_census census;
    unsigned errands[HTTP_ERRAND_COUNT];
    struct event *sweep;
};

struct http_connection {
    TAILQ_ENTRY(http_connection) entry;
    struct http_server *server;
    struct http_request *request; /* NULL until its headers have come */
    int socket;
    enum http_standing standing;
    bool is_known; /* one of its requests has been enrolled */
    double deadline_ms;
};

struct http_request {
    LIST_ENTRY(http_request) entry;
    struct http_server *server;
    struct MHD_Connection *connection;
    struct http_connection *link;
    struct http_caller *caller; /* NULL unless it is enrolled */
    struct http_summary summary;
    double began_ms;
    const char *method;
    const char *path;
    struct buffer body;
    size_t max_body;
    size_t charged;
    size_t discarded; /* of a body that turned out too large */
    enum http_fault fault;
    enum http_errand errand;
    bool delivered;
    bool abandoned;
    bool body_paused;
    struct event *hang_up; /* while suspended */

    struct buffer headers; /* names and values, each NUL-terminated */
    struct MHD_Response *response;
    unsigned status;
    bool refused_early;

    void *attachment;
    void (*release_attachment)(void *attachment);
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

/* http_room.c, in the order of a connection's life. */

struct http_connection *http_connection_open(struct http_server *server, int socket);
/* A request's first line has come. */
void http_await_headers(struct http_connection *connection);
void http_await_body(struct http_request *request);
/* So many more bytes of the body have come. */
void http_note_progress(struct http_request *request, size_t size);
void http_discharge(struct http_request *request);
void http_leave(struct http_request *request);
void http_connection_close(struct http_connection *connection);

/* False if every connection is busy. */
bool http_evict_one(struct http_server *server);
/* The timer that enforces deadlines. Its context is the server. */
void http_sweep(int fd, short what, void *context);

/* http_summary.c */

void http_begin_summary(struct http_request *request);
void http_end_summary(struct http_request *request, bool is_whole);
