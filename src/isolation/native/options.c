#include "isolation/native/options.h"

#include <stdlib.h>
#include <string.h>

const char *builder_options_next(char ***cursor, const char *option)
{
    while ((*cursor)[0] && (*cursor)[1]) {
        char **pair = *cursor;
        *cursor += 2;
        if (strcmp(pair[0], option) == 0)
            return pair[1];
    }
    return NULL;
}

static const char *first_value(char **words, const char *option)
{
    const char *value = builder_options_next(&words, option);
    return value ? value : "";
}

struct builder_options builder_options_read(char **words)
{
    return (struct builder_options){
        .words = words,
        .programs = first_value(words, OPTION_PROGRAMS),
        .cgroups = (enum cgroup_policy)strtoul(first_value(words, OPTION_CGROUPS), NULL, 10),
        .cpu_percent = (unsigned)strtoul(first_value(words, OPTION_CPU_PERCENT), NULL, 10),
    };
}
