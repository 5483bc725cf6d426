#include "net/dns.h"

#include <string.h>

#include "net/wire.h"

#define HEADER_SIZE 12
#define MAX_LABEL 63
#define MAX_WIRE_NAME 255
#define CLASS_IN 1
#define TTL_S 60

enum {
    FLAG_REPLY = 0x8000,
    FLAG_OPCODE = 0x7800,
    FLAG_AUTHORITATIVE = 0x0400,
    FLAG_RECURSION_DESIRED = 0x0100,
    FLAG_RECURSION_AVAILABLE = 0x0080,
};

/* Yields the offset after the name, or zero. A first name has nothing to point back to. */
static size_t read_name(struct span message, struct host_name *out)
{
    char text[MAX_WIRE_NAME];
    size_t size = 0;
    bool has_dotted_label = false;
    size_t at = HEADER_SIZE;
    while (at < message.size && message.data[at] != 0) {
        size_t label = (uint8_t)message.data[at++];
        if (label > MAX_LABEL || label > message.size - at || size + label + 1 >= MAX_WIRE_NAME)
            return 0;
        has_dotted_label |= memchr(message.data + at, '.', label) != NULL;
        memcpy(text + size, message.data + at, label);
        text[size + label] = '.';
        size += label + 1;
        at += label;
    }
    if (has_dotted_label || !host_name_parse((struct span){text, size}, out))
        *out = (struct host_name){0};
    return at < message.size ? at + 1 : 0;
}

bool dns_query_parse(struct span message, struct dns_query *out)
{
    const uint8_t *bytes = (const uint8_t *)message.data;
    if (message.size < HEADER_SIZE || wire_get16(bytes + 2) & (FLAG_REPLY | FLAG_OPCODE) ||
        wire_get16(bytes + 4) != 1)
        return false;
    size_t end = read_name(message, &out->name);
    if (end == 0 || message.size - end < 4 || wire_get16(bytes + end + 2) != CLASS_IN)
        return false;
    out->type = wire_get16(bytes + end);
    out->message = (struct span){message.data, end + 4};
    return true;
}

size_t dns_write_reply(const struct dns_query *query, enum dns_code code, uint32_t address,
                       uint8_t out[DNS_MAX_MESSAGE])
{
    size_t size = query->message.size;
    memcpy(out, query->message.data, size);
    wire_put16(out + 2, (uint16_t)((wire_get16(out + 2) & FLAG_RECURSION_DESIRED) | FLAG_REPLY |
                                   FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE | code));
    wire_put16(out + 6, address != 0);
    wire_put32(out + 8, 0);
    if (address == 0)
        return size;
    uint8_t *record = out + size;
    wire_put16(record, 0xC000 | HEADER_SIZE); /* the question's name */
    wire_put16(record + 2, DNS_TYPE_A);
    wire_put16(record + 4, CLASS_IN);
    wire_put32(record + 6, TTL_S);
    wire_put16(record + 10, sizeof address);
    wire_put32(record + 12, address);
    return size + 16;
}
