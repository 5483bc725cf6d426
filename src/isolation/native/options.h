/* The command line of the keeper and the builder. */
#pragma once

#include "isolation/native/orders.h"

struct builder_options {
    char **words; /* pairs of option and value, ending in NULL */
    const char *programs;
    const char *data_dir; /* empty if there is none */
    const char *user;     /* the operator's name, for /etc/subuid */
    enum cgroup_policy cgroups;
    unsigned cpu_percent;
    unsigned template_memory_mb;
    bool for_gvisor;
};

struct builder_options builder_options_read(char **words);

/* The first value, or "". */
const char *builder_options_first(char **words, const char *option);
/* Steps through the values of a repeatable option. *cursor starts as options->words. */
const char *builder_options_next(char ***cursor, const char *option);

/* Opens a folder strictly within the store, following no link. Returns -1 with errno. */
int builder_options_open_in_store(const struct builder_options *options, const char *path);
