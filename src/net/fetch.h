/*
 * HTTP requests on the event loop. Every connection is made by a dial, which checks each resolved
 * address against a policy and connects to the one that it checked; libcurl only speaks on it.
 * Redirects are not followed. The proxy serves https alone, so that it never sees a header.
 *
 * Events come from the event loop, never from within a call, and may drop the fetch.
 */
#pragma once

#include "net/dial.h"

/* How much of a reply waits here before its connection is no longer read. */
#define FETCH_BACKLOG (128 * KIB)

struct fetch;
struct fetcher;

/* upstream must outlast it. authorities, if not empty, is PEM to trust in the system's place. */
struct fetcher *fetcher_new(struct event_base *loop, const struct upstream_config *upstream,
                            struct span authorities);
/* Drop its fetches first. *fetcher may be NULL. */
void fetcher_drop(struct fetcher **fetcher);

/* All but the body is copied. */
struct fetch_request {
    const char *url;
    struct span headers; /* "Name: value", each NUL-terminated */
    struct span body;    /* it is a POST unless data is NULL; must outlast the fetch */
    /* The URL is from the operator's settings: its host is allowed, and connections are kept. */
    bool is_trusted;
    const struct network_policy *policy; /* for any other; NULL is off */
    double silence_s;                    /* how long the server may send nothing; zero for ever */
    double timeout_s;                    /* for the whole; zero for none */
};

struct fetch_events {
    void (*head)(void *context, unsigned status);
    void (*data)(void *context, struct span bytes);
    /*
     * The last. NULL for a whole reply of any status. Otherwise the code is
     *   ENONET        the policy refuses the address
     *   ECONNREFUSED  no connection was made
     *   EKEYREJECTED  the server's certificate is not trusted
     *   ETIMEDOUT     a time limit passed
     *   EIO           the exchange broke off
     */
    void (*ended)(void *context, const struct error *failure);
    void *context;
};

/* Fails with EINVAL unless it is http[s]://HOST[:PORT][/PATH]. The error never quotes the URL. */
int fetch_check_url(const char *url, struct error *err);

/* Fails with EINVAL for such a URL, or a header with a control character. */
int fetch_start(struct fetcher *fetcher, const struct fetch_request *request,
                struct fetch_events events, struct fetch **out, struct error *err);
/* No event follows. *fetch may be NULL. */
void fetch_drop(struct fetch **fetch);

/* From `head` on. Empty, with NULL data, if the reply has none of that name. */
struct span fetch_header(const struct fetch *fetch, const char *name);
/* While it is held no event comes, and the server's silence is not timed. */
void fetch_hold(struct fetch *fetch, bool held);
