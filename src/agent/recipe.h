/* How to install and run an agent, as a YAML file says. docs/agents.md gives the format. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "engine/language.h"

#define RECIPE_FORMAT 1
#define RECIPE_MAX_SIZE (256 * KIB)
/* Of each list or section. */
#define RECIPE_MAX_ITEMS 64
#define RECIPE_MIN_TIMEOUT_S 0.1
#define RECIPE_MAX_TIMEOUT_S 604800

/* In order. Those before the last are the installation's. */
enum recipe_phase {
    RECIPE_PRE_INIT,
    RECIPE_INSTALL,
    RECIPE_POST_INIT,
    RECIPE_BEFORE_RUN,
    RECIPE_PHASE_COUNT
};

extern const char *const recipe_phase_names[RECIPE_PHASE_COUNT];

struct recipe_commands {
    struct recipe_command {
        char *text;
        double timeout_s; /* zero for its phase's */
    } * items;
    size_t count;
};

/* Each text may be NULL, and each list holds NUL-terminated strings. */
struct recipe {
    char *description;
    struct {
        char *type; /* "python" or "node" */
        char *version;
        char *environment;
    } runtime;
    char *source;
    struct recipe_commands phases[RECIPE_PHASE_COUNT];
    struct buffer files;     /* a path and its content by turns; templates, like the next two */
    struct buffer variables; /* a name and its value by turns */
    struct buffer results;
    char *run;
    struct {
        double install_s;
        double setup_s;
        double run_s;
    } timeouts;
    double model_port; /* zero for the usual one */
    bool uses_model;   /* it mentions model_url */
};

/* Fails with EINVAL, as "ORIGIN:LINE: KEY: why". The caller drops *out either way. */
int recipe_read(struct span text, const char *origin, struct recipe *out, struct error *err);
void recipe_drop(struct recipe *recipe);

/* Fails with EINVAL unless it is a git URL, with an optional #REF. */
int recipe_check_source(const char *source, struct error *err);

struct shipped_recipe {
    const char *name; /* NULL ends the table */
    const char *text;
};

extern const struct shipped_recipe shipped_recipes[];

/* Fails with ENOENT, in words that list the choices. */
const struct shipped_recipe *shipped_recipe_find(struct span name, struct error *err);
