/* The parsers that read a guest's, a caller's or a proxy's bytes, against mutated input. */
#include "unit.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <regex.h>
#include <resolv.h>
#include <unistd.h>

#include "base/memory.h"
#include "isolation/sockets.h"
#include "net/proxy.h"
#include "net/stub.h"
#include "net/syn.h"

#define ROUNDS 20000

static void span_drop(struct span *span)
{
    free((void *)span->data);
}

/* Like mutate, but for any bytes, and it may also cut the end off. */
static struct span garble(uint64_t *seed, struct span sample)
{
    static const char likely[] = ".:*/-_[]@%, \r\n\0\1\77\100\3000123456789xXaAfF";
    char draft[1024];
    size_t size = sample.size;
    memcpy(draft, sample.data, size);
    for (uint32_t edits = draw(seed, 4); edits > 0 && size > 1; edits--) {
        size_t at = draw(seed, size);
        uint32_t kind = draw(seed, 8);
        if (kind < 2)
            memmove(draft + at, draft + at + 1, --size - at);
        else if (kind < 4)
            memmove(draft + at + 1, draft + at, size++ - at);
        if (kind == 7)
            size = at + 1;
        else if (kind >= 2)
            draft[at] =
                (char)(kind == 6 ? (char)draw(seed, 256) : likely[draw(seed, sizeof likely)]);
    }
    return (struct span){memcpy(memory_zeroed(size), draft, size), size};
}

#define GARBLE_ONE_OF(seed, samples) garble(seed, span_of((samples)[draw(seed, COUNT(samples))]))

static bool matches(const regex_t *pattern, const char *text)
{
    return regexec(pattern, text, 0, NULL, 0) == 0;
}

TEST(host_names_agree_with_a_pattern_and_are_never_numbers)
{
    static const char *const samples[] = {
        "api.Example.com", "a-b_c.d.",
        "0x7f.1",          "2130706433",
        "127.0.0.1",       "0x7f000001",
        "1.2.3.a",         "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.b"};
    regex_t form;
    regex_t number;
    assert_false(regcomp(&form, "^[a-z0-9_][a-z0-9_-]{0,62}(\\.[a-z0-9_][a-z0-9_-]{0,62})*\\.?$",
                         REG_EXTENDED | REG_ICASE | REG_NOSUB));
    assert_false(
        regcomp(&number, "(^|\\.)([0-9]+|0x[0-9a-f]*)\\.?$", REG_EXTENDED | REG_ICASE | REG_NOSUB));
    uint64_t seed = 1;
    unsigned accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(span_drop) struct span text = GARBLE_ONE_OF(&seed, samples);
        AUTO(string_drop) char *copy = span_copy(text);
        struct host_name name;
        bool parsed = host_name_parse(text, &name);
        if (parsed != (!span_has_nul(text) && matches(&form, copy) && !matches(&number, copy)))
            fail_msg("\"%s\" is judged wrongly", copy);
        if (!parsed)
            continue;
        accepted++;
        assert_false(inet_aton(name.text, &(struct in_addr){0}));
        assert_int_equal(strncasecmp(name.text, copy, strlen(name.text)), 0);
        assert_int_equal(strlen(name.text), text.size - (text.data[text.size - 1] == '.'));
    }
    assert_in_range(accepted, ROUNDS / 10, ROUNDS * 9 / 10);
    regfree(&form);
    regfree(&number);
}

TEST(the_longest_name_is_253_bytes)
{
    char text[MAX_HOST_NAME + 2];
    struct host_name name;
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = i % 50 == 49 ? '.' : 'a';
    assert_true(host_name_parse((struct span){text, MAX_HOST_NAME}, &name));
    assert_false(host_name_parse((struct span){text, MAX_HOST_NAME + 1}, &name));
}

