#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "agent/model/parts.h"
#include "base/memory.h"
#include "net/linger.h"

struct model_service *models_service_named(const struct models *models, const struct key *key,
                                           struct span id)
{
    struct model_service *service = LIST_FIRST(&models->services);
    while (service && (service->spec.tags.owner != key ||
                       !span_equals(id, (struct span){service->id.text, ID_SIZE})))
        service = LIST_NEXT(service, entry);
    return service;
}

struct model_service *models_service_in(const struct models *models, const struct box *box)
{
    struct model_service *service = LIST_FIRST(&models->services);
    while (service && service->stay.box != box)
        service = LIST_NEXT(service, entry);
    return service;
}

static bool is_in_use(void *models, const struct key *key, struct span id)
{
    return models_service_named(models, key, id) != NULL;
}

int models_open(struct event_base *loop, const struct model_config *config, struct engine *engine,
                struct models **out, struct error *err)
{
    struct upstreams *upstreams = NULL;
    if (upstreams_open(loop, config, &engine_status_of(engine).config->upstream, &upstreams, err) <
        0)
        return error_result(err);
    struct models *models = NEW(struct models);
    *models = (struct models){
        .loop = loop,
        .config = config,
        .engine = engine,
        .upstreams = upstreams,
        .feed = feed_new(loop),
        .intakes = intakes_new(loop),
        .recordings = recordings_new(loop, engine, config->keep_days, is_in_use, models),
        .linger = linger_new(loop)};
    *out = models;
    return 0;
}

void models_drop(struct models **models)
{
    struct models *dropped = *models;
    *models = NULL;
    if (!dropped)
        return;
    for (struct model_service *next, *service = LIST_FIRST(&dropped->released); service;
         service = next) {
        next = LIST_NEXT(service, released_entry);
        model_service_drop(&service);
    }
    linger_free(dropped->linger);
    recordings_drop(&dropped->recordings);
    feed_drop(&dropped->feed);
    intakes_drop(&dropped->intakes);
    upstreams_drop(&dropped->upstreams);
    free(dropped);
}

const struct model_config *models_config(const struct models *models)
{
    return models->config;
}

struct upstreams *models_upstreams(const struct models *models)
{
    return models->upstreams;
}

struct feed *models_feed(const struct models *models)
{
    return models->feed;
}

void model_usage_write(struct buffer *out, struct model_usage usage)
{
    json_write_key(out, "usage");
    buffer_printf(out,
                  "{\"calls\":%" PRIu64 ",\"input_tokens\":%" PRIu64 ",\"output_tokens\":%" PRIu64
                  ",\"waited_s\":%.3f}",
                  usage.calls, usage.input_tokens, usage.output_tokens, usage.waited_ms / 1e3);
}

void models_post_end(struct models *models, const struct model_service *service,
                     const struct model_tags *tags, struct model_end end)
{
    AUTO(buffer_drop) struct buffer members = {0};
    buffer_add_text(&members, ",\"reason\":");
    json_write_string(&members, span_of(end.reason));
    if (end.has_exit_code)
        buffer_printf(&members, ",\"exit_code\":%d", end.exit_code);
    else
        buffer_add_text(&members, ",\"exit_code\":null");
    model_usage_write(&members, service ? model_service_usage(service) : (struct model_usage){0});
    (void)feed_post(models->feed, &(struct feed_news){
                                      .kind = FEED_END,
                                      .service = service ? service->id.text : NULL,
                                      .sandbox = service ? service->sandbox.text : NULL,
                                      .tags = tags,
                                      .members = buffer_span(&members),
                                  });
}

void models_announce_end(struct models *models, const struct model_tags *tags, struct model_end end)
{
    models_post_end(models, NULL, tags, end);
}

void models_announce_result(struct models *models, const struct model_tags *tags,
                            struct span result)
{
    AUTO(buffer_drop) struct buffer members = {0};
    buffer_add_text(&members, ",\"result\":");
    json_write_compact(&members, result);
    (void)feed_post(
        models->feed,
        &(struct feed_news){.kind = FEED_RESULT, .tags = tags, .members = buffer_span(&members)});
}

void models_list_recordings(const struct models *models, const struct key *key, struct buffer *out)
{
    recordings_list(models->recordings, key, out);
}

void models_flush_trajectory(const struct models *models, struct span agent_run)
{
    for (struct model_service *service = LIST_FIRST(&models->services); service;
         service = LIST_NEXT(service, entry))
        if (service->spec.tags.agent_run && span_is(agent_run, service->spec.tags.agent_run))
            service_flush_recording(service);
}

int models_open_recording(const struct models *models, const struct key *key, struct span id,
                          struct error *err)
{
    /* Whoever has seen a call's reply must find its record. */
    struct model_service *service = models_service_named(models, key, id);
    if (service)
        service_flush_recording(service);
    return recordings_open(models->recordings, key, id, err);
}

int models_link_recording(const struct models *models, const struct key *key, struct span id,
                          int folder, const char *name, struct error *err)
{
    return recordings_link(models->recordings, key, id, folder, name, err);
}

int models_delete_recording(struct models *models, const struct key *key, struct span id,
                            struct error *err)
{
    if (is_in_use(models, key, id))
        return error_set(err, ETXTBSY, "its model service is still running; stop that first");
    return recordings_delete(models->recordings, key, id, err);
}

void models_delete_recordings(struct models *models, const struct key *key)
{
    recordings_delete_all(models->recordings, key);
}
