#include "unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "engine/image.h"
#include "guest/image/reference.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static const struct {
    const char *text;
    const char *full; /* as spell writes it */
    const char *host;
    bool loopback;
} good[] = {
    {"python", "docker.io/library/python:latest", "registry-1.docker.io:443", false},
    {"python:3.12-slim", "docker.io/library/python:3.12-slim", "registry-1.docker.io:443", false},
    {"me/tool", "docker.io/me/tool:latest", "registry-1.docker.io:443", false},
    {"index.docker.io/debian", "docker.io/library/debian:latest", "registry-1.docker.io:443",
     false},
    {"localhost:5000", "docker.io/library/localhost:5000", "registry-1.docker.io:443", false},
    {"debian@sha256:" HEX, "docker.io/library/debian@sha256:" HEX, "registry-1.docker.io:443",
     false},
    {"GHCR.io/a/b__c/d--e.f:V_1", "ghcr.io/a/b__c/d--e.f:V_1", "ghcr.io:443", false},
    {"docker://quay.io/a:1@sha256:" HEX, "quay.io/a:1@sha256:" HEX, "quay.io:443", false},
    {"http://registry/a", "http://registry/a:latest", "registry:80", false},
    {"https://registry:8443/a", "registry:8443/a:latest", "registry:8443", false},
    {"localhost/a", "localhost/a:latest", "localhost:443", true},
    {"127.0.0.1:5000/a/b:c", "127.0.0.1:5000/a/b:c", "127.0.0.1:5000", true},
    {"[::1]:5000/a", "[::1]:5000/a:latest", "[::1]:5000", true},
    {"localhost.example.com/a", "localhost.example.com/a:latest", "localhost.example.com:443",
     false},
    {"127.0.0.1.example.com/a", "127.0.0.1.example.com/a:latest", "127.0.0.1.example.com:443",
     false},
};

static void spell(const struct reference *reference, struct buffer *out)
{
    buffer_printf(out, "%s%s/%s", reference->plain_http ? "http://" : "", reference->registry,
                  reference->repository);
    if (reference->tag[0])
        buffer_printf(out, ":%s", reference->tag);
    if (reference->digest[0])
        buffer_printf(out, "@sha256:%s", reference->digest);
}

TEST(references_follow_dockers_rules)
{
    for (size_t i = 0; i < COUNT(good); i++) {
        AUTO(buffer_drop) struct buffer full = {0};
        AUTO(buffer_drop) struct buffer hosts = {0};
        struct reference reference;
        struct error err;
        assert_int_equal(reference_parse(span_of(good[i].text), &reference, &err), 0);
        spell(&reference, &full);
        assert_text(&full, good[i].full);
        assert_int_equal(reference.loopback, good[i].loopback);
        assert_int_equal(image_reference_check(good[i].text, &hosts, &err), 0);
        assert_text(&hosts, good[i].host);
    }
}

TEST(malformed_references_say_why)
{
    static const char *const bad[][2] = {
        {"", "empty"},
        {"Python", "lower-case"},
        {"-flag", "lower-case"},
        {"a/../b", "lower-case"},
        {"a//b", "lower-case"},
        {"a___b", "lower-case"},
        {"a/", "missing"},
        {"http://registry", "missing"},
        {"a:", "a tag"},
        {"a:-b", "a tag"},
        {"a:" HEX HEX "0", "a tag"},
        {"a@sha256:abc", "a digest"},
        {"a@sha512:" HEX HEX, "a digest"},
        {"a b", "character"},
        {"a\r\nHost: b", "character"},
        {"example.com/a?b", "character"},
        {"user:secret@example.com/a", "port"},
        {"example.com:0/a", "port"},
        {"example.com:65536/a", "port"},
        {"example..com/a", "host name"},
        {"example.com./a", "host name"},
        {"127.1/a", "host name"},
        {"[nonsense]/a", "host name"},
        {"/etc/a", "host name"},
        {"./a", "host name"},
        {HEX "/" HEX "/" HEX "/" HEX, "255"},
    };
    for (size_t i = 0; i < COUNT(bad); i++) {
        struct reference reference;
        struct error err;
        if (reference_parse(span_of(bad[i][0]), &reference, &err) == 0)
            fail_msg("accepted \"%s\"", bad[i][0]);
        assert_mentions(err.text, bad[i][1]);
    }
}

static void assert_alphabet(const char *text, const char *alphabet)
{
    assert_int_equal(strspn(text, alphabet), strlen(text));
}

