#include "api/ragflow/python_literal.h"
#include "api/ragflow/rate_limit.h"
#include "unit.h"

static void assert_literal(const char *json, const char *expected)
{
    AUTO(buffer_drop) struct buffer out = {0};
    python_literal_write(&out, span_of(json));
    assert_text(&out, expected);
}

TEST(json_becomes_a_python_literal)
{
    assert_literal("{\"a\":[true,false,null,1.50],\"b\":{}}",
                   "{'a': [True, False, None, 1.50], 'b': {}}");
    assert_literal("\"'+exit()+'\\\\\\n\\u0000\"", "'\\'+exit()+\\'\\\\\\n\\x00'");
}

TEST(rates_are_read)
{
    struct rate rate;
    assert_true(rate_parse(span_of("120/minute"), &rate));
    assert_true(rate.count == 120 && rate.window_s == 60);
    assert_true(rate_parse(span_of("5 per 2 Hours"), &rate));
    assert_true(rate.count == 5 && rate.window_s == 7200);
    assert_false(rate_parse(span_of("120"), &rate));
    assert_false(rate_parse(span_of("0/second"), &rate));
}

TEST(the_window_slides_for_each_client)
{
    static struct rate_limiter limiter;
    struct rate rate = {.count = 2, .window_s = 1};
    assert_true(rate_limiter_allows(&limiter, rate, span_of("a"), 1000));
    assert_true(rate_limiter_allows(&limiter, rate, span_of("a"), 1900));
    assert_false(rate_limiter_allows(&limiter, rate, span_of("a"), 1950));
    assert_true(rate_limiter_allows(&limiter, rate, span_of("b"), 1950));
    assert_false(rate_limiter_allows(&limiter, rate, span_of("a"), 2000));
    assert_true(rate_limiter_allows(&limiter, rate, span_of("a"), 2600));
}

RUN_TESTS(cmocka_unit_test(json_becomes_a_python_literal), cmocka_unit_test(rates_are_read),
          cmocka_unit_test(the_window_slides_for_each_client))
