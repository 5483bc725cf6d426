#include "isolation/isolation.h"

static int gvisor_open(UNUSED struct event_base *loop, UNUSED const struct isolation_config *config,
                       UNUSED struct isolation **out, struct error *err)
{
    return error_set(err, ENOENT, "it is not set up; run `hutch setup gvisor`");
}

const struct isolation_class gvisor_isolation = {
    .name = "gvisor",
    .abilities = ABILITY_ALL,
    .open = gvisor_open,
};