/* Whatever is accepted is safe in a URL, and means the same when it is spelt in full. */
TEST(mutated_references_are_refused_or_stable)
{
    static const char likely[] = "/:@.-_[]%#?aZ0";
    uint64_t seed = 7;
    size_t accepted = 0;
    for (int round = 0; round < 200000; round++) {
        struct span text = mutate(&seed, good[draw(&seed, COUNT(good))].text);
        char *bytes = (char *)text.data;
        if (draw(&seed, 2))
            bytes[draw(&seed, text.size)] = likely[draw(&seed, sizeof likely)];
        struct reference first;
        struct reference second;
        struct error err;
        if (reference_parse(text, &first, &err) == 0) {
            accepted++;
            assert_alphabet(first.host, "abcdefghijklmnopqrstuvwxyz0123456789.-[:]");
            assert_alphabet(first.repository, "abcdefghijklmnopqrstuvwxyz0123456789._-/");
            assert_null(strpbrk(first.tag, "/:@?#%"));
            assert_null(strstr(first.repository, ".."));
            assert_true(first.tag[0] || first.digest[0]);
            AUTO(buffer_drop) struct buffer full = {0};
            buffer_add_text(&full, first.plain_http ? "" : "https://");
            spell(&first, &full);
            assert_int_equal(reference_parse(buffer_span(&full), &second, &err), 0);
            assert_string_equal(first.host, second.host);
            assert_int_equal(first.port, second.port);
            assert_string_equal(first.repository, second.repository);
            assert_string_equal(first.tag, second.tag);
            assert_string_equal(first.digest, second.digest);
        }
        free(bytes);
    }
    assert_in_range(accepted, 20000, 180000);
}

static struct registry_logins *logins_from(const char *text)
{
    char path[] = "/tmp/hutch-logins-XXXXXX";
    AUTO(fd_drop) int fd = mkstemp(path);
    assert_int_equal(fd_write_all(fd, text, strlen(text)), 0);
    static const char *const others[] = {"HOME", "XDG_CONFIG_HOME", "DOCKER_CONFIG"};
    for (size_t i = 0; i < COUNT(others); i++)
        (void)unsetenv(others[i]);
    (void)setenv("REGISTRY_AUTH_FILE", path, 1);
    struct registry_logins *logins = registry_logins_open();
    (void)unlink(path);
    return logins;
}

static void assert_login(const struct registry_logins *logins, const char *reference,
                         const char *login, const char *advice)
{
    AUTO(run_request_drop) struct run_request request = {0};
    image_write_request(logins, &(struct image_order){.reference = reference}, &request);
    struct span order;
    struct json_fault fault;
    assert_true(json_check(buffer_span(&request.input), &order, &fault));
    AUTO(string_drop) char *found = span_copy(json_get(order, "login"));
    assert_string_equal(found, login);
    assert_mentions(request.input.data, advice);
}

TEST(only_the_registrys_own_login_is_passed_in)
{
    AUTO(registry_logins_drop)
    struct registry_logins *logins =
        logins_from("\xEF\xBB\xBF{\"auths\": {\r\n"
                    "\"https://index.docker.io/v1/\": {\"auth\": \"aHViOjE=\"},"
                    "\"example.com\": {\"username\": \"all\", \"password\": \"2\"},"
                    "\"example.com/team\": {\"auth\": \"dGVhbToz\"},"
                    "\"http://plain.example\": {\"auth\": \"cGxhaW46NA==\"},"
                    "\"localhost:5000\": {\"auth\": \"bG9jYWw6NQ==\"},"
                    "\"stored.example\": {}},"
                    "\"credHelpers\": {\"helped.example\": \"gcloud\"}}");
    assert_login(logins, "python", "\"aHViOjE=\"", "is wrong");
    assert_login(logins, "example.com/a", "\"YWxsOjI=\"", "is wrong");
    assert_login(logins, "example.com/team/a", "\"dGVhbToz\"", "is wrong");
    assert_login(logins, "example.com/teammate/a", "\"YWxsOjI=\"", "is wrong");
    assert_login(logins, "example.com:444/a", "null", "docker login example.com:444");
    assert_login(logins, "example.com.example.org/a", "null", "docker login");
    assert_login(logins, "http://example.com/a", "null", "plain HTTP");
    assert_login(logins, "http://plain.example/a", "\"cGxhaW46NA==\"", "is wrong");
    assert_login(logins, "http://localhost:5000/a", "\"bG9jYWw6NQ==\"", "is wrong");
    assert_login(logins, "stored.example/a", "null", "credential helpers");
    assert_login(logins, "helped.example/a", "null", "credential helpers");
}

TEST(a_damaged_login_file_is_named_when_it_matters)
{
    AUTO(registry_logins_drop) struct registry_logins *logins = logins_from("{\"auths\": ");
    assert_login(logins, "python", "null", "is not JSON");
}

RUN_TESTS(cmocka_unit_test(references_follow_dockers_rules),
          cmocka_unit_test(malformed_references_say_why),
          cmocka_unit_test(mutated_references_are_refused_or_stable),
          cmocka_unit_test(only_the_registrys_own_login_is_passed_in),
          cmocka_unit_test(a_damaged_login_file_is_named_when_it_matters))
