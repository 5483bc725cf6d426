/* A sandbox's name server. Each allowed name gets a stand-in address; none is resolved. */
#pragma once

#include "net/dns.h"
#include "net/permit.h"

/* Beyond this many, the oldest name loses its address. */
#define MAX_STUB_NAMES 1024

/* Zeroed is empty. */
struct stub {
    char **names;   /* a ring */
    uint64_t given; /* how many have had an address */
};

struct stub_answer {
    uint8_t reply[DNS_MAX_MESSAGE];
    size_t size; /* zero if the message deserves no reply */
    bool refused;
    struct destination to; /* these two only if it was refused */
    struct objection why;
};

void stub_answer(struct stub *stub, const struct permit *permit, struct span message,
                 struct stub_answer *out);
/* The same without DNS's messages. A NULL address asks only whether the name exists. */
enum dns_code stub_look_up(struct stub *stub, const struct permit *permit,
                           const struct host_name *name, uint32_t *address,
                           struct stub_answer *out);
/* Where the guest means to go. False for a stand-in address that stands for nothing (any more). */
bool stub_destination(const struct stub *stub, uint32_t address, uint16_t port,
                      struct destination *out);
void stub_drop(struct stub *stub);
