/* What the gateway reads. Nothing here connects. */
#include "base/fd.h"
#include "base/packet.h"
#include "fuzz.h"
#include "isolation/line.h"
#include "net/fetch.h"
#include "net/gateway.h"
#include "net/permit.h"
#include "net/proxy.h"
#include "net/resolver.h"
#include "net/special.h"
#include "net/stub.h"
#include "net/syn.h"

#include <arpa/inet.h>
#include <event2/event.h>
#include <string.h>

static bool read_destination(struct span text, struct destination *out)
{
    struct span host;
    struct span digits;
    uint16_t port = 443;
    return host_port_split(text, &host, &digits) &&
           (digits.size == 0 || port_parse(digits, &port)) && destination_parse(host, port, out);
}

static bool fuzz_address(struct span input)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct destination to;
    struct destination again;
    struct ip_range range;
    if (ip_range_parse(input, &range))
        PROVE(ip_range_has(range, range.first) && ip_range_covers(range, range));
    if (!read_destination(input, &to))
        return false;
    /* A resolver must never take for a number what the policy took for a name. */
    PROVE(!inet_aton(to.name.text, &(struct in_addr){0}));
    destination_write(&text, &to);
    PROVE(read_destination(buffer_span(&text), &again) && again.port == to.port);
    PROVE(strcmp(again.name.text, to.name.text) == 0);
    PROVE(to.name.text[0] || ip_equals(again.address, to.address));
    return true;
}

/* An operator's list, a request's, and an address. */
static bool fuzz_policy(struct span input)
{
    AUTO(policy_drop) struct network_policy allowed = {0};
    AUTO(policy_drop) struct network_policy narrowed = {0};
    AUTO(policy_drop) struct network_policy reread = {0};
    AUTO(buffer_drop) struct buffer text = {0};
    AUTO(buffer_drop) struct buffer again = {0};
    struct error err;
    if (policy_add_list(&allowed, take_part(&input), &err) < 0 ||
        policy_add_list(&narrowed, take_part(&input), &err) < 0)
        return false;
    policy_write(&text, &allowed);
    PROVE(policy_add_list(&reread, buffer_span(&text), &err) == 0);
    policy_write(&again, &reread);
    prove_same(&text, &again);

    struct destination to;
    bool is_within = policy_check_narrowing(&allowed, &narrowed, &err) == 0;
    if (!read_destination(input, &to))
        return false;
    struct connection_facts facts = {.name = to.name.text, .port = to.port};
    facts.address = to.name.text[0] ? ip_from_v4(0x08080808) : to.address;
    PROVE(!is_within || !policy_allows(&narrowed, facts) || policy_allows(&allowed, facts));

    AUTO(permit_drop) struct permit permit = permit_of(&allowed, &narrowed);
    if (permit_address(&permit, &to, facts.address, false, &(struct objection){0}))
        PROVE(policy_allows(&allowed, facts));
    return true;
}

static bool fuzz_dns(struct span input)
{
    AUTO(policy_drop) struct network_policy policy = {0};
    PROVE(policy_add_list(&policy, span_of("a.test,*.b.test"), &(struct error){0}) == 0);
    AUTO(permit_drop) struct permit permit = permit_of(&policy, NULL);
    AUTO(stub_drop) struct stub stub = {0};
    struct stub_answer answer;
    stub_answer(&stub, &permit, input, &answer);
    PROVE(answer.size <= DNS_MAX_MESSAGE);
    PROVE(answer.size == 0 || memcmp(answer.reply, input.data, 2) == 0);
    if (stub.given > 0)
        PROVE(strcmp(stub.names[0], "a.test") == 0 ||
              span_ends_with_any_case(span_of(stub.names[0]), ".b.test"));
    return answer.size > 0;
}

static bool fuzz_syn(struct span input)
{
    struct syn syn;
    uint8_t reset[SYN_RESET_SIZE];
    if (!syn_parse(input, &syn))
        return false;
    syn_write_reset(&syn, reset);
    PROVE(!ip_is_loopback(ip_from_v4(syn.to)));
    return true;
}

/* The proxy's URL, the list no_proxy, and the proxy's reply. */
static bool fuzz_proxy(struct span input)
{
    AUTO(buffer_drop) struct buffer request = {0};
    struct proxy proxy = {0};
    struct destination to = {.name = {"a.test"}, .port = 443};
    if (proxy_parse(take_part(&input), &proxy, &(struct error){0}) < 0)
        return false;
    AUTO(string_drop) char *no_proxy = span_copy(take_part(&input));
    (void)proxy_serves(&proxy, no_proxy, &to);
    proxy_write_request(&request, &proxy, &to);
    PROVE(strstr(request.data, "\r\n\r\n") == request.data + request.size - 4);

    size_t size = 0;
    int status = proxy_parse_reply(input, &size);
    if (status > 0)
        PROVE(size <= input.size &&
              proxy_parse_reply((struct span){input.data, size - 1}, &size) == 0);
    return status > 0;
}

static bool fuzz_url(struct span input)
{
    AUTO(string_drop) char *text = span_copy(input);
    struct error err;
    if (host_pins_check(span_of(text), &err) == 0)
        return host_pins_find(text, "a.test", &(struct host_addresses){0});
    return fetch_check_url(text, &err) == 0;
}

static void on_ready(UNUSED void *context, const struct error *failure)
{
    PROVE(!failure);
}

/* A wasm guest's questions. The one name that it may ask for leads to a refused address. */
static bool fuzz_line(struct span input)
{
    static struct event_base *loop;
    loop = loop ?: event_base_new();
    AUTO(policy_drop) struct network_policy policy = {0};
    int line[2];
    PROVE(policy_add_list(&policy, span_of("a.test"), &(struct error){0}) == 0);
    PROVE(packet_pair(line) == 0);
    struct egress *egress = egress_new(loop, &(struct upstream_config){.pins = "a.test=127.0.0.1"});
    struct gateway *gateway = gateway_open(egress, (struct socket_source){.line = line[0]}, &policy,
                                           NULL, on_ready, NULL);
    bool accepted = false;
    while (input.size > 0) {
        struct line_question question = {0};
        struct span part = take_part(&input);
        memcpy(&question, part.data, part.size < sizeof question ? part.size : sizeof question);
        PROVE(packet_send(line[1], &question, sizeof question, NULL) == 0);
        PROVE(event_base_loop(loop, EVLOOP_NONBLOCK) >= 0);
        for (struct line_answer answer; recv(line[1], &answer, sizeof answer, MSG_DONTWAIT) > 0;) {
            /* Names under localhost lead to the guest's own loopback. */
            PROVE(!answer.address || answer.address == INADDR_LOOPBACK ||
                  strncasecmp(question.name, "a.test", strlen("a.test")) == 0);
            accepted |= answer.address != 0;
        }
    }
    gateway_drop(&gateway);
    egress_drop(&egress);
    fd_drop(&line[0]);
    fd_drop(&line[1]);
    return accepted;
}

const struct target network_targets[] = {
    {"address", fuzz_address}, {"policy", fuzz_policy}, {"dns", fuzz_dns},   {"syn", fuzz_syn},
    {"proxy", fuzz_proxy},     {"url", fuzz_url},       {"line", fuzz_line}, {0},
};
