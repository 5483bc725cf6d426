/* Numbers for Prometheus, and its text format. Not thread-safe. */
#pragma once

#include "base/buffer.h"

#define METRIC_MAX_LABELS 4
/* Further series of one metric are added up in one whose labels are all "other". */
#define METRIC_MAX_SERIES 4000
#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

enum metric_type { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM /* of seconds */ };

/* A constant, since its address is what tells it from others. */
struct metric {
    const char *name;
    enum metric_type type;
    const char *labels[METRIC_MAX_LABELS];
    const char *help;
};

/* Starts a `struct metric` that is one, with its name. */
#define GAUGE(...)                                                                                 \
    {                                                                                              \
        .type = METRIC_GAUGE, .name = __VA_ARGS__                                                  \
    }

/* The values of a metric's labels, in order. NULL is as "". */
struct labels {
    const char *values[METRIC_MAX_LABELS];
};
#define LABELS(...) ((struct labels){{__VA_ARGS__}})
#define NO_LABELS LABELS(NULL)

/* Zeroed is empty. */
struct metrics {
    struct metric_family *families;
    size_t count;
};

void metrics_drop(struct metrics *all);
/*
 * Adds to a counter or gauge, or is one more observation of a histogram. Adding zero makes a
 * counter appear, without which Prometheus would miss its first rise.
 */
void metrics_add(struct metrics *all, const struct metric *metric, struct labels labels,
                 double amount);
void metrics_write(const struct metrics *all, struct buffer *out);
