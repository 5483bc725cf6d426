#include "isolation/native/template/v8_random.h"

#include "base/random.h"
#include "isolation/native/template/mappings.h"

#define MAX_DRAWS 2000000

/* MurmurHash3's finaliser. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 33) * 0xFF51AFD7ED558CCDULL;
    value = (value ^ value >> 33) * 0xC4CEB9FE1A85EC53ULL;
    return value ^ value >> 33;
}

/* Whether xorshift128+ reaches this state from its seed, which no other 128 bits do by chance. */
static bool follows_from_seed(const struct v8_generator *candidate)
{
    uint64_t older = mix((uint64_t)candidate->first_seed);
    uint64_t newer = mix(~older);
    for (int draws = 0; draws < MAX_DRAWS; draws++) {
        if (older == candidate->state[0] && newer == candidate->state[1])
            return true;
        uint64_t next = older ^ older << 23;
        older = newer;
        newer ^= next ^ next >> 17 ^ newer >> 26;
    }
    return false;
}

int v8_random_locate(int32_t seed, struct v8_generators *out, struct error *err)
{
    AUTO(buffer_drop) struct buffer maps = {0};
    if (mappings_read(&maps, err) < 0)
        return error_result(err);
    out->count = 0;
    struct span rest = buffer_span(&maps);
    for (struct mapping mapping; mappings_next(&rest, &mapping);) {
        if (!span_ends_with_any_case(mapping.line, "[heap]"))
            continue;
        for (char *at = mapping.start; at + sizeof(struct v8_generator) <= mapping.end;
             at += sizeof(uint64_t)) {
            struct v8_generator *candidate = (void *)at;
            if (candidate->first_seed != seed || !follows_from_seed(candidate))
                continue;
            if (out->count < COUNT(out->found))
                out->found[out->count++] = candidate;
        }
    }
    if (out->count == 0 || out->count == COUNT(out->found))
        return error_set(err, ENOTSUP,
                         "this Node's random generator cannot be reseeded after a fork");
    return 0;
}

void v8_random_reseed(const struct v8_generators *generators)
{
    for (size_t i = 0; i < generators->count; i++)
        random_fill(generators->found[i]->state, sizeof generators->found[i]->state);
}
