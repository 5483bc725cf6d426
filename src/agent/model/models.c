#include "agent/model/models.h"

#include <stdlib.h>

#include "base/memory.h"

struct models {
    const struct model_config *config;
    struct upstreams *upstreams;
};

int models_open(struct event_base *loop, const struct model_config *config, struct engine *engine,
                struct models **out, struct error *err)
{
    struct upstreams *upstreams = NULL;
    if (upstreams_open(loop, config, &engine_status_of(engine).config->upstream, &upstreams, err) <
        0)
        return error_result(err);
    *out = NEW(struct models);
    **out = (struct models){config, upstreams};
    return 0;
}

void models_drop(struct models **models)
{
    if (*models)
        upstreams_drop(&(*models)->upstreams);
    free(*models);
    *models = NULL;
}

const struct model_config *models_config(const struct models *models)
{
    return models->config;
}

struct upstreams *models_upstreams(const struct models *models)
{
    return models->upstreams;
}
