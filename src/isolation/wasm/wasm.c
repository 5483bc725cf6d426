#include "isolation/isolation.h"

static int wasm_open(UNUSED struct event_base *loop, UNUSED const struct isolation_config *config,
                     UNUSED struct isolation **out, struct error *err)
{
    return error_set(err, ENOENT, "it is not set up; run `hutch setup wasm`");
}

const struct isolation_class wasm_isolation = {
    .name = "wasm",
    .abilities = ABILITY_NETWORK,
    .open = wasm_open,
};
