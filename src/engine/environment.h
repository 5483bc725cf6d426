/* An environment as sandboxes need it: a record, worked out against this host and its store. */
#pragma once

#include "engine/interpreter.h"
#include "engine/store.h"
#include "isolation/isolation.h"

/* What every environment draws on. */
struct environment_sources {
    struct store store;
    struct interpreter usual[LANGUAGE_COUNT]; /* for a record that names none */
    struct error missing[LANGUAGE_COUNT];     /* why such a one has no program */
    bool has_ca_bundle;
};

/* Each list holds NUL-terminated strings. */
struct environment {
    char *name;
    char *host_python;                  /* beneath its own packages; NULL in an image */
    char *interpreters[LANGUAGE_COUNT]; /* as guests start them; NULL if missing */
    struct error missing[LANGUAGE_COUNT];
    struct buffer preloads[LANGUAGE_COUNT];
    struct buffer variables; /* every guest's, before the request's own */
    char *directory;         /* where programs start; NULL for the workspace */
    bool is_image;
    bool is_for_job; /* which must work when the disk is full */
    bool as_root;    /* the guests of its runs */
    bool has_ca_bundle;

    /* See struct realm_spec. */
    struct buffer layers;
    struct buffer host_paths;
    struct buffer folders;
    struct buffer writable_folders;
    struct buffer node_modules;
};

/* The program that the record's packages go with; NULL if it has none. */
const char *environment_base_interpreter(const struct environment_sources *sources,
                                         const struct record *record, enum language language);

/* image_draft names the draft that holds any layers that are not in the store yet, or is NULL. */
struct environment environment_make(const struct environment_sources *sources,
                                    const struct record *record, const char *image_draft);
void environment_drop(struct environment *environment);

/* Adds "PATH:target" for a folder of packages, or for the draft that is to become one. */
void environment_add_folder(const struct store *store, struct buffer *folders, const char *id,
                            const char *target);

/* Borrows from the environment. */
struct realm_spec environment_realm_spec(const struct environment *environment);
/* Whether sandboxes of it have that folder of the store. */
bool environment_uses(const struct environment *environment, enum shelf shelf, const char *name);

/* Adds to a list the NAME=value with which a request replaces one of the environment's. */
void environment_add_override(const struct environment *environment, struct buffer *out,
                              const char *variable);
