/* The languages with no runtime of their own, as rows of a table that the operator extends. */
#pragma once

#include "engine/run.h"

/* A command goes through sh only if it needs to, as in make. */
struct toolchain {
    const char *name;
    const char *file;        /* in the workspace, for the code */
    const char *compile;     /* may be NULL */
    const char *run;         /* a command; or NULL, with a driver */
    const char *driver;      /* Python that runs the file, and so can be forked from a template */
    const char *environment; /* for requests that name none; may be NULL */
};

/* The operator's rows, which come before the built-in ones. Zeroed is empty. */
struct toolchains {
    struct toolchain *rows;
    size_t count;
};

/* From the configuration's section `languages`, as JSON. The caller drops *out either way. */
int toolchains_read(struct span section, struct toolchains *out, struct error *err);
void toolchains_drop(struct toolchains *all);

/* Sets the request's language, and any toolchain. The error lists the choices. */
int run_request_choose_language(struct run_request *request, const struct toolchains *all,
                                struct span name, struct error *err);
/* Once its code and files are set: moves the code to its toolchain's file, if it has one. */
int run_request_place_code(struct run_request *request, struct error *err);

/* The name of the built-in one for a file with that suffix, or NULL. */
const char *toolchain_of_file(const char *path);
/* Adds NUL-terminated words. */
void toolchain_split_command(struct buffer *words, const char *command);
