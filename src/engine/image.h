/*
 * Getting an image. It is a run of hutch-image, in a sandbox whose guest is root and that has a
 * writable folder at GUEST_DRAFT. An uploaded archive lies there as IMAGE_ARCHIVE.
 */
#pragma once

#include "engine/run.h"
#include "guest/image/order.h"

/* The operator's registry logins. */
struct registry_logins;

/* Reads the calling user's files, so it comes before privileges are shed. */
struct registry_logins *registry_logins_open(void);
void registry_logins_drop(struct registry_logins **logins);

struct image_order {
    const char *reference;    /* to pull; NULL unpacks IMAGE_ARCHIVE */
    struct span known_layers; /* a list of the digests that need no unpacking */
    uint64_t max_bytes;       /* of all layers, unpacked */
};

/* Adds the registry's "host:port" to the list. The error says how to spell a reference. */
int image_reference_check(const char *reference, struct buffer *hosts, struct error *err);

/*
 * Fills in the command and input. The run prints its progress, and fails with a message fit
 * for the user as the last line of stderr, or leaves each new layer as a folder in GUEST_DRAFT,
 * named by its digest and in the form that overlayfs reads with userxattr, and returns
 *   {"digest": "sha256:...", "layers": [digest, ...], "env": ["NAME=value", ...],
 *    "workdir": text, "bytes": number}
 * where workdir is absolute or empty, and bytes counts only the new layers. No layer is repeated.
 * A layer's digest is the SHA-256 of its uncompressed tar, as 64 hex digits; the lowest is first.
 */
void image_write_request(const struct registry_logins *logins, const struct image_order *order,
                         struct run_request *out);
