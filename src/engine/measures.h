/* The engine's metrics: what it counts as things happen, and what it reads when it is asked. */
#pragma once

#include "base/metrics.h"
#include "engine/run.h"

struct boxes;
struct queue;

extern const struct metric builder_restarts_metric;
extern const struct metric template_failures_metric;
extern const struct metric preparation_failures_metric;
extern const struct metric interruptions_metric;

/* For a run that is over, started or not. `outcome` is as run_outcome_of gives it. */
void measure_run(struct metrics *counters, const char *key, const struct run_request *request,
                 const struct run_result *result, const char *outcome);

void measure_queue(const struct queue *queue, struct metrics *out);
void measure_boxes(const struct boxes *boxes, unsigned most, struct metrics *out);
