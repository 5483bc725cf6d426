/* An uploaded archive: an OCI layout, the output of `docker save`, or a root file system. */
#pragma once

#include "guest/image/budget.h"
#include "guest/image/manifest.h"

struct bundle {
    struct source source;
    struct blob whole; /* uncompressed; fd starts as -1, and is the bundle's own */
    struct member *members;
    size_t member_count;
    struct buffer top; /* the one folder that holds every member, if there is one */
    bool is_root;
};

/* Opens and unlinks IMAGE_ARCHIVE in draft, and describes the image in it. */
int bundle_open(struct bundle *bundle, int draft, uint64_t max_bytes, struct image *out,
                struct error *err);
void bundle_drop(struct bundle *bundle);
