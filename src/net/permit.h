/* The operator's policy and the request's together, and the words for what they refuse. */
#pragma once

#include "net/policy.h"
#include "net/refused.h"

struct permit {
    struct network_policy allowed;
    struct network_policy narrowed;
    bool is_narrowed;
};

/* Copies both. allowed may be NULL for off, and narrowed for no narrowing. */
struct permit permit_of(const struct network_policy *allowed,
                        const struct network_policy *narrowed);
void permit_drop(struct permit *permit);

/* Whether the host may resolve to->name, for to->port or, if that is zero, for any. */
bool permit_name(const struct permit *permit, const struct destination *to, struct objection *why);
/* Whether to may be reached at the address, which is its own if it has no name. */
bool permit_address(const struct permit *permit, const struct destination *to,
                    struct ip_address address, bool is_own_address, struct objection *why);