TEST(a_policy_reads_back_as_it_was_written)
{
    static const char *const samples[] = {
        "public:443,*.a.example:80-90", "10.0.0.0/8:5432 b.example",
        "[2001:db8::/32]:443,fd12::1",  "localhost:5432",
        "::ffff:10.0.0.0/104",          "[::1]:1-65535"};
    uint64_t seed = 2;
    unsigned accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(span_drop) struct span text = GARBLE_ONE_OF(&seed, samples);
        AUTO(policy_drop) struct network_policy first = {0};
        AUTO(policy_drop) struct network_policy second = {0};
        AUTO(buffer_drop) struct buffer written = {0};
        struct error err;
        if (policy_add_list(&first, text, &err) < 0)
            continue;
        accepted++;
        policy_write(&written, &first);
        assert_int_equal(policy_add_list(&second, buffer_span(&written), &err), 0);
        assert_int_equal(first.count, second.count);
        for (size_t i = 0; i < first.count; i++) {
            assert_int_equal(first.rules[i].kind, second.rules[i].kind);
            assert_string_equal(first.rules[i].name.text, second.rules[i].name.text);
            assert_memory_equal(&first.rules[i].range, &second.rules[i].range,
                                sizeof(struct ip_range));
            assert_int_equal(first.rules[i].first_port, second.rules[i].first_port);
            assert_int_equal(first.rules[i].last_port, second.rules[i].last_port);
        }
        assert_null(policy_excess(&first, &second));
    }
    assert_in_range(accepted, ROUNDS / 10, ROUNDS * 9 / 10);
}

static struct span query_for(const char *name, int type, uint8_t out[DNS_MAX_MESSAGE])
{
    int size = res_mkquery(ns_o_query, name, ns_c_in, type, NULL, 0, NULL, out, DNS_MAX_MESSAGE);
    assert_true(size > 0);
    out[0] = out[1] = 7; /* instead of a random id */
    return (struct span){(const char *)out, (size_t)size};
}

/* As the C library reads it. Yields the address, or zero. */
static uint32_t check_reply(const struct stub_answer *answer, char asked[NS_MAXDNAME])
{
    ns_msg reply;
    ns_rr record;
    uint32_t address = 0;
    assert_int_equal(ns_initparse(answer->reply, (int)answer->size, &reply), 0);
    assert_int_equal(ns_parserr(&reply, ns_s_qd, 0, &record), 0);
    memcpy(asked, record.name, NS_MAXDNAME);
    if (ns_msg_count(reply, ns_s_an) == 0)
        return 0;
    assert_int_equal(ns_parserr(&reply, ns_s_an, 0, &record), 0);
    assert_string_equal(record.name, asked);
    assert_int_equal(record.rdlength, sizeof address);
    memcpy(&address, record.rdata, sizeof address);
    return ntohl(address);
}

static struct permit permit_for(const char *list)
{
    struct permit permit = {0};
    assert_int_equal(policy_add_list(&permit.allowed, span_of(list), &(struct error){0}), 0);
    return permit;
}

TEST(an_address_stands_for_the_name_that_the_c_library_reads_in_the_query)
{
    static const char *const names[] = {"Www.A.example", "b.example", "x\\.a.example"};
    AUTO(permit_drop) struct permit permit = permit_for("*.a.example");
    AUTO(stub_drop) struct stub stub = {0};
    uint64_t seed = 3;
    unsigned answered = 0;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t query[DNS_MAX_MESSAGE];
        AUTO(span_drop)
        struct span message = garble(&seed, query_for(names[round % 3], ns_t_a, query));
        struct stub_answer answer;
        char asked[NS_MAXDNAME];
        stub_answer(&stub, &permit, message, &answer);
        uint32_t address = answer.size > 0 ? check_reply(&answer, asked) : 0;
        if (!address)
            continue;
        answered++;
        struct destination to;
        assert_true(stub_destination(&stub, address, 80, &to));
        assert_int_equal(strcasecmp(to.name.text, asked), 0);
        assert_true(span_ends_with_any_case(span_of(asked), ".a.example"));
    }
    assert_in_range(answered, ROUNDS / 20, ROUNDS / 2);
}

static uint32_t stand_in(struct stub *stub, const struct permit *permit, unsigned number)
{
    AUTO(string_drop) char *name = string_format("n%u.example", number);
    uint8_t query[DNS_MAX_MESSAGE];
    struct stub_answer answer;
    stub_answer(stub, permit, query_for(name, ns_t_a, query), &answer);
    return check_reply(&answer, (char[NS_MAXDNAME]){0});
}

