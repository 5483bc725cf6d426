/*
 * hutch-which PROGRAM...: finds an image's interpreters, even if it has no shell. For each program
 * it writes a NUL to stderr, followed by the absolute path if there is one.
 */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/span.h"

static bool is_program(const char *path)
{
    struct stat status;
    return path[0] == '/' && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           access(path, X_OK) == 0;
}

static void report(const char *program)
{
    fputc('\0', stderr);
    if (strchr(program, '/')) {
        fputs(is_program(program) ? program : "", stderr);
        return;
    }
    struct span folders = span_of(getenv("PATH"));
    for (struct span folder; span_split(&folders, ':', &folder);) {
        char path[PATH_MAX];
        int size = snprintf(path, sizeof path, "%.*s/%s", (int)folder.size, folder.data, program);
        if (size < PATH_MAX && is_program(path)) {
            fputs(path, stderr);
            return;
        }
    }
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        report(argv[i]);
    return 0;
}
