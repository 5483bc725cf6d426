#include "base/metrics.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* Seconds. A run takes from under a millisecond to minutes. */
static const double bounds[] = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                0.5,    1,     2.5,    5,     10,   30,    60,   300};

struct series {
    char *values[METRIC_MAX_LABELS];
    double sum;
    uint64_t *buckets; /* one for each bound, and one for the rest; only a histogram has them */
};

struct metric_family {
    const struct metric *metric;
    struct series *series; /* sorted by their values */
    size_t count;
};

static size_t label_count(const struct metric *metric)
{
    size_t count = 0;
    while (count < METRIC_MAX_LABELS && metric->labels[count])
        count++;
    return count;
}

static struct metric_family *family_of(struct metrics *all, const struct metric *metric)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->families[i].metric == metric)
            return &all->families[i];
    APPEND(all->families, all->count) = (struct metric_family){.metric = metric};
    return &all->families[all->count - 1];
}

/* Whether there is such a series. *place is where it is, or would be. */
static bool find_series(const struct metric_family *family, const struct labels *labels,
                        size_t *place)
{
    size_t count = label_count(family->metric);
    size_t low = 0;
    for (size_t high = family->count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = 0;
        for (size_t i = 0; i < count && order == 0; i++)
            order = strcmp(labels->values[i] ?: "", family->series[middle].values[i]);
        if (order == 0) {
            *place = middle;
            return true;
        }
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    *place = low;
    return false;
}

static struct series *series_of(struct metric_family *family, struct labels labels)
{
    size_t place = 0;
    if (find_series(family, &labels, &place))
        return &family->series[place];
    if (family->count >= METRIC_MAX_SERIES) {
        for (size_t i = 0; i < METRIC_MAX_LABELS; i++)
            labels.values[i] = "other";
        if (find_series(family, &labels, &place))
            return &family->series[place];
    }
    struct series series = {0};
    for (size_t i = 0; i < label_count(family->metric); i++)
        series.values[i] = string_copy(labels.values[i] ?: "");
    if (family->metric->type == METRIC_HISTOGRAM)
        series.buckets = memory_zeroed((COUNT(bounds) + 1) * sizeof *series.buckets);
    APPEND(family->series, family->count) = series;
    memmove(&family->series[place + 1], &family->series[place],
            (family->count - 1 - place) * sizeof series);
    family->series[place] = series;
    return &family->series[place];
}

void metrics_add(struct metrics *all, const struct metric *metric, struct labels labels,
                 double amount)
{
    struct series *series = series_of(family_of(all, metric), labels);
    series->sum += amount;
    if (!series->buckets)
        return;
    size_t bucket = 0;
    while (bucket < COUNT(bounds) && amount > bounds[bucket])
        bucket++;
    series->buckets[bucket]++;
}

void metrics_drop(struct metrics *all)
{
    for (size_t i = 0; i < all->count; i++) {
        struct metric_family *family = &all->families[i];
        for (size_t j = 0; j < family->count; j++) {
            for (size_t k = 0; k < METRIC_MAX_LABELS; k++)
                free(family->series[j].values[k]);
            free(family->series[j].buckets);
        }
        free(family->series);
    }
    free(all->families);
    *all = (struct metrics){0};
}

/* Without the braces. */
static void write_labels(struct buffer *out, const struct metric *metric,
                         const struct series *series)
{
    for (size_t i = 0; i < label_count(metric); i++) {
        buffer_printf(out, "%s%s=\"", i > 0 ? "," : "", metric->labels[i]);
        for (const char *at = series->values[i]; *at; at++) {
            if (strchr("\\\"\n", *at))
                buffer_add_text(out, "\\");
            buffer_add(out, *at == '\n' ? "n" : at, 1);
        }
        buffer_add_text(out, "\"");
    }
}

static void write_sample(struct buffer *out, const char *name, const char *suffix,
                         const char *labels, double value)
{
    buffer_printf(out, "%s%s%s%s%s %.15g\n", name, suffix, *labels ? "{" : "", labels,
                  *labels ? "}" : "", value);
}

static void write_histogram(struct buffer *out, const char *name, const char *labels,
                            const struct series *series)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= COUNT(bounds); i++) {
        count += series->buckets[i];
        buffer_printf(out, "%s_bucket{%s%sle=\"", name, labels, *labels ? "," : "");
        if (i < COUNT(bounds))
            buffer_printf(out, "%g", bounds[i]);
        else
            buffer_add_text(out, "+Inf");
        buffer_printf(out, "\"} %" PRIu64 "\n", count);
    }
    write_sample(out, name, "_sum", labels, series->sum);
    write_sample(out, name, "_count", labels, (double)count);
}

void metrics_write(const struct metrics *all, struct buffer *out)
{
    static const char *const types[] = {"counter", "gauge", "histogram"};
    AUTO(buffer_drop) struct buffer labels = {0};
    for (size_t i = 0; i < all->count; i++) {
        const struct metric_family *family = &all->families[i];
        const struct metric *metric = family->metric;
        buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                      types[metric->type]);
        for (size_t j = 0; j < family->count; j++) {
            const struct series *series = &family->series[j];
            buffer_truncate(&labels, 0);
            write_labels(&labels, metric, series);
            if (series->buckets)
                write_histogram(out, metric->name, buffer_text(&labels), series);
            else
                write_sample(out, metric->name, "", buffer_text(&labels), series->sum);
        }
    }
}