TEST(old_names_lose_their_addresses_and_the_addresses_wrap_round)
{
    AUTO(permit_drop) struct permit permit = permit_for("public");
    AUTO(stub_drop) struct stub stub = {0};
    struct destination to;
    assert_false(stub_destination(&stub, SANDBOX_ADDRESS + 1, 80, &to));
    uint32_t first = stand_in(&stub, &permit, 0);
    for (unsigned number = 1; number < MAX_STUB_NAMES; number++)
        (void)stand_in(&stub, &permit, number);
    assert_int_equal(stand_in(&stub, &permit, 0), first);
    (void)stand_in(&stub, &permit, MAX_STUB_NAMES);
    assert_false(stub_destination(&stub, first, 80, &to));

    stub.given = 127 * MAX_STUB_NAMES - 2;
    for (unsigned number = 5000; number < 5004; number++) {
        AUTO(string_drop) char *name = string_format("n%u.example", number);
        uint32_t address = stand_in(&stub, &permit, number);
        assert_in_range(address, SANDBOX_ADDRESS + 1, 0xC613FFFE);
        assert_true(stub_destination(&stub, address, 80, &to));
        assert_string_equal(to.name.text, name);
    }
}

struct packet {
    struct iphdr ip;
    struct tcphdr tcp;
    uint8_t options[20];
};

static struct packet syn_to(uint32_t address)
{
    return (struct packet){
        .ip = {.version = 4,
               .ihl = 5,
               .protocol = IPPROTO_TCP,
               .saddr = htonl(SANDBOX_ADDRESS),
               .daddr = htonl(address)},
        .tcp = {.source = htons(40000), .dest = htons(443), .seq = htonl(0xFFFFFFFF), .syn = 1}};
}

TEST(the_kernels_filter_passes_every_packet_that_the_parser_takes)
{
    static const uint32_t addresses[] = {0xCB007101, SANDBOX_ADDRESS + 1, SANDBOX_ADDRESS,
                                         0x7F000001};
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair), 0);
    assert_int_equal(syn_attach_filter(pair[1]), 0);
    uint64_t seed = 4;
    unsigned taken = 0;
    for (int round = 0; round < ROUNDS; round++) {
        struct packet sample = syn_to(addresses[round % 4]);
        sample.tcp.ack = round % 3 == 0;
        struct span whole = {(const char *)&sample, sizeof sample};
        AUTO(span_drop) struct span packet = garble(&seed, whole);
        assert_int_equal(send(pair[0], packet.data, packet.size, 0), packet.size);
        bool passed = recv(pair[1], (char[SYN_MAX_HEADERS]){0}, SYN_MAX_HEADERS, 0) > 0;
        struct syn syn;
        bool parsed = syn_parse(packet, &syn);
        taken += parsed;
        assert_true(passed || !parsed);
        if (span_equals(packet, whole)) {
            assert_int_equal(passed, round % 4 < 2 && !sample.tcp.ack);
            assert_int_equal(parsed, passed);
        }
    }
    assert_in_range(taken, ROUNDS / 20, ROUNDS / 2);
    close(pair[0]);
    close(pair[1]);
}

TEST(a_reset_acknowledges_the_syn_and_its_checksum_holds)
{
    struct packet packet = syn_to(0xCB007101);
    struct syn syn;
    assert_true(syn_parse((struct span){(const char *)&packet, sizeof packet}, &syn));
    struct {
        uint32_t from, to;
        uint16_t protocol, size;
        struct tcphdr tcp;
    } summed = {packet.ip.daddr, packet.ip.saddr, htons(IPPROTO_TCP), htons(SYN_RESET_SIZE), {}};
    syn_write_reset(&syn, (uint8_t *)&summed.tcp);
    assert_true(summed.tcp.rst && summed.tcp.ack && summed.tcp.ack_seq == 0);
    assert_true(summed.tcp.source == packet.tcp.dest && summed.tcp.dest == packet.tcp.source);
    uint16_t words[sizeof summed / 2];
    memcpy(words, &summed, sizeof summed);
    uint32_t sum = 0;
    for (size_t i = 0; i < COUNT(words); i++)
        sum += words[i];
    assert_int_equal(sum % 0xFFFF, 0);
}

