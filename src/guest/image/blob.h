/* A run of bytes in a file, and its digest. */
#pragma once

#include <openssl/evp.h>
#include <stdint.h>

#include "base/buffer.h"
#include "guest/image/reference.h"

#define MAX_DOCUMENT_SIZE (4 * MIB)
#define CHUNK_SIZE (128 * KIB)

/* Borrows its descriptor. */
struct blob {
    int fd;
    uint64_t offset;
    uint64_t size;
};

struct digest {
    char hex[DIGEST_DIGITS + 1];
};

EVP_MD_CTX *hash_start(void);
void hash_add(EVP_MD_CTX *hash, const void *bytes, size_t size);
struct digest hash_finish(EVP_MD_CTX *hash);
void hash_drop(EVP_MD_CTX **hash);

/* Reads a JSON string of the form "sha256:...". */
int digest_from_json(struct span value, struct digest *out, struct error *err);
int digest_check(const struct digest *found, const struct digest *expected, struct error *err);

/* Takes up to capacity bytes off the front of *blob. Returns how many; zero at its end. */
ssize_t blob_take(struct blob *blob, void *bytes, size_t capacity, struct error *err);
int blob_digest(struct blob blob, struct digest *out, struct error *err);
/* Reads a JSON document into text, and points *value at it. */
int blob_read_json(struct blob blob, struct buffer *text, struct span *value, struct error *err);

/* A file without a name in the folder, which goes when it is closed. */
int scratch_open(int folder, struct error *err);
