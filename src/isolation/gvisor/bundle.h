/* The OCI configuration that runsc is given. */
#pragma once

#include "isolation/gvisor/briefing.h"

/* Where the guest's root is, in the one that runsc sees. */
#define GUEST_ROOT "/guest"

struct bundle {
    struct briefing briefing;
    struct span arguments;
    struct span variables;
    char **host_paths; /* that the realm shows, ending in NULL */
};

void bundle_write(struct buffer *out, const struct bundle *bundle);
