#include "net/special.h"

#include <string.h>

#define V4(a, b, c, d, bits)                                                                       \
    {                                                                                              \
        {{[10] = 0xFF, 0xFF, a, b, c, d}}, 96 + (bits)                                             \
    }
#define V6(bits, ...)                                                                              \
    {                                                                                              \
        {{__VA_ARGS__}}, bits                                                                      \
    }

/* IANA's special-purpose registries, less the documentation ranges, which lead nowhere. */
static const struct special_range special_ranges[] = {
    {V4(0, 0, 0, 0, 8), SPECIAL_RESERVED},
    {V4(10, 0, 0, 0, 8), SPECIAL_PRIVATE},
    {V4(100, 64, 0, 0, 10), SPECIAL_PRIVATE},
    {V4(100, 100, 100, 200, 32), SPECIAL_METADATA}, /* Alibaba Cloud */
    {V4(127, 0, 0, 0, 8), SPECIAL_LOOPBACK},
    {V4(168, 63, 129, 16, 32), SPECIAL_METADATA}, /* Azure */
    {V4(169, 254, 0, 0, 16), SPECIAL_LINK_LOCAL},
    {V4(169, 254, 169, 254, 32), SPECIAL_METADATA},
    {V4(169, 254, 170, 0, 24), SPECIAL_METADATA}, /* AWS containers' credentials */
    {V4(172, 16, 0, 0, 12), SPECIAL_PRIVATE},
    {V4(192, 0, 0, 0, 24), SPECIAL_RESERVED},
    {V4(192, 88, 99, 0, 24), SPECIAL_RESERVED},
    {V4(192, 168, 0, 0, 16), SPECIAL_PRIVATE},
    {V4(198, 18, 0, 0, 15), SPECIAL_RESERVED},
    {V4(224, 0, 0, 0, 4), SPECIAL_MULTICAST},
    {V4(240, 0, 0, 0, 4), SPECIAL_RESERVED},
    /* All but 2000::/3. */
    {V6(3, 0x00), SPECIAL_RESERVED},
    {V6(2, 0x40), SPECIAL_RESERVED},
    {V6(1, 0x80), SPECIAL_RESERVED},
    {V6(128, [15] = 1), SPECIAL_LOOPBACK},
    {V6(23, 0x20, 0x01), SPECIAL_RESERVED}, /* Teredo among them */
    {V6(16, 0x20, 0x02), SPECIAL_RESERVED}, /* 6to4 */
    {V6(7, 0xFC), SPECIAL_PRIVATE},
    {V6(32, 0xFD, 0x00, 0x0E, 0xC2), SPECIAL_METADATA},                  /* AWS */
    {V6(128, 0xFD, 0x20, 0x00, 0xCE, [14] = 2, 0x54), SPECIAL_METADATA}, /* Google Cloud */
    {V6(10, 0xFE, 0x80), SPECIAL_LINK_LOCAL},
    {V6(8, 0xFF), SPECIAL_MULTICAST},
};

const struct special_range *special_range_around(struct ip_range range)
{
    const struct special_range *narrowest = NULL;
    for (size_t i = 0; i < COUNT(special_ranges); i++)
        if (ip_range_covers(special_ranges[i].range, range) &&
            (!narrowest || special_ranges[i].range.bits > narrowest->range.bits))
            narrowest = &special_ranges[i];
    return narrowest;
}

const struct special_range *special_range_of(struct ip_address address)
{
    return special_range_around((struct ip_range){address, 128});
}

const char *special_kind_text(enum special_kind kind)
{
    static const char *const texts[] = {
        [SPECIAL_RESERVED] = "a reserved address",
        [SPECIAL_LOOPBACK] = "a loopback address",
        [SPECIAL_PRIVATE] = "a private address",
        [SPECIAL_LINK_LOCAL] = "a link-local address",
        [SPECIAL_MULTICAST] = "a multicast address",
        [SPECIAL_METADATA] = "a cloud metadata address",
    };
    return texts[kind];
}

bool ip_is_loopback(struct ip_address address)
{
    const struct special_range *special = special_range_of(address);
    return special && special->kind == SPECIAL_LOOPBACK;
}

struct ip_address ip_behind_nat64(struct ip_address address)
{
    static const uint8_t prefix[12] = {0x00, 0x64, 0xFF, 0x9B};
    return memcmp(address.bytes, prefix, sizeof prefix) == 0 ? ip_from_v4(ip_v4(address)) : address;
}
