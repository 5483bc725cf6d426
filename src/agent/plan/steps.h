/* A plan's steps: read from a model's reply, checked as a whole, and given their arguments. */
#pragma once

#include "agent/plan/request.h"

#define MAX_STEPS 64

enum step_status { STEP_PENDING, STEP_RUNNING, STEP_OK, STEP_ERROR, STEP_SKIPPED };

/* No error has an empty type. */
struct step_error {
    struct buffer type;
    struct buffer message;
    struct buffer traceback;
};

struct step {
    size_t id;
    char *thought; /* may be NULL */
    const struct feature *feature;
    enum step_status status;
    struct buffer args; /* a JSON object; its references are replaced when the step begins */
    struct buffer result;
    struct step_error error;

    /* An interpreter's. */
    struct buffer code;
    struct repair {
        struct buffer code;
        struct step_error error;
    } * repairs;
    size_t repair_count;
};

struct steps {
    struct step *items;
    size_t count;
};

/*
 * Checks all that can be known before any step has run: names, arguments, code and references.
 * Fails in words meant for the model. The caller drops *out either way.
 */
int steps_read(const struct plan_request *request, struct span reply, struct steps *out,
               struct error *err);
void steps_drop(struct steps *steps);

/*
 * Replaces the references in the step's args. Fails with ENOENT if a result lacks what one names,
 * EINVAL if the args then do not fit their schema, or E2BIG.
 */
int steps_resolve(const struct steps *steps, struct step *step, struct error *err);

/* Adds the new code that a reply gives for the step: fenced, bare, or within JSON. */
int step_read_repair(const struct step *step, struct span reply, struct buffer *code,
                     struct error *err);

void step_error_drop(struct step_error *error);
