/*
 * A change to an environment as the operator gives it, on the command line or in the configuration
 * file: the API's fields, but with paths for image, requirements and package_json, and with any
 * name or path for python and node.
 */
#pragma once

#include "cli/settings.h"

struct change_source {
    struct buffer body; /* the API's request, left open for more members */
    char *archive;      /* the image's path, if it is not a reference */
};

/* Relative paths start from base. The caller drops *out either way. */
int change_source_read(const struct settings *settings, struct span fields, const char *base,
                       bool for_this_host, struct change_source *out, struct error *err);
void change_source_drop(struct change_source *source);

/* Opens the image as a file. A folder is packed into a temporary one first. */
int change_source_open_archive(const struct change_source *source, struct error *err);

/* Starts a job for each environment in the configuration file that is not yet as it says. */
int declare_environments(const struct settings *settings, struct engine *engine, struct error *err);
