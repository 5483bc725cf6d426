/* The addresses that are not on the public internet. */
#pragma once

#include "net/address.h"

enum special_kind {
    SPECIAL_RESERVED,
    SPECIAL_LOOPBACK,
    SPECIAL_PRIVATE,
    SPECIAL_LINK_LOCAL,
    SPECIAL_MULTICAST,
    SPECIAL_METADATA,
};

struct special_range {
    struct ip_range range;
    enum special_kind kind;
};

/* The narrowest that holds all of range, or NULL. */
const struct special_range *special_range_around(struct ip_range range);
/* NULL for a public address. */
const struct special_range *special_range_of(struct ip_address address);
/* With its article: "a private address". */
const char *special_kind_text(enum special_kind kind);

bool ip_is_loopback(struct ip_address address);
/* The IPv4 address that a NAT64 address leads to. Any other is returned as it is. */
struct ip_address ip_behind_nat64(struct ip_address address);
