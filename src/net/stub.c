#include "net/stub.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "isolation/sockets.h"

#define STAND_IN_MASK 0xFFFE0000U
#define FIRST_STAND_IN (SANDBOX_ADDRESS + 1)
/* Far more than there are names, so that an address is long forgotten before it is used again. */
#define STAND_IN_COUNT (127 * MAX_STUB_NAMES)

static uint64_t oldest(const struct stub *stub)
{
    return stub->given > MAX_STUB_NAMES ? stub->given - MAX_STUB_NAMES : 0;
}

static uint32_t stand_in_for(struct stub *stub, const char *name)
{
    uint64_t serial = oldest(stub);
    while (serial < stub->given && strcmp(stub->names[serial % MAX_STUB_NAMES], name) != 0)
        serial++;
    if (serial == stub->given) {
        if (!stub->names)
            stub->names = memory_zeroed(MAX_STUB_NAMES * sizeof *stub->names);
        char **slot = &stub->names[stub->given++ % MAX_STUB_NAMES];
        free(*slot);
        *slot = span_copy(span_of(name));
    }
    return FIRST_STAND_IN + (uint32_t)(serial % STAND_IN_COUNT);
}

bool stub_destination(const struct stub *stub, uint32_t address, uint16_t port,
                      struct destination *out)
{
    *out = (struct destination){.address = ip_from_v4(address), .port = port};
    if ((address & STAND_IN_MASK) != (SANDBOX_ADDRESS & STAND_IN_MASK))
        return true;
    uint32_t index = address - FIRST_STAND_IN;
    if (index >= STAND_IN_COUNT)
        return false;
    uint64_t first = oldest(stub);
    uint64_t serial = first + (index + STAND_IN_COUNT - first % STAND_IN_COUNT) % STAND_IN_COUNT;
    return serial < stub->given &&
           host_name_parse(span_of(stub->names[serial % MAX_STUB_NAMES]), &out->name);
}

enum dns_code stub_look_up(struct stub *stub, const struct permit *permit,
                           const struct host_name *name, uint32_t *address, struct stub_answer *out)
{
    const char *text = name->text;
    out->to = (struct destination){.name = *name};
    bool is_local = strcmp(text, "localhost") == 0 || host_name_is_under(text, "localhost");
    if (!text[0] || host_name_is_under(text, "in-addr.arpa") ||
        host_name_is_under(text, "ip6.arpa"))
        return DNS_NO_SUCH_NAME;
    out->refused = !is_local && !permit_name(permit, &out->to, &out->why);
    if (out->refused)
        return DNS_NO_SUCH_NAME;
    if (address)
        *address = is_local ? INADDR_LOOPBACK : stand_in_for(stub, text);
    return DNS_NO_ERROR;
}

void stub_answer(struct stub *stub, const struct permit *permit, struct span message,
                 struct stub_answer *out)
{
    struct dns_query query;
    out->size = 0;
    out->refused = false;
    if (!dns_query_parse(message, &query))
        return;
    uint32_t address = 0;
    enum dns_code code =
        stub_look_up(stub, permit, &query.name, query.type == DNS_TYPE_A ? &address : NULL, out);
    out->size = dns_write_reply(&query, code, address, out->reply);
}

void stub_drop(struct stub *stub)
{
    for (size_t i = 0; stub->names && i < MAX_STUB_NAMES; i++)
        free(stub->names[i]);
    free(stub->names);
    *stub = (struct stub){0};
}
