/* A request to change the environments. The API, the CLI and the settings all make these. */
#pragma once

#include "engine/installer.h"
#include "engine/record.h"

#define MAX_PRELOADS 64

enum change_kind {
    CHANGE_CREATE,
    CHANGE_DECLARE, /* creates it, or brings it into line with the configuration file */
    CHANGE_ADD,
    CHANGE_REMOVE,
    CHANGE_DELETE,
    CHANGE_PRUNE, /* deletes the layers that no environment has */
    CHANGE_TIDY,  /* deletes only what every job does as it ends */
};

struct change {
    enum change_kind kind;
    char *name;        /* NULL for the last two kinds */
    char *image;       /* a reference to pull, or else only a label for the archive */
    char *upload;      /* the id of an uploaded archive */
    bool is_operators; /* not from the network, so its registry may be one that no policy lists */
    bool has_archive;
    int archive; /* an open one, which the change owns */
    char *interpreters[LANGUAGE_COUNT];
    struct package_change packages[LANGUAGE_COUNT];
    struct buffer preloads[LANGUAGE_COUNT];
    char *declaration;
};

/*
 * Reads the fields of a JSON object into a change that has its kind, any archive, and its name
 * unless that is among them. Fails with EBADMSG or EINVAL; the caller drops the change either way.
 */
int change_read(struct span body, struct change *change, struct error *err);
void change_drop(struct change *change);

int environment_name_check(struct span name, struct error *err);
