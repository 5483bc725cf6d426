/* Decides from a request's head whether it may reach a port, and which. */
#pragma once

#include "api/api.h"
#include "api/ports/heads.h"
#include "api/ports/site.h"
#include "engine/directory.h"

struct port_admission {
    struct listing *listing;
    uint16_t port;
    struct port_secrets secrets;
    struct http_framing body;
    struct buffer reply; /* a whole response, if the request goes no further */
};

/* True if the request may pass. Otherwise the caller owns out->reply. */
bool port_admit(const struct api *api, const struct port_site *site, const struct http_head *head,
                struct port_admission *out);

/* A whole response, in the native API's form. */
void port_write_refusal(struct buffer *out, struct refusal refusal);
