#include "net/policy.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "net/special.h"

#define ENTRY_FORMS                                                                                \
    "give public, a name (example.com), *.example.com, an address or a CIDR (10.0.0.0/8), each "   \
    "with an optional :PORT or :FIRST-LAST"

static bool parse_ports(struct span text, struct network_rule *rule)
{
    rule->first_port = 1;
    rule->last_port = UINT16_MAX;
    struct span rest = text;
    struct span first;
    if (!span_split(&rest, '-', &first))
        return true;
    return port_parse(first, &rule->first_port) &&
           port_parse(first.size == text.size ? first : rest, &rule->last_port) &&
           rule->first_port <= rule->last_port;
}

/* Yields what is wrong, or NULL. */
static const char *parse_host(struct span host, struct network_rule *rule)
{
    if (ip_range_parse(host, &rule->range)) {
        rule->kind = RULE_ADDRESSES;
        return NULL;
    }
    if (span_contains(host, "/"))
        return "a CIDR is a network's first address and a prefix length, as in 10.1.0.0/16, and "
               "a name takes no path";
    rule->kind = span_starts_with(host, "*.") ? RULE_SUBDOMAINS : RULE_NAME;
    if (!host_name_parse(span_from(host, rule->kind == RULE_SUBDOMAINS ? 2 : 0), &rule->name))
        return ENTRY_FORMS "; write an international name in its xn-- form";
    if (rule->kind == RULE_SUBDOMAINS)
        return NULL;
    if (span_list_has(span_of("off,on,none,all,any,true,false,yes,no"), ',',
                      span_of(rule->name.text)))
        return "the policy is off by itself, or else a list; " ENTRY_FORMS;
    if (strcmp(rule->name.text, "public") == 0)
        rule->kind = RULE_PUBLIC;
    if (strcmp(rule->name.text, "localhost") == 0) {
        rule->kind = RULE_LOCALHOST;
        rule->range = (struct ip_range){ip_from_v4(INADDR_LOOPBACK), 128};
    }
    return NULL;
}

static const char *parse_rule(struct span entry, struct network_rule *rule)
{
    struct span host;
    struct span ports;
    if (span_contains(entry, "://"))
        return "give the host without a scheme or path, as in example.com:443";
    if (!host_port_split(entry, &host, &ports))
        return ENTRY_FORMS;
    if (!parse_ports(ports, rule))
        return "a port is a number from 1 to 65535, or a range such as 8000-8100";
    const char *fault = parse_host(host, rule);
    if (!fault && rule->kind == RULE_LOCALHOST && rule_loopback_ports(rule) == 0)
        return "a sandbox has a loopback of its own, so name the few ports of the host's that "
               "should appear on it, as in localhost:5432";
    return fault;
}

unsigned rule_loopback_ports(const struct network_rule *rule)
{
    unsigned count = rule->last_port - rule->first_port + 1U;
    bool is_loopback = (rule->kind == RULE_ADDRESSES || rule->kind == RULE_LOCALHOST) &&
                       rule->range.bits == 128 && ip_is_v4(rule->range.first) &&
                       ip_is_loopback(rule->range.first);
    return is_loopback && count <= MAX_LOOPBACK_PORTS ? count : 0;
}

static int add_rule(struct network_policy *policy, const struct network_rule *rule,
                    struct error *err)
{
    if (policy->count == MAX_POLICY_RULES)
        return error_set(err, E2BIG, "a network policy takes at most %d entries; use *. or a CIDR",
                         MAX_POLICY_RULES);
    unsigned ports = rule_loopback_ports(rule);
    for (size_t i = 0; ports > 0 && i < policy->count; i++)
        ports += rule_loopback_ports(&policy->rules[i]);
    if (ports > MAX_LOOPBACK_PORTS)
        return error_set(err, E2BIG, "a network policy takes at most %d loopback ports",
                         MAX_LOOPBACK_PORTS);
    APPEND(policy->rules, policy->count) = *rule;
    return 0;
}

