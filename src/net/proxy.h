/* An upstream HTTP proxy that opens tunnels with CONNECT. */
#pragma once

#include "base/error.h"
#include "net/address.h"

#define PROXY_MAX_REPLY (16 * KIB)

/* Zeroed is no proxy. */
struct proxy {
    struct destination at;
    char login[1024];  /* in base64, or empty; a secret */
    const char *fault; /* why the proxy that the environment names cannot be used, or NULL */
};

/* Reads "off" or [http://][USER:PASSWORD@]HOST[:PORT]. An error never quotes the text. */
int proxy_parse(struct span url, struct proxy *out, struct error *err);
/* Whether the destination lies behind it. Senseless entries of no_proxy are passed over. */
bool proxy_serves(const struct proxy *proxy, const char *no_proxy, const struct destination *to);

void proxy_write_request(struct buffer *out, const struct proxy *proxy,
                         const struct destination *to);
/*
 * The status, once the reply's head is whole, and then also its size. Zero while it is not, and
 * -1 if it is not HTTP or is longer than PROXY_MAX_REPLY.
 */
int proxy_parse_reply(struct span received, size_t *head_size);
