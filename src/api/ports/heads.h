/* What each side of a port may see of the other's head. Both are written afresh, never copied. */
#pragma once

#include "net/http_framing.h"

/* Of the cookie and of the query parameter. */
#define PORT_TOKEN_NAME "hutch_token"

/* E2B's clients send a sandbox's token for all its ports in this. */
#define PORT_TRAFFIC_HEADER "E2B-Traffic-Access-Token"

struct keys;

/* None is passed on to the guest. Each may be NULL. */
struct port_secrets {
    const char *key; /* the default one's */
    const char *token;
    const char *token_for_all; /* of the sandbox's ports */
    const struct keys *other_keys;
};

enum port_credential {
    CREDENTIAL_NONE,
    CREDENTIAL_COOKIE,
    CREDENTIAL_BEARER,
    CREDENTIAL_LINK,
};

/* Empty unless its Authorization has the scheme Bearer. */
struct span port_bearer_of(const struct http_head *request);
/* The last in that list of the valid ones that the request carries. other_keys do not count. */
enum port_credential port_credential_of(const struct http_head *request,
                                        struct port_secrets secrets);

/*
 * The only upgrade that is passed on. After another, such as h2c, the client would go on sending
 * its key where it could no longer be taken out.
 */
bool port_head_is_websocket(const struct http_head *head);

/* The request's target without any token. */
void port_write_target(const struct http_head *request, struct buffer *out);
void port_write_request(const struct http_head *request, const struct http_framing *body,
                        struct port_secrets secrets, struct buffer *out);
void port_write_response(const struct http_head *response, const struct http_framing *body,
                         struct buffer *out);
