#include "engine/id.h"

#include <stdint.h>
#include <sys/utsname.h>

#include "base/random.h"

static const char alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";
#define RADIX (sizeof alphabet - 1)

/* FNV-1a. */
static uint32_t hash_text(uint32_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = (hash ^ (unsigned char)*text) * 16777619U;
    return hash;
}

struct id id_node_prefix(const char *data_folder)
{
    struct utsname host = {0};
    (void)uname(&host);
    uint32_t hash = hash_text(hash_text(2166136261U, host.nodename), data_folder);
    struct id prefix = {0};
    for (size_t i = 0; i < ID_PREFIX_SIZE; i++, hash /= RADIX)
        prefix.text[i] = alphabet[hash % RADIX];
    return prefix;
}

struct id id_generate(const struct id *node_prefix)
{
    struct id id = *node_prefix;
    random_fill(id.text + ID_PREFIX_SIZE, ID_SIZE - ID_PREFIX_SIZE);
    for (size_t i = ID_PREFIX_SIZE; i < ID_SIZE; i++)
        id.text[i] = alphabet[(unsigned char)id.text[i] % RADIX];
    return id;
}
