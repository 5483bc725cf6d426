/* The settings `plans.*`. */
#pragma once

struct plan_config {
    const char *planning_model; /* may be NULL */
    double timeout_s;
    unsigned concurrency;
    unsigned keep;
};
