/*
 * Calls to an OpenAI-compatible server. A call is tried again, at most model.retries times, if it
 * could not be made or was answered 408, 429, 500, 502, 503, 504 or 529, but never once the caller
 * has been told of its head. The pause is what Retry-After asks, or else doubles from half a
 * second.
 *
 * Events come from the event loop, never from within a call, and may drop the call.
 */
#pragma once

#include "agent/model/config.h"
#include "engine/keys.h"
#include "net/fetch.h"

#define UPSTREAM_MAX_REPLY (32 * MIB)
#define UPSTREAM_NO_ROOM "the server has no room for so large a reply; try again, or ask for less"
/* A reply that asks for a longer pause is passed on instead. */
#define UPSTREAM_MAX_PAUSE_S 120
/* For one attempt, however steadily its reply trickles in. */
#define UPSTREAM_MAX_CALL_S 86400

struct upstreams;
struct upstream_call;

/* Checks the settings and reads model.ca_file. Both configs must outlast it. */
int upstreams_open(struct event_base *loop, const struct model_config *config,
                   const struct upstream_config *network, struct upstreams **out,
                   struct error *err);
/* Drop its calls first. *upstreams may be NULL. */
void upstreams_drop(struct upstreams **upstreams);

/* Where a call goes. Each text may be NULL. */
struct upstream_choice {
    const char *model; /* picks among model.routes, and model.url serves the rest */
    /* A request's own, in their place. It must lie within model.network, and gets only this key. */
    const char *url;
    const char *key;
};

/* Fails with EINVAL, naming what to set, if a call so chosen could not be started. */
int upstreams_check(const struct upstreams *upstreams, struct upstream_choice choice,
                    struct error *err);

/* Fails with KEY_FORBIDS unless the key may call that url, which is NULL for the operator's. */
int upstream_check_right(const struct key *key, const char *url, struct error *err);

/* All but the body is copied. */
struct upstream_request {
    struct upstream_choice choice;
    const char *path;    /* after the URL's /v1, as "/chat/completions" */
    struct span body;    /* JSON; it is a GET if data is NULL; must outlast the call */
    struct span headers; /* more of them, as for a fetch */
};

struct upstream_reply {
    struct error failure; /* its code is zero, a fetch's, EFBIG or ENOBUFS */
    unsigned status;      /* zero if no head came */
    struct span body;     /* unless it went to `data`; an error's never repeats the key */
    unsigned attempts;
};

struct upstream_events {
    /* Both or neither. A 2xx text/event-stream reply then goes to them as it arrives. */
    void (*streaming)(void *context);
    void (*data)(void *context, struct span bytes);
    /* As any other reply grows to that size. False fails the call, which it may not drop. */
    bool (*may_keep)(void *context, size_t size);
    void (*ended)(void *context, const struct upstream_reply *reply);
    void *context;
};

/* Fails as upstreams_check does. */
int upstream_call_start(struct upstreams *upstreams, const struct upstream_request *request,
                        struct upstream_events events, struct upstream_call **out,
                        struct error *err);
/* No event follows. *call may be NULL. */
void upstream_call_drop(struct upstream_call **call);

/* Of the last attempt, within `streaming` or `ended`. As fetch_header. */
struct span upstream_call_header(const struct upstream_call *call, const char *name);
/* Only after `streaming`. */
void upstream_call_hold(struct upstream_call *call, bool held);

/* Records a failure, or a status other than 2xx with the server's own words. Zero for neither. */
int upstream_reply_check(const struct upstream_reply *reply, struct error *err);

/* The pause that Retry-After's value asks for, at that time since 1970. Negative if invalid. */
double retry_after_seconds(struct span value, double now_s);
