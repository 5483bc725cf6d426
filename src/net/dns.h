/* Just enough of DNS (RFC 1035) for a stub that answers from memory and forwards nothing. */
#pragma once

#include "net/address.h"

#define DNS_MAX_MESSAGE 512

enum { DNS_TYPE_A = 1, DNS_TYPE_AAAA = 28 };
enum dns_code { DNS_NO_ERROR = 0, DNS_NO_SUCH_NAME = 3 };

struct dns_query {
    struct span message;   /* up to the end of its question */
    struct host_name name; /* empty if what was asked for is not a host name */
    uint16_t type;
};

/* False for anything but a standard query with one question, of the class IN. */
MUST_USE bool dns_query_parse(struct span message, struct dns_query *out);
/* Carries an A record if address, in host byte order, is not zero. Returns the size. */
size_t dns_write_reply(const struct dns_query *query, enum dns_code code, uint32_t address,
                       uint8_t out[DNS_MAX_MESSAGE]);
