/* Where a sandbox may connect. Nothing here touches the network. */
#pragma once

#include "base/error.h"
#include "net/address.h"

#define MAX_POLICY_RULES 1024
/* Ports of the host's loopback that appear on a sandbox's own. */
#define MAX_LOOPBACK_PORTS 32

enum rule_kind { RULE_NAME, RULE_SUBDOMAINS, RULE_ADDRESSES, RULE_LOCALHOST, RULE_PUBLIC };

struct network_rule {
    enum rule_kind kind;
    struct host_name name;
    struct ip_range range; /* for RULE_LOCALHOST, 127.0.0.1; it stands for ::1 as well */
    uint16_t first_port;
    uint16_t last_port;
    bool trusted; /* the name may lead to any address but a metadata service's */
};

/* Zeroed is off, and so is a NULL pointer wherever a policy is only read. */
struct network_policy {
    struct network_rule *rules;
    size_t count;
    const char *setting; /* that it came from, for messages; NULL means "network" */
};

/* Adds one entry, such as "public", "*.example.com:443" or "10.0.0.0/8:8000-8100". */
int policy_add(struct network_policy *policy, struct span entry, struct error *err);
/* Adds "off", which is nothing, or entries parted by commas or spaces. */
int policy_add_list(struct network_policy *policy, struct span list, struct error *err);
/* Adds a name or address (IPv6 with or without brackets) that the operator's own settings give. */
int policy_trust(struct network_policy *policy, struct span host, uint16_t port, struct error *err);
/* The caller drops the copy. */
struct network_policy policy_copy(const struct network_policy *policy);
/* Leaves it off. Suits AUTO(policy_drop). */
void policy_drop(struct network_policy *policy);

bool policy_is_off(const struct network_policy *policy);
const char *policy_setting(const struct network_policy *policy);
void rule_write(struct buffer *out, const struct network_rule *rule);
/* "off", or the entries parted by commas. */
void policy_write(struct buffer *out, const struct network_policy *policy);
/* "off", "public" or an array of entries. */
void policy_write_json(struct buffer *out, const struct network_policy *policy);

/* How many ports the rule puts on a sandbox's loopback: none unless it names an address there. */
unsigned rule_loopback_ports(const struct network_rule *rule);

/* The first entry of narrower that asks for something which policy does not allow, or NULL. */
const struct network_rule *policy_excess(const struct network_policy *policy,
                                         const struct network_policy *narrower);

/* The same as an error, ENONET, that names the setting. */
int policy_check_narrowing(const struct network_policy *policy,
                           const struct network_policy *narrower, struct error *err);

/* False only if no connection that the policy allows can lead to an address in the range. */
bool policy_may_reach(const struct network_policy *policy, struct ip_range range);

/* Whether the name may be looked up for that port, or for some port if that is zero. */
bool policy_allows_name(const struct network_policy *policy, const char *name, uint16_t port);

struct connection_facts {
    const char *name; /* that the address was found under; empty if the guest gave the address */
    struct ip_address address;
    uint16_t port;
    bool is_own_address; /* one of this machine's */
    bool trust_names;    /* for a request's list, which leaves addresses to the operator's */
};

bool policy_allows(const struct network_policy *policy, struct connection_facts facts);
