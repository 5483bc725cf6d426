/* What the store keeps of an environment. docs/architecture.md gives the format. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "engine/language.h"

#define DEFAULT_ENVIRONMENT "default"
#define RECORD_FORMAT 1
#define FOLDER_ID_SIZE 16
#define DIGEST_SIZE 64

/* Each list holds NUL-terminated strings. */
struct image {
    char *source; /* NULL on the host's system */
    char *digest;
    struct buffer layers; /* lowest first */
    struct buffer variables;
    char *directory;
};

struct packages {
    char *folder;      /* NULL if there are none */
    char *interpreter; /* that they were installed for */
    struct buffer requested;
    struct buffer installed; /* a JSON object of names and versions */
    struct buffer declared;  /* the names that the configuration file asked for */
};

struct record {
    char *name;
    struct image image;
    /* NULL means the server's own on the host's system, and none in an image. */
    char *interpreters[LANGUAGE_COUNT];
    struct packages packages[LANGUAGE_COUNT];
    struct buffer preloads[LANGUAGE_COUNT];
    char *declaration; /* a fingerprint of its section of the configuration file, or NULL */
};

bool environment_name_is_valid(struct span name);
bool is_hex(struct span text, size_t digits);

/* Both leave *out for the caller to drop either way. */
int record_read(struct span text, struct record *out, struct error *err);
int image_read(struct span object, struct image *out, struct error *err);

void record_write(struct buffer *out, const struct record *record);
/* As the API shows it, with the interpreters that it comes to. */
void record_describe(struct buffer *out, const struct record *record,
                     const char *const interpreters[LANGUAGE_COUNT]);

struct record record_copy(const struct record *record);
void record_drop(struct record *record);
void image_drop(struct image *image);