int policy_add(struct network_policy *policy, struct span entry, struct error *err)
{
    struct network_rule rule = {0};
    const char *fault = parse_rule(entry, &rule);
    if (fault)
        return error_set(err, EINVAL, "\"%.*s\" is not a network entry: %s", SPAN_FORMAT(entry),
                         fault);
    return add_rule(policy, &rule, err);
}

int policy_add_list(struct network_policy *policy, struct span list, struct error *err)
{
    if (span_is_any_case(span_trim(list), "off"))
        return 0;
    for (struct span words; span_split(&list, ',', &words);)
        for (struct span word; span_split(&words, ' ', &word);)
            if (span_trim(word).size > 0 && policy_add(policy, span_trim(word), err) < 0)
                return error_result(err);
    return 0;
}

int policy_trust(struct network_policy *policy, struct span host, uint16_t port, struct error *err)
{
    if (span_starts_with(host, "[") && span_ends_with_any_case(host, "]"))
        host = (struct span){host.data + 1, host.size - 2};
    struct destination to;
    if (port == 0 || !destination_parse(host, port, &to))
        return error_set(err, EINVAL, "\"%.*s\" is not a host name or an address",
                         SPAN_FORMAT(host));
    struct network_rule rule = {.kind = to.name.text[0] ? RULE_NAME : RULE_ADDRESSES,
                                .name = to.name,
                                .range = {to.address, 128},
                                .first_port = port,
                                .last_port = port,
                                .trusted = true};
    if (strcmp(to.name.text, "localhost") == 0)
        (void)parse_host(host, &rule);
    return add_rule(policy, &rule, err);
}

struct network_policy policy_copy(const struct network_policy *policy)
{
    if (policy_is_off(policy))
        return (struct network_policy){.setting = policy_setting(policy)};
    size_t size = policy->count * sizeof *policy->rules;
    return (struct network_policy){memcpy(memory_zeroed(size), policy->rules, size), policy->count,
                                   policy->setting};
}

void policy_drop(struct network_policy *policy)
{
    free(policy->rules);
    *policy = (struct network_policy){0};
}

bool policy_is_off(const struct network_policy *policy)
{
    return !policy || policy->count == 0;
}

const char *policy_setting(const struct network_policy *policy)
{
    return policy && policy->setting ? policy->setting : "network";
}

static bool has_every_port(const struct network_rule *rule)
{
    return rule->first_port == 1 && rule->last_port == UINT16_MAX;
}

static void write_range(struct buffer *out, struct ip_range range, bool before_port)
{
    bool v4 = ip_is_v4(range.first);
    buffer_add_text(out, before_port && !v4 ? "[" : "");
    ip_write(out, range.first, false);
    if (range.bits < 128)
        buffer_printf(out, "/%u", range.bits - (v4 ? 96 : 0));
    buffer_add_text(out, before_port && !v4 ? "]" : "");
}

void rule_write(struct buffer *out, const struct network_rule *rule)
{
    if (rule->kind == RULE_ADDRESSES)
        write_range(out, rule->range, !has_every_port(rule));
    else
        buffer_printf(out, "%s%s", rule->kind == RULE_SUBDOMAINS ? "*." : "", rule->name.text);
    if (rule->first_port == rule->last_port)
        buffer_printf(out, ":%u", rule->first_port);
    else if (!has_every_port(rule))
        buffer_printf(out, ":%u-%u", rule->first_port, rule->last_port);
}

void policy_write(struct buffer *out, const struct network_policy *policy)
{
    if (policy_is_off(policy))
        buffer_add_text(out, "off");
    for (size_t i = 0; policy && i < policy->count; i++) {
        buffer_add_text(out, i > 0 ? "," : "");
        rule_write(out, &policy->rules[i]);
    }
}

void policy_write_json(struct buffer *out, const struct network_policy *policy)
{
    AUTO(buffer_drop) struct buffer text = {0};
    policy_write(&text, policy);
    struct span list = buffer_span(&text);
    if (span_is(list, "off") || span_is(list, "public")) {
        json_write_string(out, list);
        return;
    }
    buffer_add_text(out, "[");
    for (struct span entry; span_split(&list, ',', &entry);) {
        json_write_separator(out);
        json_write_string(out, entry);
    }
    buffer_add_text(out, "]");
}
