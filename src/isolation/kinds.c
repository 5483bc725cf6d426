#include "isolation/isolation.h"

static const struct isolation_class *const classes[ISOLATION_COUNT] = {
    [ISOLATION_NATIVE] = &native_isolation,
    [ISOLATION_GVISOR] = &gvisor_isolation,
    [ISOLATION_WASM] = &wasm_isolation,
};

/* In the order of their bits. */
static const struct {
    const char *name;
    const char *phrase;
} abilities[] = {
    {"javascript", "run JavaScript"}, {"programs", "run bash or other programs"},
    {"images", "run an image"},       {"sandboxes", "keep a long-lived sandbox"},
    {"network", "reach the network"},
};
_Static_assert(ABILITY_ALL == (1 << COUNT(abilities)) - 1, "each ability has its words");

const struct isolation_class *isolation_class_of(enum isolation_kind kind)
{
    return classes[kind];
}

const char *isolation_name(enum isolation_kind kind)
{
    return classes[kind]->name;
}

int isolation_find(struct span name, enum isolation_kind *out, struct error *err)
{
    for (enum isolation_kind kind = ISOLATION_NATIVE; kind < ISOLATION_COUNT; kind++)
        if (span_is(name, isolation_name(kind))) {
            *out = kind;
            return 0;
        }
    return error_set(err, EINVAL, "\"%.*s\" is not an isolation; use native, gvisor or wasm",
                     SPAN_FORMAT(name));
}

const char *ability_name(enum ability ability)
{
    return abilities[__builtin_ctz(ability)].name;
}

const char *ability_phrase(enum ability ability)
{
    return abilities[__builtin_ctz(ability)].phrase;
}
