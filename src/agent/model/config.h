/* The settings `model` and `model.*`. Each text may be NULL. */
#pragma once

#include "net/policy.h"

struct model_config {
    const char *name;
    const char *url;
    const char *key;
    const char *routes;     /* MODEL=URL, with commas between; a MODEL may end in a star */
    const char *route_keys; /* MODEL=KEY likewise, each spelt as its route is */
    const char *ca_file;
    const struct network_policy *network; /* for a URL that a request names; NULL is off */
    unsigned retries;
    double timeout_s;
    double controller_timeout_s;
    unsigned max_recording_mb;
    double keep_days;
};
