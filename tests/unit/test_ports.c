#include "unit.h"

#include "api/ports/heads.h"
#include "api/ports/site.h"
#include "base/memory.h"
#include "engine/id.h"

#define KEY "e2b_5e5e"
#define TOKEN "70c370c3"

static const struct port_secrets secrets = {.key = KEY, .token = TOKEN};

static int rewrite(struct span text, bool is_request, struct buffer *out)
{
    struct http_head head;
    struct http_framing body;
    struct error err;
    int size = (is_request ? http_head_parse_request : http_head_parse_response)(text, &head, &err);
    if (size <= 0)
        return size;
    if (http_framing_of(&head, &body, &err) < 0)
        return error_result(&err);
    if (is_request)
        port_write_request(&head, &body, secrets, out);
    else
        port_write_response(&head, &body, out);
    return size;
}

static void assert_rewritten(const char *text, const char *expected)
{
    AUTO(buffer_drop) struct buffer out = {0};
    assert_int_equal(rewrite(span_of(text), strncmp(text, "HTTP", 4) != 0, &out), strlen(text));
    assert_text(&out, expected);
}

TEST(a_request_loses_its_credentials_and_keeps_the_rest)
{
    assert_rewritten("PUT /a?x=1&hutch_token=" TOKEN "&y HTTP/1.1\r\nHost: h\r\n"
                     "authorization: bearer  " KEY "\r\nX-API-Key: " KEY "\r\n"
                     "Cookie: hutch_token=old; a=1; hutch_token=" TOKEN "; b=2\r\n"
                     "Cookie: hutch_token=" TOKEN "\r\nReferer: /?hutch_token=" TOKEN "\r\n"
                     "Connection: keep-alive, X-Hop, Host, Content-Length\r\nX-Hop: 1\r\n"
                     "Content-Length: 007\r\nX-Kept:\t\xC3\xA9 \r\n\r\n",
                     "PUT /a?x=1&y HTTP/1.1\r\nHost: h\r\nCookie: a=1; b=2\r\nX-Kept: \xC3\xA9\r\n"
                     "Content-Length: 7\r\nConnection: close\r\n\r\n");
    assert_rewritten("GET /?a&&b=& HTTP/1.0\r\nAuthorization: Bearer own\r\n\r\n",
                     "GET /?a&&b=& HTTP/1.0\r\nAuthorization: Bearer own\r\n"
                     "Connection: close\r\n\r\n");
}

TEST(only_a_websocket_upgrade_is_passed_on)
{
    assert_rewritten(
        "GET / HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n",
        "GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_rewritten("GET / HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
                     "HTTP2-Settings: AA\r\n\r\n",
                     "GET / HTTP/1.1\r\nConnection: close\r\n\r\n");
}

TEST(a_response_cannot_reach_beyond_its_host)
{
    assert_rewritten("HTTP/1.0 200\nset-cookie: a=1; dOmAiN = example.org;Path=/;Domain=org\n"
                     "Set-Cookie: domain=b\nSet-Cookie: hutch_token=x\nSet-Cookie: =hutch_token=x\n"
                     "Set-Cookie2: c=1\nClear-Site-Data: \"cookies\"\nConnection: keep-alive\n\n",
                     "HTTP/1.1 200 \r\nSet-Cookie: a=1;Path=/\r\nSet-Cookie: domain=b\r\n"
                     "Connection: close\r\n\r\n");
}

TEST(doubtful_heads_are_refused)
{
    static const char *const requests[] = {
        "GET / HTTP/1.1\nHost: h\n\n",
        "GET  / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1 \r\n\r\n",
        "GET / HTTP/2.0\r\n\r\n",
        "GET http://h/ HTTP/1.1\r\n\r\n",
        "CONNECT h:1 HTTP/1.1\r\n\r\n",
        "GET /\t HTTP/1.1\r\n\r\n",
        "\x16\x03\x01",
        "GET / HTTP/1.1\r\nA : b\r\n\r\n",
        "GET / HTTP/1.1\r\nA: b\r\n c\r\n\r\n",
        "GET / HTTP/1.1\r\nA: b\rC: d\r\n\r\n",
        "GET / HTTP/1.1\r\nA\r\n\r\n",
        "GET / HTTP/1.1\r\n: b\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: +1\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 1, 1\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length:\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 18446744073709551617\r\n\r\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n",
        "PUT / HTTP/1.1\r\nTransfer-Encoding:\r\n\r\n",
        "PUT / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
    };
    static const char *const responses[] = {
        "\r\n",
        "HTTP/1.1 20 OK\r\n",
        "HTTP/1.1 20x\r\n",
        "HTTP/1.1 099\r\n",
        "HTTP/1.1 200 a\rb\r\n",
    };
    AUTO(buffer_drop) struct buffer out = {0};
    for (size_t i = 0; i < COUNT(requests); i++)
        if (rewrite(span_of(requests[i]), true, &out) != -EBADMSG)
            fail_msg("accepted %s", requests[i]);
    for (size_t i = 0; i < COUNT(responses); i++)
        assert_int_equal(rewrite(span_of(responses[i]), false, &out), -EBADMSG);
}

