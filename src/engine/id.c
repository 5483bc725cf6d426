#include "engine/id.h"

#include <stdint.h>
#include <string.h>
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

static bool is_plain(struct span text, size_t size)
{
    for (size_t i = 0; i < text.size; i++)
        if ((text.data[i] < 'a' || text.data[i] > 'z') &&
            (text.data[i] < '0' || text.data[i] > '9'))
            return false;
    return text.size == size;
}

bool id_is_well_formed(struct span text)
{
    return is_plain(text, ID_SIZE);
}

int id_parse_node_name(struct span name, struct id *out, struct error *err)
{
    if (!is_plain(name, ID_PREFIX_SIZE))
        return error_set(err, EINVAL,
                         "must be %d lowercase letters or digits, such as n001, not \"%.*s\"",
                         ID_PREFIX_SIZE, SPAN_FORMAT(name));
    *out = (struct id){0};
    memcpy(out->text, name.data, ID_PREFIX_SIZE);
    return 0;
}

struct id id_generate(const struct id *node_prefix)
{
    struct id id = *node_prefix;
    random_fill(id.text + ID_PREFIX_SIZE, ID_SIZE - ID_PREFIX_SIZE);
    for (size_t i = ID_PREFIX_SIZE; i < ID_SIZE; i++)
        id.text[i] = alphabet[(unsigned char)id.text[i] % RADIX];
    return id;
}
