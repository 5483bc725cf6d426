/* What a policy allows. policy.c reads and writes one. */
#include <string.h>

#include "net/policy.h"
#include "net/special.h"

static bool has_port(const struct network_rule *rule, unsigned port)
{
    return rule->first_port <= port && port <= rule->last_port;
}

static bool lists_name(const struct network_rule *rule, const char *name)
{
    return (rule->kind == RULE_NAME && strcmp(name, rule->name.text) == 0) ||
           (rule->kind == RULE_SUBDOMAINS && host_name_is_under(name, rule->name.text));
}

static bool lists_range(const struct network_rule *rule, struct ip_range range)
{
    if (rule->kind == RULE_LOCALHOST && !ip_is_v4(range.first))
        return range.bits == 128 && ip_is_loopback(range.first);
    return (rule->kind == RULE_ADDRESSES || rule->kind == RULE_LOCALHOST) &&
           ip_range_covers(rule->range, range);
}

/* Addresses that are not public count as listed only by an entry that is about their kind. */
static bool allows_range(const struct network_rule *rule, struct ip_range range)
{
    const struct special_range *special = special_range_around(range);
    if (!special)
        return rule->kind == RULE_PUBLIC || lists_range(rule, range);
    return lists_range(rule, range) && rule->range.bits >= special->range.bits;
}

bool policy_allows_name(const struct network_policy *policy, const char *name, uint16_t port)
{
    for (size_t i = 0; policy && i < policy->count; i++) {
        const struct network_rule *rule = &policy->rules[i];
        if ((port == 0 || has_port(rule, port)) &&
            (rule->kind == RULE_PUBLIC || lists_name(rule, name)))
            return true;
    }
    return false;
}

static bool rule_allows(const struct network_rule *rule, struct connection_facts facts)
{
    const struct special_range *special = special_range_of(facts.address);
    if (lists_name(rule, facts.name)) {
        if (facts.trust_names || (!special && !facts.is_own_address))
            return true;
        return rule->trusted && !(special && special->kind == SPECIAL_METADATA);
    }
    if (facts.is_own_address && !special && rule->range.bits < 128)
        return false;
    return allows_range(rule, (struct ip_range){facts.address, 128});
}

bool policy_allows(const struct network_policy *policy, struct connection_facts facts)
{
    if (facts.name[0] && !policy_allows_name(policy, facts.name, facts.port))
        return false;
    facts.address = ip_behind_nat64(facts.address);
    for (size_t i = 0; policy && i < policy->count; i++)
        if (has_port(&policy->rules[i], facts.port) && rule_allows(&policy->rules[i], facts))
            return true;
    return false;
}

static bool may_reach(const struct network_rule *rule, struct ip_range range)
{
    if (rule->kind == RULE_ADDRESSES || rule->kind == RULE_LOCALHOST)
        return ip_range_covers(rule->range, range) || ip_range_covers(range, rule->range) ||
               (rule->kind == RULE_LOCALHOST && ip_is_loopback(range.first));
    return rule->trusted || !special_range_around(range);
}

bool policy_may_reach(const struct network_policy *policy, struct ip_range range)
{
    for (size_t i = 0; policy && i < policy->count; i++)
        if (may_reach(&policy->rules[i], range))
            return true;
    return false;
}

static bool covers_hosts(const struct network_rule *rule, const struct network_rule *asked)
{
    switch (asked->kind) {
    case RULE_ADDRESSES:
    case RULE_LOCALHOST:
        return allows_range(rule, asked->range);
    case RULE_NAME:
        return rule->kind == RULE_PUBLIC || lists_name(rule, asked->name.text);
    case RULE_SUBDOMAINS:
        return rule->kind == RULE_PUBLIC ||
               (rule->kind == RULE_SUBDOMAINS && (strcmp(rule->name.text, asked->name.text) == 0 ||
                                                  lists_name(rule, asked->name.text)));
    case RULE_PUBLIC:
        return rule->kind == RULE_PUBLIC;
    }
    return false;
}

/* An entry with no port asks for whichever ports the policy gives its hosts. */
static bool covers(const struct network_policy *policy, const struct network_rule *asked)
{
    bool any_port = asked->first_port == 1 && asked->last_port == UINT16_MAX;
    for (unsigned port = asked->first_port; port <= asked->last_port;) {
        unsigned next = port;
        for (size_t i = 0; policy && i < policy->count; i++) {
            const struct network_rule *rule = &policy->rules[i];
            if ((any_port || (has_port(rule, port) && rule->last_port >= next)) &&
                covers_hosts(rule, asked))
                next = (any_port ? UINT16_MAX : rule->last_port) + 1U;
        }
        if (next == port)
            return false;
        port = next;
    }
    return true;
}

const struct network_rule *policy_excess(const struct network_policy *policy,
                                         const struct network_policy *narrower)
{
    for (size_t i = 0; narrower && i < narrower->count; i++)
        if (!covers(policy, &narrower->rules[i]))
            return &narrower->rules[i];
    return NULL;
}

int policy_check_narrowing(const struct network_policy *policy,
                           const struct network_policy *narrower, struct error *err)
{
    const struct network_rule *excess = policy_excess(policy, narrower);
    if (!excess)
        return 0;
    AUTO(buffer_drop) struct buffer entry = {0};
    rule_write(&entry, excess);
    return error_set(
        err, ENONET,
        "%s is more than this server allows; ask for less, or add it to the setting %s", entry.data,
        policy_setting(policy));
}
