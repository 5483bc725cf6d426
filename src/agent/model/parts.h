/*
 * The inside of model services. A service accepts connections from its sandbox,
 * and each carries one call at a time. Only the event loop frees a connection.
 */
#pragma once

#include "agent/model/feed.h"
#include "agent/model/intake.h"
#include "agent/model/recordings.h"
#include "agent/model/replay.h"
#include "agent/model/service.h"
#include "agent/model/stream_in.h"
#include "base/appender.h"
#include "engine/id.h"

/* A service has its share whatever the others do, and more while the server has room. */
#define CONNECTIONS_SHARE 4
#define CONNECTIONS_PER_SERVICE 256
#define CONNECTIONS_IN_ALL 4096
#define HELD_SHARE (1 * MIB)
#define HELD_PER_SERVICE (128 * MIB)
#define HELD_IN_ALL (1024 * MIB)

struct models {
    struct event_base *loop;
    const struct model_config *config;
    struct engine *engine;
    struct upstreams *upstreams;
    struct feed *feed;
    struct intakes *intakes;
    struct recordings *recordings;
    struct linger_ring *linger;
    LIST_HEAD(, model_service) services; /* those that have not stopped */
    LIST_HEAD(, model_service) released; /* those that have no other owner */
    size_t connection_count;
    size_t held; /* bytes of requests and replies */
};

struct model_service {
    LIST_ENTRY(model_service) entry;
    LIST_ENTRY(model_service) released_entry;
    struct models *models;
    struct id id;
    struct id sandbox;
    struct model_spec spec;
    struct box_visit stay;
    struct box_visit use; /* while there are calls */
    bool is_released;
    bool is_stopped;
    bool has_ended; /* the end event is given, and nothing has happened since */

    struct socket_order *order;
    struct event *listener;
    struct event *listener_rest;
    TAILQ_HEAD(, connection) connections;
    size_t connection_count;
    size_t held;

    struct work *replay_loading;
    struct replay replay;
    struct attachment *watched_command;
    struct process *watcher; /* for an agent that is no command */

    int recording;
    struct appender *recorder;
    size_t unrecorded; /* its backlog, which is part of `held` */
    uint64_t recording_size;
    bool recording_is_full;
    struct model_usage usage;
    uint64_t charged_tokens; /* with estimates for answers that gave no count */
    size_t pending;
    double waiting_since_ms;

    struct model_service_events events;
    struct event *news;
    struct error failure;
    struct {
        bool ready;
        bool waiting;
        bool exhausted;
    } told;
    bool has_recorded;
    const char *exhausted_reason;
    char *exhausted_message;
};

struct connection {
    TAILQ_ENTRY(connection) entry;
    struct model_service *service;
    int socket;
    struct event *readable;
    struct event *writable;
    struct wire_reader request;
    struct buffer out;
    size_t sent;
    size_t held;
    bool is_answered;      /* the whole reply is in `out`, or sent */
    struct intake *intake; /* between a whole request and its call */
    size_t intake_size;
    struct call *call;
};

struct call {
    struct connection *connection;
    struct model_service *service;
    struct intake_result given;
    uint64_t index;
    uint64_t start_us;
    unsigned http_status; /* zero until the agent has been given one */

    struct feed_entry *posted;
    struct event *deadline;

    struct upstream_call *upstream;
    bool is_held;
    size_t wasted;     /* bytes of a reply that was paid for, but is of no use */
    size_t reply_size; /* of what the upstream has sent, unless that is a stream */
    struct stream_reader stream;
};

/* NULL if none is running under that id. */
struct model_service *models_service_named(const struct models *models, const struct key *key,
                                           struct span id);
void model_usage_write(struct buffer *out, struct model_usage usage);
/* service may be NULL. */
void models_post_end(struct models *models, const struct model_service *service,
                     const struct model_tags *tags, struct model_end end);

/* Its owner will be told of whatever has changed. */
void service_stir(struct model_service *service);
void service_stop_watching(struct model_service *service);

/* Takes over the socket. */
void connection_open(struct model_service *service, int socket);
/* A call under way is recorded as cut off, for that reason. */
void connection_close(struct connection *connection, const char *why);
/* Sends what has been added to `out`. */
void connection_send(struct connection *connection);
/* Bytes that the agent has yet to make room for. */
size_t connection_backlog(const struct connection *connection);
/* The reply in `out` is whole. */
void connection_answered(struct connection *connection);
/* Counts what it holds anew. False if its service then holds more than it may. */
bool connection_has_room(struct connection *connection);
void connection_refuse(struct connection *connection, struct wire_fault fault);

/* For a connection whose request is whole. */
void call_begin(struct connection *connection, enum model_api api);
/* Each of these records the call and frees it. A response is a checked object, or else empty. */
void call_succeed(struct call *call, struct span response);
void call_fail(struct call *call, struct wire_fault fault);
void call_cut_off(struct call *call, const char *why);
/* For a call whose reply is already in its connection's `out`. `error` is NULL if all went well. */
void call_conclude(struct call *call, struct span response, const char *error);
/* The service, which is the context, has had more of its recording written. */
void service_note_recorded(void *context);
void service_flush_recording(struct model_service *service);
/* The agent will get no more answers. Returns what to refuse it with. */
struct wire_fault service_exhaust(struct model_service *service, unsigned status,
                                  const char *reason, char *owned_message);

void controller_begin(struct call *call);
/* Does nothing to another kind of call, or twice. */
void controller_withdraw(struct call *call, bool is_answered);

void proxy_begin(struct call *call);
/* The connection has room again. */
void proxy_resume(struct call *call);