enum passage { BAD, UNFINISHED, FINISHED };

/* Feeds the text whole, or with a seed in pieces of random size. */
static enum passage pass_chunks(struct span text, uint64_t *seed, struct buffer *out)
{
    struct http_framing framing = {.kind = FRAMING_CHUNKED};
    struct error err;
    for (size_t used = 0, given = 0; given < text.size;) {
        given += seed ? 1 + draw(seed, text.size - given < 9 ? text.size - given : 9) : text.size;
        struct span input = {text.data + used, given - used};
        if (http_framing_pass(&framing, &input, out, &err) < 0)
            return BAD;
        used = given - input.size;
    }
    return http_framing_is_done(&framing) ? FINISHED : UNFINISHED;
}

static const char chunks[] =
    "3;a=b\r\none\r\n00A \r\n0\r\n\r\nmore!\r\n0\r\nTrailer: x\r\n\r\nGET / HTTP/1.1\r\n";

TEST(chunks_end_where_they_say)
{
    static const char *const bad[] = {
        "\r\n", "1\na", "-1\r\n", "0x1\r\n", "1\r\nab\r\n", "1;\ra\r\n", "10000000000000001\r\n"};
    AUTO(buffer_drop) struct buffer out = {0};
    assert_int_equal(pass_chunks(span_of(chunks), NULL, &out), FINISHED);
    assert_text(&out, "3\r\none\r\na\r\n0\r\n\r\nmore!\r\n0\r\n\r\n");
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_int_equal(pass_chunks(span_of(bad[i]), NULL, &out), BAD);

    AUTO(buffer_drop) struct buffer endless = {0};
    buffer_add_text(&endless, "0\r\n");
    while (endless.size < 2 * HTTP_FRAMING_MAX_LINE)
        buffer_add_text(&endless, "A: b\r\n");
    assert_int_equal(pass_chunks(buffer_span(&endless), NULL, &out), BAD);
}

/* Like mutate, and then with a byte that matters to HTTP. */
static struct span damage(uint64_t *seed, const char *text)
{
    static const char likely[] = "\r\n\t ;=&?:\0\x7F";
    struct span damaged = mutate(seed, text);
    if (draw(seed, 2))
        ((char *)damaged.data)[draw(seed, damaged.size)] = likely[draw(seed, sizeof likely - 1)];
    return damaged;
}

TEST(fuzzed_chunks_do_not_depend_on_how_they_arrive)
{
    uint64_t seed = 1;
    unsigned seen[3] = {0};
    for (int round = 0; round < 50000; round++) {
        struct span text = damage(&seed, chunks);
        AUTO(buffer_drop) struct buffer whole = {0};
        AUTO(buffer_drop) struct buffer pieces = {0};
        AUTO(buffer_drop) struct buffer again = {0};
        enum passage outcome = pass_chunks(text, NULL, &whole);
        seen[outcome]++;
        assert_int_equal(pass_chunks(text, &seed, &pieces), outcome);
        assert_true(span_equals(buffer_span(&whole), buffer_span(&pieces)));
        if (outcome == FINISHED) {
            assert_int_equal(pass_chunks(buffer_span(&whole), NULL, &again), FINISHED);
            assert_true(span_equals(buffer_span(&whole), buffer_span(&again)));
        }
        free((char *)text.data);
    }
    assert_true(seen[BAD] && seen[UNFINISHED] && seen[FINISHED]);
}

/* It must be one whole head to the strict parser, in CRLF lines, and open no door. */
static void assert_harmless(struct span written, bool is_request)
{
    struct http_head head;
    struct http_framing body;
    struct error err;
    assert_int_equal(
        (is_request ? http_head_parse_request : http_head_parse_response)(written, &head, &err),
        written.size);
    assert_int_equal(http_framing_of(&head, &body, &err), 0);
    assert_int_equal(http_head_count(&head, "Connection"), 1);
    assert_int_equal(port_credential_of(&head, secrets), CREDENTIAL_NONE);
    assert_false(span_has_nul(written));
    for (size_t i = 1; i < written.size; i++)
        assert_int_equal(written.data[i - 1] == '\r', written.data[i] == '\n');
    for (size_t i = 0; i < head.field_count; i++) {
        const char *name = head.fields[i].name.data;
        AUTO(string_drop) char *value = span_copy(head.fields[i].value);
        if (!is_request && strncasecmp(name, "Set-Cookie:", 11) == 0)
            assert_null(strcasestr(value, "; domain="));
    }
}

