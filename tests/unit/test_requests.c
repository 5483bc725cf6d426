#include "api/native/run_json.h"
#include "engine/launch.h"
#include "engine/outputs.h"
#include "unit.h"

static const struct engine_config config = {.ceilings.value = {60, 60, 512, 64, 128, 1024, 1024}};

TEST(only_plain_paths_pass)
{
    const char *bad[] = {"", "/etc/passwd", "..", "a/../b", "a//b", "a/", "./a", "a\nb", "\xFF"};
    assert_true(path_is_plain(span_of("data/caf\xC3\xA9 1..csv")));
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(path_is_plain(span_of(bad[i])));
}

static void assert_picked(const char *declared, const char *value, const char *expected)
{
    AUTO(buffer_drop) struct buffer out = {0};
    struct error err;
    assert_int_equal(outputs_check_declaration(span_of(declared), &err), 0);
    assert_string_equal(outputs_pick(span_of(declared), span_of(value), &out, &err) < 0 ? err.text
                                                                                        : out.data,
                        expected);
}

TEST(outputs_pick_and_check)
{
    assert_picked("{\"b\":\"number\",\"a\":\"String\"}", "{\"a\":\"x\",\"b\":1.50,\"c\":0}",
                  "{\"b\":1.50,\"a\":\"x\"}");
    assert_picked("{\"n\":\"number\"}", "7", "{\"n\":7}");
    assert_picked("{\"n\":\"number\"}", "{\"n\":true}",
                  "output \"n\" should be number, but it is boolean");
    assert_picked(
        "{\"n\":\"number\"}", "{}",
        "output \"n\" should be number, but is missing: main returned object without that field");
    assert_picked("{\"m\":\"array<array<number>>\"}", "[[1],[2,null]]",
                  "output \"m\" should be array<array<number>>, but its element [1][1] is null");
}

static bool suits_fork(const char *fields)
{
    AUTO(buffer_drop) struct buffer body = {0};
    AUTO(run_request_drop) struct run_request request = {0};
    buffer_printf(&body, "{\"language\":\"python\",\"code\":\"\",%s}", fields);
    assert_int_equal(
        run_request_from_json(buffer_span(&body), &config, &request, &(struct error){0}), 0);
    return launch_suits_fork(&request, span_of("json random"));
}

#define WITH_FILE(path) "\"files\":[{\"path\":\"" path "\",\"content_base64\":\"\"}]"

TEST(a_fork_is_used_only_where_it_would_not_differ)
{
    assert_true(suits_fork("\"env\":{\"TOKEN\":\"1\",\"HOMEPAGE\":\"1\"}"));
    assert_false(suits_fork("\"env\":{\"PYTHONHASHSEED\":\"1\"}"));
    assert_true(suits_fork(WITH_FILE("random.csv")));
    assert_true(suits_fork(WITH_FILE("lib/random.py")));
    assert_false(suits_fork(WITH_FILE("random.py")));
    assert_false(suits_fork(WITH_FILE("json/__init__.py")));
}

TEST(a_mutated_request_is_accepted_or_explained)
{
    const char *sample =
        "{\"language\":\"python\",\"code\":\"x\",\"arguments\":{\"a\":1},\"outputs\":{\"a\":"
        "\"array<number>\"},"
        "\"env\":{\"A\":\"b\"},\"limits\":{\"timeout_s\":1.5}," WITH_FILE("a/b") "}";
    uint64_t seed = 4;
    unsigned accepted = 0;
    for (int round = 0; round < 100000; round++) {
        AUTO(run_request_drop) struct run_request request = {0};
        struct span body = mutate(&seed, sample);
        struct error err = {0};
        if (run_request_from_json(body, &config, &request, &err) == 0)
            accepted++;
        else
            assert_true(strlen(err.text) > 10);
        free((void *)body.data);
    }
    assert_in_range(accepted, 10000, 90000);
}

RUN_TESTS(cmocka_unit_test(only_plain_paths_pass), cmocka_unit_test(outputs_pick_and_check),
          cmocka_unit_test(a_fork_is_used_only_where_it_would_not_differ),
          cmocka_unit_test(a_mutated_request_is_accepted_or_explained))
