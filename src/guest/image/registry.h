/* Pulling from a registry, by the OCI distribution protocol. */
#pragma once

#include "guest/image/download.h"
#include "guest/image/manifest.h"

/* The caller sets the reference, login and advice, and the downloader's file and ca_file. */
struct registry {
    struct source source;
    struct reference reference;
    const char *login;        /* base64 of "user:password", or NULL */
    const char *login_advice; /* for a refusal */
    struct downloader downloader;
    struct buffer authorization;
};

/* Describes the image that the reference names. */
int registry_open(struct registry *registry, int draft, struct image *out, struct error *err);
void registry_drop(struct registry *registry);
