#include "cli/setting_values.h"
#include "unit.h"

static void assert_parsed(int (*parse)(struct span, double *, struct error *), const char *text,
                          int expected)
{
    double value = 0;
    assert_int_equal(parse(span_of(text), &value, &(struct error){0}) < 0 ? -1 : (int)value,
                     expected);
}

TEST(durations)
{
    assert_parsed(parse_duration, "60", 60);
    assert_parsed(parse_duration, "45S", 45);
    assert_parsed(parse_duration, "1m30s", 90);
    assert_parsed(parse_duration, "0", -1);
    assert_parsed(parse_duration, "500ms", -1);
    assert_parsed(parse_duration, "soon", -1);
}

TEST(sizes)
{
    assert_parsed(parse_size, "256m", 256);
    assert_parsed(parse_size, "256", 256);
    assert_parsed(parse_size, "1G", 1024);
    assert_parsed(parse_size, "512MB", 512);
    assert_parsed(parse_size, "268435456b", 256);
    assert_parsed(parse_size, "1k", -1);
    assert_parsed(parse_size, "1g1m", -1);
}

RUN_TESTS(cmocka_unit_test(durations), cmocka_unit_test(sizes))
