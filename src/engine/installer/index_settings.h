/* What the operator has told pip or npm about where packages come from. */
#pragma once

#include "base/buffer.h"

#define MAX_SETTINGS_FILE_SIZE (4 * MIB)

struct index_setting {
    char *name;
    struct buffer value;
};

/* Each list holds NUL-terminated strings. */
struct index_settings {
    struct index_setting *entries;
    size_t count;
    struct buffer hosts;       /* "host:port" */
    struct buffer folders;     /* absolute */
    struct buffer authorities; /* PEM text */
    struct buffer warnings;    /* they name a setting, never its value */
};

void pip_settings_read(struct index_settings *out);
void npm_settings_read(struct index_settings *out);
void index_settings_drop(struct index_settings *settings);

/* The emptied value of that name, for the caller to fill. Valid until the next call. */
struct buffer *index_settings_set(struct index_settings *settings, struct span name);
/* NULL if it is not set, or is empty. */
struct buffer *index_settings_get(const struct index_settings *settings, const char *name);

/* Notes the host of an http or https URL, and ignores anything else. */
void index_settings_add_host(struct index_settings *settings, struct span url);
void index_settings_add_proxy(struct index_settings *settings, const char *name);
/* Trusts the certificates in the file that a variable or setting names. path may be NULL. */
void index_settings_trust(struct index_settings *settings, const char *name, const char *path);
/* Puts the file's text in the place of its path, since a sandbox cannot see the file. */
void index_settings_embed(struct index_settings *settings, struct index_setting *entry);

/* Expands a leading "~/". The caller owns the result. */
char *settings_path(struct span path);
/* A missing file reads as empty; an unreadable one also leaves a warning that names `kind`. */
struct buffer index_settings_load(struct index_settings *settings, const char *kind,
                                  const char *path);
/* In lower case, with "-" for "_". The caller owns the result. */
char *settings_name(struct span name);
