/* The percent-encoding of URLs (RFC 3986). */
#pragma once

#include "base/buffer.h"

/* A "%" without two hexadecimal digits is copied as it is, and the result is then false. */
bool percent_decode(struct buffer *out, struct span text);
