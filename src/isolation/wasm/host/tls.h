/*
 * The TLS client behind /dev/tls, since CPython for WASI has no OpenSSL of its own. Each opening is
 * one connection's state, and touches no socket: the guest carries the records both ways. A write
 * is one order and its argument, and reads then yield a byte of SSL_ERROR_... and the answer.
 * runtimes/python/hutch_wasm_ssl.py is the other end.
 */
#pragma once

#include "base/buffer.h"

struct tls;

/* Before the lockdown. A host without OpenSSL 3 leaves tls_new returning NULL. */
void tls_load(void);

struct tls *tls_new(void);
void tls_free(struct tls *tls);
/* The answer lasts until the next order. */
const struct buffer *tls_obey(struct tls *tls, struct span order);
