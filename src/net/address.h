/* Host names, addresses and ports, each with one strict spelling. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/socket.h>

#include "base/buffer.h"

#define MAX_HOST_NAME 253

/* Lower case, with no final dot, and nothing that a resolver would read as a number. */
struct host_name {
    char text[MAX_HOST_NAME + 1];
};

/* IPv4 is held in its IPv4-mapped form, so that the two spellings cannot be judged apart. */
struct ip_address {
    uint8_t bytes[16];
};

struct ip_range {
    struct ip_address first;
    unsigned bits; /* of the 128, also for IPv4 */
};

/* A name, or if that is empty an address. */
struct destination {
    struct host_name name;
    struct ip_address address;
    uint16_t port;
};

MUST_USE bool host_name_parse(struct span text, struct host_name *out);
/* Whether name is a subdomain of parent, at any depth. */
bool host_name_is_under(const char *name, const char *parent);

MUST_USE bool ip_parse(struct span text, struct ip_address *out);
struct ip_address ip_from_v4(uint32_t host_order);
MUST_USE bool ip_from_socket(const struct sockaddr *address, struct ip_address *out);
socklen_t ip_to_socket(struct ip_address address, uint16_t port, struct sockaddr_storage *out);
bool ip_is_v4(struct ip_address address);
/* In host byte order. */
uint32_t ip_v4(struct ip_address address);
bool ip_equals(struct ip_address left, struct ip_address right);
/* IPv6 goes in brackets if a port is to follow. */
void ip_write(struct buffer *out, struct ip_address address, bool before_port);

/* ADDRESS or ADDRESS/BITS. False if the address has bits set beyond the prefix. */
MUST_USE bool ip_range_parse(struct span text, struct ip_range *out);
/* No IPv6 range holds an IPv4 address. */
bool ip_range_has(struct ip_range range, struct ip_address address);
bool ip_range_covers(struct ip_range outer, struct ip_range inner);

/* 1 to 65535, in plain decimal. */
MUST_USE bool port_parse(struct span text, uint16_t *out);
/* Parts HOST, HOST:PORT, [IPV6]:PORT or a bare IPv6 address. port is empty if there is none. */
MUST_USE bool host_port_split(struct span text, struct span *host, struct span *port);

/* A name or an address, without a port. */
MUST_USE bool destination_parse(struct span host, uint16_t port, struct destination *out);
/* HOST:PORT, or HOST alone if the port is zero. */
void destination_write(struct buffer *out, const struct destination *destination);
