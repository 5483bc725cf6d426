#include "isolation/native/options.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"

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

const char *builder_options_first(char **words, const char *option)
{
    const char *value = builder_options_next(&words, option);
    return value ? value : "";
}

static unsigned number_of(char **words, const char *option)
{
    return (unsigned)strtoul(builder_options_first(words, option), NULL, 10);
}

struct builder_options builder_options_read(char **words)
{
    return (struct builder_options){
        .words = words,
        .programs = builder_options_first(words, OPTION_PROGRAMS),
        .data_dir = builder_options_first(words, OPTION_DATA_DIR),
        .user = builder_options_first(words, OPTION_USER),
        .for_gvisor = *builder_options_first(words, OPTION_GVISOR),
        .cgroups = (enum cgroup_policy)number_of(words, OPTION_CGROUPS),
        .cpu_percent = number_of(words, OPTION_CPU_PERCENT),
        .template_memory_mb = number_of(words, OPTION_TEMPLATE_MEMORY),
    };
}

int builder_options_open_in_store(const struct builder_options *options, const char *path)
{
    /* Without dots, the path cannot come back to the store itself. */
    if (!*options->data_dir || !*path || strchr(path, '.')) {
        errno = EINVAL;
        return -1;
    }
    AUTO(string_drop) char *store_path = string_format("%s/" STORE_FOLDER, options->data_dir);
    AUTO(fd_drop) int store = open(store_path, O_PATH | O_CLOEXEC);
    return store < 0 ? -1 : file_open_beneath(store, path, O_PATH | O_DIRECTORY);
}
