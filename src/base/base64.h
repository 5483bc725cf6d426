/* Standard base64 (RFC 4648), padded and on one line. */
#pragma once

#include "base/buffer.h"

void base64_encode(struct buffer *out, struct span bytes);
/* False if text is anything but the standard form. */
MUST_USE bool base64_decode(struct buffer *out, struct span text);
