/* What policies allow. Nothing here connects anywhere. */
#include "unit.h"

#include "net/permit.h"

static struct network_policy policy_of(const char *list)
{
    struct network_policy policy = {0};
    struct error err;
    if (policy_add_list(&policy, span_of(list), &err) < 0)
        fail_msg("%s", err.text);
    return policy;
}

static struct ip_address ip(const char *text)
{
    struct ip_address address;
    if (!ip_parse(span_of(text), &address))
        fail_msg("%s is not an address", text);
    return address;
}

static bool allows(const char *list, const char *name, const char *address, uint16_t port)
{
    AUTO(policy_drop) struct network_policy policy = policy_of(list);
    return policy_allows(
        &policy, (struct connection_facts){.name = name, .address = ip(address), .port = port});
}

static const char *const not_public[] = {
    "0.0.0.0",
    "0.1.2.3",
    "10.0.0.0",
    "10.255.255.255",
    "100.64.0.0",
    "100.127.255.255",
    "100.100.100.200",
    "127.0.0.1",
    "127.255.0.9",
    "168.63.129.16",
    "169.254.0.1",
    "169.254.169.254",
    "169.254.170.2",
    "172.16.0.0",
    "172.31.255.255",
    "192.0.0.192",
    "192.88.99.1",
    "192.168.0.1",
    "198.18.0.1",
    "198.19.255.255",
    "224.0.0.1",
    "239.255.255.255",
    "240.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "::127.0.0.1",
    "::8.8.8.8",
    "::ffff:127.0.0.1",
    "::ffff:a9fe:a9fe",
    "::ffff:0:10.0.0.1",
    "64:ff9b::10.0.0.1",
    "64:ff9b::a9fe:a9fe",
    "64:ff9b:1::1",
    "100::1",
    "2001::1",
    "2002:7f00:1::1",
    "2002:cb00:7101::1",
    "fc00::1",
    "fd00:ec2::254",
    "fd20:ce::254",
    "fe80::1",
    "fec0::1",
    "ff02::1",
};

static const char *const public[] = {
    "1.0.0.0",
    "9.255.255.255",
    "11.0.0.0",
    "100.63.255.255",
    "100.128.0.0",
    "126.255.255.255",
    "128.0.0.0",
    "169.253.255.255",
    "172.15.255.255",
    "172.32.0.0",
    "192.0.2.1",
    "192.167.255.255",
    "198.17.255.255",
    "198.20.0.0",
    "198.51.100.1",
    "203.0.113.1",
    "223.255.255.255",
    "::ffff:203.0.113.1",
    "64:ff9b::203.0.113.1",
    "2001:db8::1",
    "2001:200::1",
    "2600::1",
};

TEST(nothing_broad_reaches_an_address_that_is_not_public)
{
    static const char broad[] = "public, 0.0.0.0/0, ::/0, 128.0.0.0/1, a.example, *.example";
    for (size_t i = 0; i < COUNT(not_public); i++)
        if (allows(broad, "", not_public[i], 80) || allows(broad, "a.example", not_public[i], 80))
            fail_msg("%s is allowed", not_public[i]);
    for (size_t i = 0; i < COUNT(public); i++)
        if (!allows("public", "", public[i], 80) ||
            !allows("a.example", "a.example", public[i], 1) ||
            !allows("0.0.0.0/0 ::/0", "", public[i], 80) || allows("a.example", "", public[i], 80))
            fail_msg("%s is judged wrongly", public[i]);
}

TEST(off_and_empty_allow_nothing)
{
    assert_false(allows("off", "a.example", "203.0.113.1", 80));
    assert_false(allows(" , ", "", "203.0.113.1", 80));
    assert_false(policy_allows(NULL, (struct connection_facts){.name = "", .port = 80}));
    assert_false(policy_allows_name(NULL, "a.example", 0));
}

TEST(an_entry_within_a_special_range_opens_just_that)
{
    assert_true(allows("10.0.0.0/8", "", "10.1.2.3", 80));
    assert_true(allows("10.1.2.3:80", "", "::ffff:10.1.2.3", 80));
    assert_true(allows("::ffff:10.1.0.0/112", "", "10.1.2.3", 80));
    assert_true(allows("db.example 10.0.0.0/8", "db.example", "10.1.2.3", 80));
    assert_true(allows("public [fd12::/16]:80", "db.example", "fd12::1", 80));
    assert_true(allows("localhost:5432", "", "127.0.0.1", 5432));
    assert_true(allows("localhost:5432", "", "::1", 5432));
    assert_false(allows("localhost:5432", "", "127.0.0.2", 5432));
    assert_false(allows("127.0.0.1:5432", "", "::1", 5432));
    assert_false(allows("10.0.0.0/7", "", "10.1.2.3", 80));
    assert_false(allows("8000::/1", "", "fd12::1", 80));
    assert_false(allows("::/3", "", "127.0.0.1", 80));
    assert_false(allows("10.0.0.0/8", "db.example", "10.1.2.3", 80));
    assert_false(allows("db.example:80 10.0.0.0/8", "db.example", "10.1.2.3", 81));
    assert_false(allows("db.example 10.0.0.0/8:80", "db.example", "10.1.2.3", 81));
}

