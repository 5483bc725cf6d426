#include "base/json.h"
#include "engine/activity.h"
#include "unit.h"

#define IDLE "{\"runs\":0,\"p50_ms\":null,\"p99_ms\":null}"

static bool shows(struct activity *activity, double now_ms, const char *text)
{
    AUTO(buffer_drop) struct buffer out = {0};
    activity_describe(activity, now_ms, &out);
    return span_contains(buffer_span(&out), text);
}

static void a_second_shows_once_it_is_whole_and_until_it_is_too_old(UNUSED void **state)
{
    static struct activity activity;
    for (int ms = 100; ms > 0; ms--)
        activity_note(&activity, 500, ms);
    assert_false(shows(&activity, 999, "\"runs\":100"));
    assert_true(
        shows(&activity, 1000, IDLE ",{\"runs\":100,\"p50_ms\":50.000,\"p99_ms\":99.000}]"));
    assert_true(shows(&activity, 120999, "[{\"runs\":100,"));
    assert_false(shows(&activity, 121000, "\"runs\":100"));
}

static void more_runs_than_samples_are_all_counted(UNUSED void **state)
{
    static struct activity activity;
    for (int run = 0; run < 5000; run++)
        activity_note(&activity, 7000, 2);
    assert_true(shows(&activity, 8000, "{\"runs\":5000,\"p50_ms\":2.000,\"p99_ms\":2.000}]"));
}

RUN_TESTS(cmocka_unit_test(a_second_shows_once_it_is_whole_and_until_it_is_too_old),
          cmocka_unit_test(more_runs_than_samples_are_all_counted))
