/* The first packet of a guest's connection, as the raw socket in its sandbox shows it. */
#pragma once

#include <stdint.h>

#include "base/macros.h"
#include "base/span.h"

/* Enough for the longest IPv4 header and TCP's fixed one. */
#define SYN_MAX_HEADERS 80
#define SYN_RESET_SIZE 20

/* In host byte order. */
struct syn {
    uint32_t from;
    uint32_t to;
    uint16_t from_port;
    uint16_t to_port;
    uint32_t sequence;
};

/* Leaves all other packets in the kernel, bulk data above all. Returns -1 and sets errno. */
int syn_attach_filter(int socket);
/* False unless it opens a connection from the sandbox to somewhere outside. */
MUST_USE bool syn_parse(struct span packet, struct syn *out);
bool syn_has_same_ends(const struct syn *left, const struct syn *right);

/* The TCP segment that refuses it. */
void syn_write_reset(const struct syn *syn, uint8_t out[SYN_RESET_SIZE]);
/* Sends that, so that the guest's connect() fails with ECONNREFUSED. */
void syn_refuse(int socket, const struct syn *syn);
