/* The isolations that there are, and what one may be able to do. */
#pragma once

#include "base/error.h"
#include "base/span.h"

enum isolation_kind {
    ISOLATION_USUAL, /* in a request: whichever the setting `isolation` names */
    ISOLATION_NATIVE,
    ISOLATION_GVISOR,
    ISOLATION_WASM,
    ISOLATION_COUNT
};

#define ISOLATION_CHOICES "native|gvisor|wasm"

/* Every isolation runs Python. */
enum ability {
    ABILITY_JAVASCRIPT = 1 << 0,
    ABILITY_PROGRAMS = 1 << 1, /* bash, and any other program of the environment */
    ABILITY_IMAGES = 1 << 2,
    ABILITY_LASTING = 1 << 3, /* long-lived sandboxes, and all that they hold */
    ABILITY_NETWORK = 1 << 4,
    ABILITY_ALL = (1 << 5) - 1,
};

/* Not for ISOLATION_USUAL. */
const struct isolation_class *isolation_class_of(enum isolation_kind kind);
const char *isolation_name(enum isolation_kind kind);
/* Fails with EINVAL, in words that list the choices. */
int isolation_find(struct span name, enum isolation_kind *out, struct error *err);

/* Of one ability: "javascript" for the API, and "run JavaScript" for a sentence. */
const char *ability_name(enum ability ability);
const char *ability_phrase(enum ability ability);
