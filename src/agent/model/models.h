/* What all of a process's model services share: settings, upstreams, events and recordings. */
#pragma once

#include "agent/model/upstream.h"
#include "engine/engine.h"

struct models;

/* After the engine, and before privileges are shed. The config must outlast it. */
int models_open(struct event_base *loop, const struct model_config *config, struct engine *engine,
                struct models **out, struct error *err);
/* Before the engine, and after every service that has an owner. *models may be NULL. */
void models_drop(struct models **models);

const struct model_config *models_config(const struct models *models);
struct upstreams *models_upstreams(const struct models *models);
struct feed *models_feed(const struct models *models);