TEST(fuzzed_heads_are_refused_or_made_harmless)
{
    static const char *const samples[] = {
        "GET /p?a=1&hutch_token=" TOKEN " HTTP/1.1\r\nHost: 80-id.localhost\r\n"
        "Connection: Upgrade\r\nUpgrade: websocket\r\nCookie: a=1; hutch_token=" TOKEN "\r\n\r\n",
        "POST / HTTP/1.1\r\nAuthorization: Bearer " KEY "\r\nContent-Length: 2\r\n\r\nhi",
        "PUT / HTTP/1.1\r\nAuthorization: Bearer " TOKEN "\r\nTransfer-Encoding: chunked\r\n\r\n",
        "HTTP/1.1 200 OK\r\nSet-Cookie: a=1; Domain=x; Path=/\r\nContent-Length: 2\r\n\r\nhi",
    };
    uint64_t seed = 2;
    unsigned accepted = 0;
    for (int round = 0; round < 100000; round++) {
        const char *sample = samples[draw(&seed, COUNT(samples))];
        bool is_request = sample[0] != 'H';
        struct span text = damage(&seed, sample);
        AUTO(buffer_drop) struct buffer out = {0};
        int size = rewrite(text, is_request, &out);
        if (size > 0) {
            accepted++;
            assert_harmless(buffer_span(&out), is_request);
            struct span start = {text.data, draw(&seed, (size_t)size)};
            assert_int_equal(rewrite(start, is_request, &out), 0);
        }
        free((char *)text.data);
    }
    assert_in_range(accepted, 10000, 90000);
}

static void assert_url(const char *setting, const char *expected)
{
    struct port_site site;
    struct error err;
    AUTO(buffer_drop) struct buffer url = {0};
    if (port_site_parse(setting, 4000, &site, &err) == 0)
        port_site_write_url(&site, "id", 80, &url);
    assert_text(&url, expected);
}

TEST(the_domain_is_a_name_or_a_url)
{
    static const char *const bad[] = {"",    "a..b", "a.",          "*.a",         "127.0.0.1",
                                      "a:1", "a,b",  "https://a/b", "https://a:0", "ftp://a"};
    assert_url("localhost", "http://80-id.localhost:4000");
    assert_url("https://a.example/", "https://80-id.a.example");
    assert_url("http://a.example:8080", "http://80-id.a.example:8080");
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_url(bad[i], "");
}

TEST(a_host_names_one_port_of_one_sandbox)
{
    static const char *const bad[] = {"",
                                      "localhost",
                                      "80-id",
                                      "80-id.localhost.evil",
                                      "80-id.xlocalhost",
                                      "80-.localhost",
                                      "080-id.localhost",
                                      "0-id.localhost",
                                      "65536-id.localhost",
                                      "x.80-id.localhost",
                                      "80-id.localhost:",
                                      "80-id.localhost:1@evil",
                                      "80-i/d.localhost"};
    struct port_site site = {.domain = span_of("localhost")};
    AUTO(buffer_drop) struct buffer id = {0};
    assert_int_equal(port_site_read_host(&site, span_of("65535-Ab1.LocalHost:9"), &id), 65535);
    assert_text(&id, "ab1");
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_int_equal(port_site_read_host(&site, span_of(bad[i]), &id), 0);
}

TEST(ids_share_only_their_node)
{
    struct id node = id_node_prefix("/one");
    struct id first = id_generate(&node);
    assert_string_equal(node.text, id_node_prefix("/one").text);
    assert_string_not_equal(node.text, id_node_prefix("/two").text);
    assert_int_equal(strspn(first.text, "abcdefghijklmnopqrstuvwxyz0123456789"), ID_SIZE);
    assert_memory_equal(first.text, node.text, ID_PREFIX_SIZE);
    assert_string_not_equal(first.text, id_generate(&node).text);
}

RUN_TESTS(cmocka_unit_test(a_request_loses_its_credentials_and_keeps_the_rest),
          cmocka_unit_test(only_a_websocket_upgrade_is_passed_on),
          cmocka_unit_test(a_response_cannot_reach_beyond_its_host),
          cmocka_unit_test(doubtful_heads_are_refused), cmocka_unit_test(chunks_end_where_they_say),
          cmocka_unit_test(fuzzed_chunks_do_not_depend_on_how_they_arrive),
          cmocka_unit_test(fuzzed_heads_are_refused_or_made_harmless),
          cmocka_unit_test(the_domain_is_a_name_or_a_url),
          cmocka_unit_test(a_host_names_one_port_of_one_sandbox),
          cmocka_unit_test(ids_share_only_their_node))
