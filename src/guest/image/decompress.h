/* A blob's bytes, through whichever of gzip, zstd, xz and bzip2 they begin with. */
#pragma once

#include "guest/image/blob.h"

struct decompressor;

bool blob_is_compressed(struct blob blob);

struct decompressor *decompressor_open(struct blob blob);
void decompressor_drop(struct decompressor **decompressor);

/* Yields the next bytes, which last until the next call; none at the end. */
int decompressor_next(struct decompressor *decompressor, struct span *out, struct error *err);
