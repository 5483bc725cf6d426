#include "net/permit.h"

#include "net/special.h"

struct permit permit_of(const struct network_policy *allowed, const struct network_policy *narrowed)
{
    return (struct permit){policy_copy(allowed), policy_copy(narrowed), narrowed != NULL};
}

void permit_drop(struct permit *permit)
{
    policy_drop(&permit->allowed);
    policy_drop(&permit->narrowed);
}

/* Names the entry that is missing, and the list or lists that it is missing from. */
static bool advise_entry(const struct permit *permit, const struct destination *entry,
                         bool operator_agrees, bool request_agrees, struct objection *why)
{
    AUTO(buffer_drop) struct buffer text = {0};
    destination_write(&text, entry);
    if (operator_agrees)
        return objection_advise(why, "add %s to the request's network", text.data);
    return objection_advise(why, "add %s to the setting %s%s", text.data,
                            policy_setting(&permit->allowed),
                            request_agrees ? "" : ", and to the request's network");
}

static bool refuse_unlisted(const struct permit *permit, const struct destination *to,
                            bool operator_agrees, bool request_agrees, struct objection *why)
{
    (void)objection_raise(why, "%s",
                          operator_agrees ? "the request's own network list excludes it"
                          : policy_is_off(&permit->allowed)
                              ? "the network is off"
                              : "the network policy does not list it");
    return advise_entry(permit, to, operator_agrees, request_agrees, why);
}

bool permit_name(const struct permit *permit, const struct destination *to, struct objection *why)
{
    bool operator_agrees = policy_allows_name(&permit->allowed, to->name.text, to->port);
    bool request_agrees =
        !permit->is_narrowed || policy_allows_name(&permit->narrowed, to->name.text, to->port);
    return (operator_agrees && request_agrees) ||
           refuse_unlisted(permit, to, operator_agrees, request_agrees, why);
}

bool permit_address(const struct permit *permit, const struct destination *to,
                    struct ip_address address, bool is_own_address, struct objection *why)
{
    if (to->name.text[0] && !permit_name(permit, to, why))
        return false;
    struct connection_facts facts = {.name = to->name.text,
                                     .address = address,
                                     .port = to->port,
                                     .is_own_address = is_own_address};
    bool operator_agrees = policy_allows(&permit->allowed, facts);
    facts.trust_names = true;
    bool request_agrees = !permit->is_narrowed || policy_allows(&permit->narrowed, facts);
    if (operator_agrees && request_agrees)
        return true;

    struct destination entry = {.address = ip_behind_nat64(address), .port = to->port};
    const struct special_range *special = special_range_of(entry.address);
    if (operator_agrees || (!special && !is_own_address))
        return refuse_unlisted(permit, to, operator_agrees, request_agrees, why);
    AUTO(buffer_drop) struct buffer text = {0};
    ip_write(&text, entry.address, false);
    const char *kind =
        special ? special_kind_text(special->kind) : "an address of Hutch's own host";
    if (to->name.text[0])
        (void)objection_raise(why, "it resolves to %s, %s", text.data, kind);
    else
        (void)objection_raise(why, "it is %s", kind);
    return advise_entry(permit, &entry, false, request_agrees, why);
}
