/* What is asked of a model service. */
#pragma once

#include <stdint.h>

#include "agent/model/models.h"

#define MODEL_USUAL_PORT 8080
#define MODEL_MAX_TAG 256
#define MODEL_SPEC_FIELDS                                                                          \
    "mode, port, name, batch, task, sample, max_calls, max_tokens, controller_timeout_s, url, "    \
    "key, replay"

enum model_mode { MODEL_PROXY, MODEL_CONTROLLER, MODEL_REPLAY, MODEL_MODE_COUNT };

extern const char *const model_mode_names[MODEL_MODE_COUNT];

/* They go on each event, and a controller may ask for one batch's. Each text may be NULL. */
struct model_tags {
    struct key *owner; /* only its controllers get the events; set by whatever takes the spec */
    char *batch;
    char *task;
    char *agent_run;
    unsigned sample;
};

/* It owns its texts, each of which may be NULL. Zeroed is a proxy with the operator's settings. */
struct model_spec {
    enum model_mode mode;
    uint16_t port; /* zero for MODEL_USUAL_PORT */
    char *name;    /* that /v1/models lists; a proxy also puts it into every request */
    struct model_tags tags;
    uint64_t max_calls; /* zero for no limit, like the next */
    uint64_t max_tokens;
    double controller_timeout_s; /* for each request; zero for the setting's */
    char *url;                   /* a proxy's own upstream; see struct upstream_choice */
    char *key;                   /* never to be stored or logged */
    struct buffer replay;        /* JSON: a recording's id, or an array of its records */
};

/*
 * Reads the API's object ModelServiceSpec, from a checked span. Fails with EINVAL, or ERANGE for a
 * limit above the operator's, and names the field. The caller drops *out either way.
 */
int model_spec_read(const struct models *models, struct span object, struct model_spec *out,
                    struct error *err);
struct model_spec model_spec_copy(const struct model_spec *spec);
void model_spec_drop(struct model_spec *spec);

/* The name that an agent should ask for: the spec's, the setting `model`, or "default". */
const char *model_spec_name(const struct models *models, const struct model_spec *spec);
