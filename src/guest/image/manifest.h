/* The JSON documents that describe an image. */
#pragma once

#include "guest/image/order.h"
#include "guest/image/source.h"

struct layer {
    struct descriptor stored;
    struct digest digest; /* of the uncompressed tar */
};

struct image {
    struct digest digest;
    struct layer layers[MAX_LAYERS];
    size_t layer_count;
    struct buffer env; /* a list of NAME=value */
    struct buffer workdir;
};

void image_drop(struct image *image);

/* From an OCI or Docker manifest, or an index of them. It leaves the image's digest alone. */
int image_from_manifest(struct source *source, struct span document, struct image *out,
                        struct error *err);
/* From an OCI layout's index.json. */
int image_from_layout(struct source *source, struct span index, struct image *out,
                      struct error *err);
/* From the manifest.json of `docker save`. */
int image_from_docker_save(struct source *source, struct span list, struct image *out,
                           struct error *err);
