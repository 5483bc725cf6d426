#include <stdio.h>

#include "base/metrics.h"
#include "unit.h"

static const struct metric calls = {.name = "calls_total", .labels = {"a", "b"}, .help = "Calls."};
static const struct metric waits = {.name = "waits", .type = METRIC_HISTOGRAM, .help = "Waits."};

static bool shows(const struct metrics *all, const char *text)
{
    AUTO(buffer_drop) struct buffer out = {0};
    metrics_write(all, &out);
    return span_contains(buffer_span(&out), text);
}

static void series_are_added_up_sorted_and_escaped(UNUSED void **state)
{
    AUTO(metrics_drop) struct metrics all = {0};
    metrics_add(&all, &calls, LABELS("z", "\"\\\n"), 1);
    metrics_add(&all, &calls, LABELS("a", NULL), 4e12);
    metrics_add(&all, &calls, LABELS("a", ""), 1);
    assert_true(shows(&all, "# HELP calls_total Calls.\n# TYPE calls_total counter\n"
                            "calls_total{a=\"a\",b=\"\"} 4000000000001\n"
                            "calls_total{a=\"z\",b=\"\\\"\\\\\\n\"} 1\n"));
}

static void a_bucket_holds_its_bound_and_all_below(UNUSED void **state)
{
    AUTO(metrics_drop) struct metrics all = {0};
    metrics_add(&all, &waits, NO_LABELS, 0.5);
    metrics_add(&all, &waits, NO_LABELS, 1000);
    assert_true(shows(&all, "waits_bucket{le=\"0.25\"} 0\nwaits_bucket{le=\"0.5\"} 1\n"));
    assert_true(shows(&all, "waits_bucket{le=\"300\"} 1\nwaits_bucket{le=\"+Inf\"} 2\n"
                            "waits_sum 1000.5\nwaits_count 2\n"));
}

static void series_beyond_the_limit_become_one(UNUSED void **state)
{
    AUTO(metrics_drop) struct metrics all = {0};
    for (int i = 0; i < METRIC_MAX_SERIES + 50; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "%d", i);
        metrics_add(&all, &calls, LABELS(name, "b"), 1);
    }
    metrics_add(&all, &calls, LABELS("7", "b"), 1);
    assert_true(shows(&all, "{a=\"other\",b=\"other\"} 50\n"));
    assert_true(shows(&all, "{a=\"7\",b=\"b\"} 2\n"));
}

RUN_TESTS(cmocka_unit_test(series_are_added_up_sorted_and_escaped),
          cmocka_unit_test(a_bucket_holds_its_bound_and_all_below),
          cmocka_unit_test(series_beyond_the_limit_become_one))