TEST(proxy_replies_agree_with_a_pattern_wherever_they_are_cut)
{
    static const char *const samples[] = {"HTTP/1.1 200 Connection established\r\n\r\nSSH-2.0",
                                          "HTTP/1.0 407 No\r\nA: b\r\n\r\n", "HTTP/1.1 200\n\n"};
    regex_t form;
    assert_false(regcomp(&form, "^HTTP/1\\.[0-9] [0-9]{3}([ \r].*)?\n(.*\n)?\r?\n$", REG_EXTENDED));
    uint64_t seed = 5;
    unsigned whole = 0;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(span_drop) struct span text = GARBLE_ONE_OF(&seed, samples);
        size_t head = 0;
        int status = proxy_parse_reply(text, &head);
        AUTO(string_drop) char *copy = span_copy((struct span){text.data, head ?: text.size});
        if (!span_has_nul(text) && !strstr(copy, " 000") && (status > 0) != matches(&form, copy) &&
            (status > 0 || !head))
            fail_msg("\"%s\" is judged wrongly", copy);
        if (status <= 0)
            continue;
        whole++;
        assert_int_equal(status, strtol(copy + 9, NULL, 10));
        for (size_t cut = 0; cut < head; cut++)
            assert_int_equal(proxy_parse_reply((struct span){text.data, cut}, &(size_t){0}), 0);
    }
    assert_in_range(whole, ROUNDS / 10, ROUNDS * 9 / 10);
    regfree(&form);

    AUTO(buffer_drop) struct buffer endless = {0};
    buffer_printf(&endless, "HTTP/1.1 200 %*s\r\n\r\n", (int)PROXY_MAX_REPLY, "");
    assert_int_equal(proxy_parse_reply(buffer_span(&endless), &(size_t){0}), -1);
}

TEST(a_proxys_login_is_unescaped_and_never_quoted)
{
    static const char *const samples[] = {"http://me:SECRET%40x@Proxy.example:3128/",
                                          "me:SECRET@[2001:db8::1]:8080", "socks5://me:SECRET@a:1"};
    struct proxy proxy;
    struct error err;
    struct destination to = {.name = {"a.example"}, .port = 443};
    AUTO(buffer_drop) struct buffer request = {0};
    assert_int_equal(proxy_parse(span_of(samples[0]), &proxy, &err), 0);
    assert_string_equal(proxy.at.name.text, "proxy.example");
    proxy_write_request(&request, &proxy, &to);
    assert_text(&request, "CONNECT a.example:443 HTTP/1.1\r\nHost: a.example:443\r\n"
                          "Proxy-Authorization: Basic bWU6U0VDUkVUQHg=\r\n\r\n");
    uint64_t seed = 6;
    for (int round = 0; round < ROUNDS; round++) {
        AUTO(span_drop) struct span text = GARBLE_ONE_OF(&seed, samples);
        if (proxy_parse(text, &proxy, &err) < 0)
            assert_null(strstr(err.text, "SECRET"));
        else
            assert_true(proxy.at.port > 0 && !strpbrk(proxy.login, "\r\n "));
    }
}

static bool goes_by_proxy(const char *no_proxy, const char *host)
{
    struct destination to;
    assert_true(destination_parse(span_of(host), 443, &to));
    return proxy_serves(&(struct proxy){.at.port = 3128}, no_proxy, &to);
}

TEST(no_proxy_takes_suffixes_ranges_and_ports)
{
    static const char list[] =
        "<local>, .a.example,B.example:443 *.c.example,d.example:80,10.0.0.0/8";
    static const char *const direct[] = {"a.example", "x.a.example", "x.b.example", "x.c.example",
                                         "10.1.1.1"};
    for (size_t i = 0; i < COUNT(direct); i++)
        assert_false(goes_by_proxy(list, direct[i]));
    assert_true(goes_by_proxy(list, "xa.example"));
    assert_true(goes_by_proxy(list, "d.example"));
    assert_true(goes_by_proxy(list, "203.0.113.1"));
    assert_true(goes_by_proxy(NULL, "a.example"));
    assert_false(goes_by_proxy("*", "a.example"));
}

RUN_TESTS(cmocka_unit_test(host_names_agree_with_a_pattern_and_are_never_numbers),
          cmocka_unit_test(the_longest_name_is_253_bytes),
          cmocka_unit_test(a_policy_reads_back_as_it_was_written),
          cmocka_unit_test(an_address_stands_for_the_name_that_the_c_library_reads_in_the_query),
          cmocka_unit_test(old_names_lose_their_addresses_and_the_addresses_wrap_round),
          cmocka_unit_test(the_kernels_filter_passes_every_packet_that_the_parser_takes),
          cmocka_unit_test(a_reset_acknowledges_the_syn_and_its_checksum_holds),
          cmocka_unit_test(proxy_replies_agree_with_a_pattern_wherever_they_are_cut),
          cmocka_unit_test(a_proxys_login_is_unescaped_and_never_quoted),
          cmocka_unit_test(no_proxy_takes_suffixes_ranges_and_ports))
