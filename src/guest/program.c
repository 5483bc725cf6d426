#include "guest/program.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool program_find(const char *name, struct span folders, char out[PATH_MAX])
{
    if (strchr(name, '/'))
        return snprintf(out, PATH_MAX, "%s", name) < PATH_MAX && is_program(out);
    for (struct span folder; span_split(&folders, ':', &folder);)
        if (span_starts_with(folder, "/") &&
            snprintf(out, PATH_MAX, "%.*s/%s", (int)folder.size, folder.data, name) < PATH_MAX &&
            is_program(out))
            return true;
    return false;
}
