/* Where an image's manifests, configuration and layers come from: a registry or an archive. */
#pragma once

#include "guest/image/blob.h"

#define SIZE_UNKNOWN UINT64_MAX

struct descriptor {
    struct digest digest; /* empty where an old `docker save` archive gives none */
    uint64_t size;
    bool is_manifest;
    char path[256]; /* in the archive; empty means blobs/sha256/DIGEST */
};

struct source {
    /* The bytes are unchecked, and last until the next call. */
    int (*find)(struct source *source, const struct descriptor *descriptor, struct blob *out,
                struct error *err);
};

int descriptor_from_json(struct span object, struct descriptor *out, struct error *err);

/* Each checks the size and digest. */
int source_fetch(struct source *source, const struct descriptor *descriptor, struct blob *out,
                 struct error *err);
int source_fetch_json(struct source *source, const struct descriptor *descriptor,
                      struct buffer *text, struct span *value, struct error *err);
