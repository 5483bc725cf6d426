#pragma once

#include "guest/image/blob.h"
#include "guest/image/budget.h"

/*
 * Unpacks a tar, which may be compressed, into a folder of draft named by its digest. The name
 * appears only once the whole uncompressed tar is known to have that digest.
 */
int layer_unpack(int draft, struct blob blob, const struct digest *digest, struct budget *budget,
                 struct error *err);
