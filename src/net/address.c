#include "net/address.h"

#include <arpa/inet.h>
#include <string.h>

#define MAX_LABEL 63
#define V4_PREFIX_BITS 96

static const uint8_t v4_prefix[12] = {[10] = 0xFF, [11] = 0xFF};

static bool consists_of(struct span text, const char *alphabet)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == '\0' || !strchr(alphabet, text.data[i]))
            return false;
    return true;
}

/* getaddrinfo reads 2130706433, 0x7f.1 and 0177.1 as addresses. Each ends in such a label. */
static bool is_number(struct span label)
{
    if (span_starts_with(label, "0x"))
        return consists_of(span_from(label, 2), "0123456789abcdef");
    return consists_of(label, "0123456789");
}

bool host_name_parse(struct span text, struct host_name *out)
{
    if (text.size > 0 && text.data[text.size - 1] == '.')
        text.size--;
    if (text.size == 0 || text.size > MAX_HOST_NAME || text.data[text.size - 1] == '.')
        return false;
    struct host_name name = {0};
    for (size_t i = 0; i < text.size; i++) {
        char letter = text.data[i];
        name.text[i] = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
    }
    struct span label = {0};
    for (struct span rest = {name.text, text.size}; span_split(&rest, '.', &label);)
        if (label.size == 0 || label.size > MAX_LABEL || label.data[0] == '-' ||
            !consists_of(label, "abcdefghijklmnopqrstuvwxyz0123456789-_"))
            return false;
    if (is_number(label))
        return false;
    *out = name;
    return true;
}

bool host_name_is_under(const char *name, const char *parent)
{
    size_t size = strlen(name);
    size_t tail = strlen(parent);
    return size > tail + 1 && name[size - tail - 1] == '.' &&
           strcmp(name + size - tail, parent) == 0;
}

struct ip_address ip_from_v4(uint32_t host_order)
{
    struct ip_address address;
    uint32_t wire = htonl(host_order);
    memcpy(address.bytes, v4_prefix, sizeof v4_prefix);
    memcpy(address.bytes + sizeof v4_prefix, &wire, sizeof wire);
    return address;
}

bool ip_parse(struct span text, struct ip_address *out)
{
    char copy[INET6_ADDRSTRLEN] = "";
    if (text.size == 0 || text.size >= sizeof copy || span_has_nul(text))
        return false;
    memcpy(copy, text.data, text.size);
    struct in_addr v4;
    if (inet_pton(AF_INET, copy, &v4) != 1)
        return inet_pton(AF_INET6, copy, out->bytes) == 1;
    *out = ip_from_v4(ntohl(v4.s_addr));
    return true;
}

bool ip_from_socket(const struct sockaddr *address, struct ip_address *out)
{
    if (address && address->sa_family == AF_INET)
        *out = ip_from_v4(ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr));
    else if (address && address->sa_family == AF_INET6)
        memcpy(out->bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof out->bytes);
    else
        return false;
    return true;
}

socklen_t ip_to_socket(struct ip_address address, uint16_t port, struct sockaddr_storage *out)
{
    if (ip_is_v4(address)) {
        struct sockaddr_in v4 = {.sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr.s_addr = htonl(ip_v4(address))};
        memcpy(out, &v4, sizeof v4);
        return sizeof v4;
    }
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&v6.sin6_addr, address.bytes, sizeof address.bytes);
    memcpy(out, &v6, sizeof v6);
    return sizeof v6;
}

bool ip_is_v4(struct ip_address address)
{
    return memcmp(address.bytes, v4_prefix, sizeof v4_prefix) == 0;
}

uint32_t ip_v4(struct ip_address address)
{
    uint32_t wire;
    memcpy(&wire, address.bytes + sizeof v4_prefix, sizeof wire);
    return ntohl(wire);
}

bool ip_equals(struct ip_address left, struct ip_address right)
{
    return memcmp(left.bytes, right.bytes, sizeof left.bytes) == 0;
}

void ip_write(struct buffer *out, struct ip_address address, bool before_port)
{
    char text[INET6_ADDRSTRLEN] = "";
    bool v4 = ip_is_v4(address);
    (void)inet_ntop(v4 ? AF_INET : AF_INET6, address.bytes + (v4 ? sizeof v4_prefix : 0), text,
                    sizeof text);
    buffer_printf(out, before_port && !v4 ? "[%s]" : "%s", text);
}

static bool parse_decimal(struct span text, unsigned most, unsigned *out)
{
    if (text.size == 0 || text.size > 5 || !consists_of(text, "0123456789") ||
        (text.size > 1 && text.data[0] == '0'))
        return false;
    *out = 0;
    for (size_t i = 0; i < text.size; i++)
        *out = *out * 10 + (unsigned)(text.data[i] - '0');
    return *out <= most;
}

static struct ip_address keep_bits(struct ip_address address, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof address.bytes; i++)
        address.bytes[i] &= (uint8_t)(i == bits / 8 ? 0xFF00 >> (bits % 8) : 0);
    return address;
}

bool ip_range_parse(struct span text, struct ip_range *out)
{
    struct span rest = text;
    struct span address;
    struct ip_range range = {.bits = 128};
    if (!span_split(&rest, '/', &address) || !ip_parse(address, &range.first))
        return false;
    if (address.size < text.size) {
        unsigned implied = span_contains(address, ":") ? 0 : V4_PREFIX_BITS;
        if (!parse_decimal(rest, 128 - implied, &range.bits))
            return false;
        range.bits += implied;
    }
    if (!ip_equals(keep_bits(range.first, range.bits), range.first))
        return false;
    *out = range;
    return true;
}

bool ip_range_has(struct ip_range range, struct ip_address address)
{
    return ip_is_v4(range.first) == ip_is_v4(address) &&
           ip_equals(keep_bits(address, range.bits), range.first);
}

bool ip_range_covers(struct ip_range outer, struct ip_range inner)
{
    return outer.bits <= inner.bits && ip_range_has(outer, inner.first);
}

bool port_parse(struct span text, uint16_t *out)
{
    unsigned number = 0;
    if (!parse_decimal(text, UINT16_MAX, &number) || number == 0)
        return false;
    *out = (uint16_t)number;
    return true;
}

bool host_port_split(struct span text, struct span *host, struct span *port)
{
    *host = text;
    *port = span_of("");
    if (span_starts_with(text, "[")) {
        const char *end = memchr(text.data, ']', text.size);
        if (!end)
            return false;
        *host = (struct span){text.data + 1, (size_t)(end - text.data) - 1};
        struct span rest = span_from(text, host->size + 2);
        *port = span_from(rest, 1);
        return span_contains(*host, ":") &&
               (rest.size == 0 || (rest.data[0] == ':' && port->size > 0));
    }
    const char *colon = text.size > 0 ? memchr(text.data, ':', text.size) : NULL;
    if (!colon || colon != memrchr(text.data, ':', text.size))
        return true;
    host->size = (size_t)(colon - text.data);
    *port = span_from(text, host->size + 1);
    return port->size > 0;
}

bool destination_parse(struct span host, uint16_t port, struct destination *out)
{
    *out = (struct destination){.port = port};
    return ip_parse(host, &out->address) || host_name_parse(host, &out->name);
}

void destination_write(struct buffer *out, const struct destination *destination)
{
    if (destination->name.text[0])
        buffer_add_text(out, destination->name.text);
    else
        ip_write(out, destination->address, destination->port != 0);
    if (destination->port)
        buffer_printf(out, ":%u", destination->port);
}
