#include "guest/image/blob.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"

EVP_MD_CTX *hash_start(void)
{
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (!hash || EVP_DigestInit_ex(hash, EVP_sha256(), NULL) != 1)
        abort();
    return hash;
}

void hash_add(EVP_MD_CTX *hash, const void *bytes, size_t size)
{
    if (EVP_DigestUpdate(hash, bytes, size) != 1)
        abort();
}

struct digest hash_finish(EVP_MD_CTX *hash)
{
    unsigned char bytes[EVP_MAX_MD_SIZE];
    if (EVP_DigestFinal_ex(hash, bytes, NULL) != 1)
        abort();
    struct digest digest;
    for (size_t i = 0; i < DIGEST_DIGITS / 2; i++)
        (void)snprintf(digest.hex + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}

void hash_drop(EVP_MD_CTX **hash)
{
    EVP_MD_CTX_free(*hash);
    *hash = NULL;
}

int digest_from_json(struct span value, struct digest *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer text = {0};
    if (json_type_of(value) != JSON_IS_STRING)
        return error_set(err, EINVAL, "a digest is missing");
    (void)json_read_string(value, &text);
    struct span hex = span_from(buffer_span(&text), strlen(DIGEST_PREFIX));
    if (!span_starts_with(buffer_span(&text), DIGEST_PREFIX) || !is_digest_hex(hex))
        return error_set(err, EINVAL, "%.*s is not a SHA-256 digest", SPAN_FORMAT(value));
    memcpy(out->hex, hex.data, sizeof out->hex);
    return 0;
}

int digest_check(const struct digest *found, const struct digest *expected, struct error *err)
{
    if (strcmp(found->hex, expected->hex) != 0)
        return error_set(err, EBADMSG, "it is corrupt: its digest is sha256:%s, not sha256:%s",
                         found->hex, expected->hex);
    return 0;
}

ssize_t blob_take(struct blob *blob, void *bytes, size_t capacity, struct error *err)
{
    if (blob->size == 0)
        return 0;
    ssize_t got =
        pread(blob->fd, bytes, blob->size < capacity ? blob->size : capacity, (off_t)blob->offset);
    if (got < 0)
        return error_errno(err, "read");
    if (got == 0)
        return error_set(err, EBADMSG, "it is truncated");
    blob->offset += (uint64_t)got;
    blob->size -= (uint64_t)got;
    return got;
}

int blob_digest(struct blob blob, struct digest *out, struct error *err)
{
    AUTO(hash_drop) EVP_MD_CTX *hash = hash_start();
    char chunk[CHUNK_SIZE];
    for (ssize_t got; (got = blob_take(&blob, chunk, sizeof chunk, err)) != 0;) {
        if (got < 0)
            return error_result(err);
        hash_add(hash, chunk, (size_t)got);
    }
    *out = hash_finish(hash);
    return 0;
}

int blob_read_json(struct blob blob, struct buffer *text, struct span *value, struct error *err)
{
    if (blob.size > MAX_DOCUMENT_SIZE)
        return error_set(err, EFBIG, "it is larger than the limit of %zu MiB",
                         MAX_DOCUMENT_SIZE / MIB);
    buffer_truncate(text, 0);
    while (blob.size > 0) {
        ssize_t got = blob_take(&blob, buffer_reserve(text, CHUNK_SIZE), CHUNK_SIZE, err);
        if (got < 0)
            return error_result(err);
        buffer_commit(text, (size_t)got);
    }
    struct json_fault fault;
    if (!json_check(span_without_bom(buffer_span(text)), value, &fault))
        return error_set(err, EBADMSG, "it is not JSON: %s at byte %zu", fault.reason,
                         fault.offset);
    return 0;
}

/* Not every file system has O_TMPFILE. */
int scratch_open(int folder, struct error *err)
{
    AUTO(fd_drop) int fd = openat(folder, "scratch", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(folder, "scratch", 0) < 0)
        return error_errno(err, "make a temporary file");
    return fd_take(&fd);
}
