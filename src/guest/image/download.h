/* GET requests whose bodies go into one temporary file. */
#pragma once

#include <curl/curl.h>

#include "guest/image/blob.h"

struct downloader {
    CURL *curl;
    int file; /* starts as -1 */
    const char *ca_file;
    bool allows_plain_http;
};

struct download {
    const char *url;
    const char *accept;        /* may be NULL */
    const char *authorization; /* sent only to the url's own scheme, host and port; may be NULL */
    uint64_t max_size;
    bool is_probe; /* a failure is not worth retrying */
};

struct reply {
    long status;
    struct blob body; /* lasts until the next download */
    struct buffer
        challenges;       /* a list of the WWW-Authenticate values, if the url's origin replied */
    struct buffer digest; /* Docker-Content-Digest */
};

int downloader_open(struct downloader *downloader, int draft, struct error *err);
void downloader_drop(struct downloader *downloader);
void reply_drop(struct reply *reply);

/*
 * Follows redirects and retries passing faults. Any status is a success. The error's code is
 * ENOTCONN if no connection, or no TLS, could be had.
 */
int download(struct downloader *downloader, const struct download *request, struct reply *out,
             struct error *err);
