/* An HTTP/1.1 server on the event loop. Only its files know libmicrohttpd. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define HTTP_ID_HEADER "X-Request-Id"
#define HTTP_MAX_ID_SIZE 128
#define HTTP_MAX_NOTES 5
#define HTTP_MAX_NOTE_SIZE 64

struct event_base;
struct http_request;
struct http_server;

enum http_fault { HTTP_BAD_FRAMING, HTTP_BAD_PATH, HTTP_BODY_TOO_LARGE, HTTP_OVERLOADED };

struct http_limits {
    size_t connections;
    size_t buffered; /* bytes of all request bodies and unsent replies together */
    double header_timeout_s;
    unsigned idle_timeout_s;
};

/* Of a request that is over. */
struct http_summary {
    char id[HTTP_MAX_ID_SIZE + 1]; /* the client's if that was sane, and otherwise our own */
    const char *method;            /* "other" unless it is a usual one */
    const void *route;             /* see http_set_route */
    struct span peer;              /* see http_peer */
    unsigned status;               /* zero if there was no reply */
    bool is_cut_off;
    bool asks_to_retry;
    double ms; /* since its headers came */
    char notes[HTTP_MAX_NOTES][HTTP_MAX_NOTE_SIZE + 1];
};

struct http_handler {
    /* Replies, or calls http_accept_body. */
    void (*headers)(void *context, struct http_request *request);
    /* Replies, or calls http_hold. */
    void (*body)(void *context, struct http_request *request);
    /* Replies. */
    void (*fault)(void *context, struct http_request *request, enum http_fault fault);
    /* Once for each request whose headers came. May be NULL. */
    void (*ended)(void *context, const struct http_summary *summary);
    void *context;
};

/* Takes over the listening socket. */
int http_server_open(struct event_base *loop, int listener, struct http_limits limits,
                     struct http_handler handler, struct http_server **out, struct error *err);
/* Hangs up on whoever is waiting. *server may be NULL. */
void http_server_drop(struct http_server **server);

enum http_standing {
    HTTP_STRANGER, /* none of its requests has been enrolled */
    HTTP_IDLE,     /* an earlier one was */
    HTTP_BUSY,     /* the present one is */
    HTTP_CLOSING,
    HTTP_STANDING_COUNT
};
enum http_dismissal { HTTP_EVICTED, HTTP_TOO_SLOW, HTTP_NOT_READING, HTTP_DISMISSAL_COUNT };

struct http_census {
    size_t connections[HTTP_STANDING_COUNT];
    size_t buffered;
    uint64_t dismissed[HTTP_DISMISSAL_COUNT];
};

struct http_census http_server_census(const struct http_server *server);

const char *http_method(const struct http_request *request);
const char *http_path(const struct http_request *request);
/* Empty, with NULL data, if absent. */
struct span http_header(const struct http_request *request, const char *name);
/* Adds NAME=value, NUL-terminated, for each header that is the prefix and a NAME, in lowercase. */
void http_headers_under(const struct http_request *request, const char *prefix, struct buffer *out);
/* Empty, with NULL data, if absent. It is percent-decoded, and a NUL follows it. */
struct span http_query(const struct http_request *request, const char *name);
/* The same for one that may be repeated: its value at that index, counting from 0. */
struct span http_query_at(const struct http_request *request, const char *name, size_t index);
/* The first argument that is not among the names, which are separated by spaces; or NULL data. */
struct span http_query_other_than(const struct http_request *request, const char *names);
struct span http_body(const struct http_request *request);
/* The client's address without its port, as bytes; empty on a Unix socket. */
struct span http_peer(const struct http_request *request);

/* For its summary. The note is an index, and its value is copied; NULL is as "". */
void http_set_route(struct http_request *request, const void *route);
const void *http_route(const struct http_request *request);
void http_note(struct http_request *request, unsigned note, const char *value);

/*
 * Counts the request toward that caller's share of the connections and memory, and spares it from
 * eviction and deadlines. False if the caller has all the connections that it may. At most once.
 */
bool http_enrol(struct http_request *request, const char *caller);

void http_accept_body(struct http_request *request, size_t max_size);

/*
 * Keeps the request open for a later reply. `finished` is called exactly once: when the reply has
 * been sent, or as soon as the client closes, half-closes or resets its connection.
 */
void http_hold(struct http_request *request, void (*finished)(void *context), void *context);

/* For whoever admits requests, apart from what holds them. `release` comes last of all. */
void http_attach(struct http_request *request, void *attachment, void (*release)(void *attachment));
/* NULL if it has none. */
void *http_attachment(const struct http_request *request);

/* The context that it is held with. */
void *http_context(const struct http_request *request);
/* Instead of http_accept_body, for a held request: the body goes to `receive` as it arrives. */
void http_stream_body(struct http_request *request,
                      void (*receive)(void *context, struct span bytes));

/* Stops reading the body after the piece at hand, or after the first if none has come. */
void http_pause_body(struct http_request *request);
void http_resume_body(struct http_request *request);

/* Counts memory that the handler holds until the reply is sent toward the limit. */
void http_charge(struct http_request *request, size_t size);
/* Whether so much more fits within the caller's share of that. */
bool http_has_room(const struct http_request *request, size_t size);

/* For the coming reply. Both strings are copied. */
void http_add_header(struct http_request *request, const char *name, const char *value);
/* Adds Retry-After, unless that has been. A reply of 429 or 503 gets it anyway. */
void http_ask_to_retry(struct http_request *request, unsigned seconds);
/* Takes over the body. It is sent from the loop, and only a request's first reply counts. */
void http_reply(struct http_request *request, unsigned status, const char *content_type,
                struct buffer *body);
/* For bytes that last as long as the program. A client that never reads them costs nothing. */
void http_reply_constant(struct http_request *request, const char *content_type, struct span body);

/*
 * Replies to a held request piece by piece. `produce` is asked for more only when the client has
 * room. If it adds nothing it is not asked again until http_wake; it returns false after the last
 * piece.
 */
void http_stream(struct http_request *request, const char *content_type,
                 bool (*produce)(void *context, struct buffer *out), void *context);
void http_wake(struct http_request *request);

/*
 * Replies 101 to a held request. `upgraded` is then lent the socket, with what the client has sent
 * on it already, until the request is finished.
 */
void http_upgrade(struct http_request *request, const char *protocol,
                  void (*upgraded)(void *context, int fd, struct span early), void *context);

/* What a request is to a server that is about to stop. */
enum http_errand {
    HTTP_WORK,  /* as each begins */
    HTTP_LATE,  /* it came after the decision to stop */
    HTTP_WATCH, /* it follows something that may never end */
    HTTP_ERRAND_COUNT
};

void http_set_errand(struct http_request *request, enum http_errand errand);
/* Of those not yet wholly answered. A watch counts only while it has something to send. */
unsigned http_server_count(const struct http_server *server, enum http_errand errand);

/* Once only. Connections that have been made are still served. */
void http_server_stop_listening(struct http_server *server);

/* Finishes a held request, and hangs up without completing its reply. */
void http_abort(struct http_request *request);
