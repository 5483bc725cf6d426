#include "guest/program.h"

#include <stdio.h>
#include <string.h>

#include "base/fd.h"

bool program_find(const char *name, struct span folders, char out[PATH_MAX])
{
    if (strchr(name, '/'))
        return snprintf(out, PATH_MAX, "%s", name) < PATH_MAX && path_is_program(out);
    for (struct span folder; span_split(&folders, ':', &folder);)
        if (span_starts_with(folder, "/") &&
            snprintf(out, PATH_MAX, "%.*s/%s", (int)folder.size, folder.data, name) < PATH_MAX &&
            path_is_program(out))
            return true;
    return false;
}
