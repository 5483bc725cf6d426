/*
 * hutch-which PROGRAM...: finds an image's interpreters, even if it has no shell. For each program
 * it writes a NUL to stderr, followed by the absolute path if there is one.
 */
#include <stdio.h>
#include <stdlib.h>

#include "guest/program.h"

static void report(const char *program)
{
    char path[PATH_MAX];
    fputc('\0', stderr);
    if (program_find(program, span_of(getenv("PATH")), path) && path[0] == '/')
        fputs(path, stderr);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        report(argv[i]);
    return 0;
}
