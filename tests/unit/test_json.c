#include <jansson.h>

#include "base/json.h"
#include "unit.h"

static bool is_json(const char *text)
{
    return json_check(span_of(text), &(struct span){0}, &(struct json_fault){0});
}

TEST(accepts_exactly_one_value)
{
    const char *good[] = {"0",
                          " -0.5e+3\n",
                          "\"\\ud800\"",
                          "[]",
                          "{\"a\":[{},null]}",
                          "1e999",
                          "123456789012345678901234567890"};
    const char *bad[] = {"",
                         "01",
                         "1.",
                         "+1",
                         "NaN",
                         "[1,]",
                         "{\"a\"}",
                         "{a:1}",
                         "1 2",
                         "1,\"status\":\"ok\"",
                         "\"\n\"",
                         "\"\\x\"",
                         "\"\xC0\x80\"",
                         "\"\xED\xA0\x80\"",
                         "tru",
                         "[}"};
    for (size_t i = 0; i < COUNT(good); i++)
        assert_true(is_json(good[i]));
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(is_json(bad[i]));
}

TEST(limits_depth)
{
    char text[2 * (JSON_MAX_DEPTH + 1) + 1] = {0};
    memset(text, '[', JSON_MAX_DEPTH + 1);
    memset(text + JSON_MAX_DEPTH + 1, ']', JSON_MAX_DEPTH + 1);
    assert_false(is_json(text));
    text[sizeof text - 2] = '\0';
    assert_true(is_json(text + 1));
}

TEST(finds_members_without_rewriting_them)
{
    struct span object = span_of("{ \"a\" : 1, \"\\u0062\": [1.50, \"]}\\\"\"] , \"a\":1E400 }");
    assert_true(span_is(json_get(object, "a"), "1E400"));
    assert_true(span_is(json_get(object, "b"), "[1.50, \"]}\\\"\"]"));
    assert_int_equal(json_get(object, "c").size, 0);
}

TEST(reports_a_lone_surrogate)
{
    AUTO(buffer_drop) struct buffer text = {0};
    assert_true(json_read_string(span_of("\"\\ud83d\\ude00\""), &text));
    assert_false(json_read_string(span_of("\"\\ud83d\""), &text));
    assert_text(&text, "\xF0\x9F\x98\x80\xEF\xBF\xBD");
}

static void assert_same(struct span ours, const json_t *theirs)
{
    AUTO(buffer_drop) struct buffer text = {0};
    struct span rest = ours;
    struct span key;
    struct span item;
    size_t count = 0;
    if (json_is_string(theirs)) {
        assert_true(json_read_string(ours, &text));
        assert_true(span_equals(buffer_span(&text), (struct span){json_string_value(theirs),
                                                                  json_string_length(theirs)}));
    } else if (json_is_array(theirs)) {
        for (; json_next_element(&rest, &item); count++)
            assert_same(item, json_array_get(theirs, count));
        assert_int_equal(count, json_array_size(theirs));
    } else if (json_is_object(theirs)) {
        for (; json_next_member(&rest, &key, &item); count++) {
            buffer_truncate(&text, 0);
            assert_true(json_read_string(key, &text));
            assert_same(item, json_object_get(theirs, buffer_text(&text)));
        }
        assert_int_equal(count, json_object_size(theirs));
    } else {
        assert_non_null(theirs);
        assert_int_equal(json_type_of(ours), json_is_number(theirs) ? JSON_IS_NUMBER
                                             : json_is_null(theirs) ? JSON_IS_NULL
                                                                    : JSON_IS_BOOLEAN);
    }
}

/* Jansson also refuses some JSON that it cannot hold, which we only relay. */
static bool is_beyond_jansson(const json_error_t *error)
{
    enum json_error_code code = json_error_code(error);
    return code == json_error_numeric_overflow || code == json_error_duplicate_key ||
           code == json_error_null_byte_in_key || strstr(error->text, "invalid Unicode");
}

TEST(agrees_with_jansson_on_mutated_text)
{
    const char *samples[] = {
        "{\"a\": [1, -2.5e3, true, null], \"b\\n\": {\"c\": \"\\u00e9\\ud83d\\ude00\\\\\"}}",
        "[[], {}, [[0]], \"caf\xC3\xA9\", false]", "-10.25E-1",
        /* Long enough to be scanned by words, and searched. */
        "[\"a string of well over sixteen bytes \\\\\\\" and as many more after that one\\\\\", "
        "0]"};
    uint64_t seed = 1;
    unsigned accepted = 0;
    for (int round = 0; round < 200000; round++) {
        struct span text = mutate(&seed, samples[draw(&seed, COUNT(samples))]);
        struct span value;
        json_error_t error;
        bool valid = json_check(text, &value, &(struct json_fault){0});
        json_t *theirs =
            json_loadb(text.data, text.size,
                       JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
        if (valid != (theirs != NULL) && !(valid && is_beyond_jansson(&error)))
            fail_msg("disagreement on %.*s", (int)text.size, text.data);
        if (theirs)
            assert_same(value, theirs);
        accepted += valid;
        json_decref(theirs);
        free((void *)text.data);
    }
    assert_in_range(accepted, 20000, 180000);
}

TEST(any_bytes_become_a_valid_string)
{
    uint64_t seed = 2;
    for (int round = 0; round < 20000; round++) {
        char bytes[8];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)draw(&seed, 256);
        AUTO(buffer_drop) struct buffer out = {0};
        json_write_string(&out, (struct span){bytes, sizeof bytes});
        json_t *theirs = json_loadb(out.data, out.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_true(json_is_string(theirs));
        json_decref(theirs);
    }
}

RUN_TESTS(cmocka_unit_test(accepts_exactly_one_value), cmocka_unit_test(limits_depth),
          cmocka_unit_test(finds_members_without_rewriting_them),
          cmocka_unit_test(reports_a_lone_surrogate),
          cmocka_unit_test(agrees_with_jansson_on_mutated_text),
          cmocka_unit_test(any_bytes_become_a_valid_string))