TEST(a_metadata_address_has_to_be_listed_itself)
{
    assert_true(allows("169.254.0.0/16", "", "169.254.1.1", 80));
    assert_false(allows("169.254.0.0/16", "", "169.254.169.254", 80));
    assert_false(allows("100.64.0.0/10", "", "100.100.100.200", 80));
    assert_false(allows("fc00::/7", "", "fd00:ec2::254", 80));
    assert_true(allows("169.254.169.254", "", "169.254.169.254", 80));
}

TEST(the_hosts_own_public_address_has_to_be_listed_itself)
{
    struct connection_facts facts = {
        .name = "a.example", .address = ip("203.0.113.1"), .port = 80, .is_own_address = true};
    AUTO(policy_drop) struct network_policy policy = policy_of("public a.example 203.0.113.0/24");
    assert_false(policy_allows(&policy, facts));
    assert_int_equal(policy_add(&policy, span_of("203.0.113.1"), &(struct error){0}), 0);
    assert_true(policy_allows(&policy, facts));
}

TEST(a_trusted_name_may_be_private_but_not_metadata)
{
    AUTO(policy_drop) struct network_policy base = policy_of("public");
    AUTO(policy_drop) struct network_policy policy = policy_copy(&base);
    struct error err;
    assert_int_equal(policy_trust(&policy, span_of("Index.Example"), 8080, &err), 0);
    assert_int_equal(policy_trust(&policy, span_of("[fd12::1]"), 443, &err), 0);
    assert_int_equal(policy_trust(&policy, span_of("localhost"), 4873, &err), 0);
    assert_int_equal(policy_trust(&policy, span_of("*.example"), 443, &err), -EINVAL);
    struct connection_facts facts = {
        .name = "index.example", .address = ip("127.0.0.1"), .port = 8080};
    assert_true(policy_allows(&policy, facts));
    assert_false(policy_allows(&base, facts));
    facts.port = 8081;
    assert_false(policy_allows(&policy, facts));
    facts.port = 8080;
    facts.address = ip("169.254.169.254");
    assert_false(policy_allows(&policy, facts));
    AUTO(buffer_drop) struct buffer text = {0};
    policy_write(&text, &policy);
    assert_text(&text, "public,index.example:8080,[fd12::1]:443,localhost:4873");
    assert_int_equal(rule_loopback_ports(&policy.rules[3]), 1);
}

TEST(names_match_on_label_boundaries)
{
    AUTO(policy_drop)
    struct network_policy policy = policy_of("Api.Example.COM., *.cdn.example:8000-8002");
    assert_true(policy_allows_name(&policy, "api.example.com", 1));
    assert_true(policy_allows_name(&policy, "a.b.cdn.example", 8000));
    assert_true(policy_allows_name(&policy, "a.cdn.example", 8002));
    assert_true(policy_allows_name(&policy, "a.cdn.example", 0));
    assert_false(policy_allows_name(&policy, "a.cdn.example", 7999));
    assert_false(policy_allows_name(&policy, "a.cdn.example", 8003));
    static const char *const others[] = {"cdn.example",      "xcdn.example",      "a.cdn.example.x",
                                         "xapi.example.com", "x.api.example.com", "example.com"};
    for (size_t i = 0; i < COUNT(others); i++)
        assert_false(policy_allows_name(&policy, others[i], 0));
}

