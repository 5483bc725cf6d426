/* The command line of the keeper and the builder. */
#pragma once

#include "isolation/native/orders.h"

struct builder_options {
    char **words; /* pairs of option and value, ending in NULL */
    const char *programs;
    enum cgroup_policy cgroups;
    unsigned cpu_percent;
};

struct builder_options builder_options_read(char **words);

/* Steps through the values of a repeatable option. *cursor starts as options->words. */
const char *builder_options_next(char ***cursor, const char *option);
