/* Image references, by Docker's rules. The server and hutch-image share this parser. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define DOCKER_HUB "docker.io"
#define DIGEST_PREFIX "sha256:"
#define DIGEST_DIGITS 64

struct reference {
    char registry[264]; /* in lower case, with any port; DOCKER_HUB by default */
    char host[256];     /* that serves it; an IPv6 address has its brackets */
    unsigned port;      /* zero if none was given */
    char repository[256];
    char tag[129];                  /* empty only if there is a digest */
    char digest[DIGEST_DIGITS + 1]; /* hex, or empty */
    bool plain_http;                /* it began with http:// */
    bool loopback;
};

MUST_USE int reference_parse(struct span text, struct reference *out, struct error *err);

/* Whether text is the lower-case hex of a SHA-256. */
bool is_digest_hex(struct span text);
/* Whether the name is one of those that Docker Hub goes by. */
bool is_docker_hub(struct span registry);