TEST(malformed_entries_are_refused_with_advice)
{
    static const char *const cases[][2] = {
        {"https://a.example", "without a scheme"},
        {"a.example/x", "no path"},
        {"10.0.0.1/8", "first address"},
        {"10.0.0.0/33", "prefix length"},
        {"10.0.0.0/", "prefix length"},
        {"a.example:0", "1 to 65535"},
        {"a.example:65536", "1 to 65535"},
        {"a.example:9-8", "1 to 65535"},
        {"a.example:80-", "1 to 65535"},
        {"a.example:+80", "1 to 65535"},
        {"a.example:", "give public"},
        {"*", "give public"},
        {"a.*.example", "give public"},
        {"*a.example", "give public"},
        {"a..example", "give public"},
        {"a.example..", "give public"},
        {"-a", "give public"},
        {"0x7f.1", "give public"},
        {"2130706433", "give public"},
        {"127.1", "give public"},
        {"0177.0.0.1", "give public"},
        {"0X7F000001", "give public"},
        {"127.0.0.1.", "give public"},
        {"[a.example]:80", "give public"},
        {"fe80::1%lo", "give public"},
        {"b\xC3\xBC"
         "cher.example",
         "xn--"},
        {"off,public", "off by itself"},
        {"true", "off by itself"},
        {"localhost", "localhost:5432"},
        {"localhost:1-32,127.0.0.1:99", "32 loopback ports"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        AUTO(policy_drop) struct network_policy policy = {0};
        struct error err;
        if (policy_add_list(&policy, span_of(cases[i][0]), &err) == 0)
            fail_msg("%s is accepted", cases[i][0]);
        assert_mentions(err.text, cases[i][1]);
    }
    struct network_policy policy = {0};
    assert_true(policy_add(&policy, (struct span){"a.example\0.b", 12}, &(struct error){0}) < 0);
    assert_true(policy_add(&policy, (struct span){"10.0.0.1\0", 9}, &(struct error){0}) < 0);
}

static bool narrows(const char *list, const char *asked)
{
    AUTO(policy_drop) struct network_policy policy = policy_of(list);
    AUTO(policy_drop) struct network_policy narrower = policy_of(asked);
    return !policy_excess(&policy, &narrower);
}

TEST(a_request_may_only_narrow)
{
    assert_true(narrows("off", "off"));
    assert_true(narrows("public", "public:443 a.example *.b.example 203.0.113.0/24 0.0.0.0/0"));
    assert_true(narrows("*.example", "a.example:443 *.example *.b.example"));
    assert_true(narrows("a.example:80 a.example:81-90", "a.example:80-85 a.example"));
    assert_true(narrows("10.0.0.0/8 127.0.0.1:5432", "10.1.0.0/16:80 localhost:5432"));
    assert_false(narrows("off", "a.example"));
    assert_false(narrows("a.example 0.0.0.0/0", "public"));
    assert_false(narrows("public", "10.0.0.1"));
    assert_false(narrows("public", "localhost:80"));
    assert_false(narrows("a.example", "*.a.example"));
    assert_false(narrows("*.a.example", "a.example"));
    assert_false(narrows("*.a.example", "*.example"));
    assert_false(narrows("a.example:80 a.example:82", "a.example:80-82"));
    assert_false(narrows("10.1.0.0/16", "10.0.0.0/8"));
    assert_false(narrows("169.254.0.0/16", "169.254.169.254"));
}

/* An empty reason if the connection is permitted. */
static struct objection objection_to(const char *list, const char *asked, const char *host,
                                     const char *address)
{
    AUTO(policy_drop) struct network_policy allowed = policy_of(list);
    AUTO(policy_drop) struct network_policy narrowed = policy_of(asked);
    AUTO(permit_drop) struct permit permit = permit_of(&allowed, asked ? &narrowed : NULL);
    struct destination to;
    struct objection why = {0};
    assert_true(destination_parse(span_of(host), 80, &to));
    bool permitted = permit_address(&permit, &to, ip(address), false, &why);
    assert_int_equal(permitted, !why.reason[0]);
    return why;
}

TEST(both_lists_must_agree_and_the_fix_names_the_one_that_does_not)
{
    static const char list[] = "public 10.0.0.0/8";
    assert_string_equal(objection_to(list, NULL, "db.example", "10.0.0.5").reason, "");
    assert_string_equal(objection_to(list, "db.example", "db.example", "10.0.0.5").reason, "");
    assert_string_equal(objection_to(list, "public", "db.example", "10.0.0.5").fix,
                        "add db.example:80 to the request's network");
    assert_string_equal(objection_to(list, "off", "a.example", "203.0.113.1").fix,
                        "add a.example:80 to the request's network");
    assert_string_equal(objection_to("b.example", "b.example", "a.example", "203.0.113.1").fix,
                        "add a.example:80 to the setting network, and to the request's network");

    struct objection why = objection_to(list, "a.example", "a.example", "169.254.169.254");
    assert_string_equal(why.reason, "it resolves to 169.254.169.254, a cloud metadata address");
    why = objection_to("public", NULL, "a.example", "fd12::1");
    assert_string_equal(why.fix, "add [fd12::1]:80 to the setting network");
    why = objection_to("public", NULL, "192.168.0.1", "192.168.0.1");
    assert_string_equal(why.reason, "it is a private address");
}

TEST(the_entry_that_a_fix_names_does_allow_the_connection)
{
    for (size_t i = 0; i < COUNT(not_public); i++) {
        struct objection why = objection_to("a.example", NULL, "a.example", not_public[i]);
        AUTO(buffer_drop) struct buffer list = {0};
        buffer_printf(&list, "a.example,%.*s", (int)strcspn(why.fix + 4, " "), why.fix + 4);
        assert_string_equal(objection_to(list.data, NULL, "a.example", not_public[i]).reason, "");
    }
}

RUN_TESTS(cmocka_unit_test(nothing_broad_reaches_an_address_that_is_not_public),
          cmocka_unit_test(off_and_empty_allow_nothing),
          cmocka_unit_test(an_entry_within_a_special_range_opens_just_that),
          cmocka_unit_test(a_metadata_address_has_to_be_listed_itself),
          cmocka_unit_test(the_hosts_own_public_address_has_to_be_listed_itself),
          cmocka_unit_test(a_trusted_name_may_be_private_but_not_metadata),
          cmocka_unit_test(names_match_on_label_boundaries),
          cmocka_unit_test(malformed_entries_are_refused_with_advice),
          cmocka_unit_test(a_request_may_only_narrow),
          cmocka_unit_test(both_lists_must_agree_and_the_fix_names_the_one_that_does_not),
          cmocka_unit_test(the_entry_that_a_fix_names_does_allow_the_connection))
