/* The dialect of ROCK's admin server. docs/rock.md says where we differ. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define ROCK_PREFIX "/apis/envs/sandbox/v1"

struct rock_config {
    const char *images; /* IMAGE=ENVIRONMENT, with commas between; may be NULL */
};

/* Hashes of recent facts. One may push out another, so nothing but courtesies may rest on them. */
struct rock_state {
    uint64_t recent[8192];
};

struct http_request;
struct refusal;

void rock_refuse(struct http_request *request, struct refusal refusal);
/* For the setting rock.images. */
int rock_images_check(struct span images, struct error *err);
