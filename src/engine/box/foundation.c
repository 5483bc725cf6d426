/* What a sandbox's files lie on, kept for as long as they are. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/box/parts.h"

static char *text_of(const struct record *record)
{
    struct buffer text = {0};
    record_write(&text, record);
    return text.data;
}

int foundation_pin(const struct boxes *boxes, const char *environment, struct foundation *out,
                   struct error *err)
{
    const struct queue_events *events = &boxes->queue->events;
    const struct record *record = NULL;
    if (environments_find(boxes->environments, environment, &record, err) < 0) {
        if (events->is_being_prepared(events->context, environment))
            return error_set(err, EBUSY, "the environment %s is being prepared; try again later",
                             environment);
        err->code = EINVAL;
        return error_context(err, "environment");
    }
    *out = (struct foundation){.environment = span_copy(span_of(environment)),
                               .pinned = text_of(record)};
    return 0;
}

void foundation_add_layer(const struct boxes *boxes, struct foundation *foundation,
                          const char *disk)
{
    size_t size = ++foundation->layer_count * sizeof(struct disk *);
    foundation->layers = memory_resize(foundation->layers, size);
    foundation->layers[foundation->layer_count - 1] = disk_hold(boxes->disks, disk);
}

struct foundation foundation_copy(const struct boxes *boxes, const struct foundation *foundation)
{
    struct foundation copy = {.environment = span_copy(span_of(foundation->environment)),
                              .pinned = span_copy(span_of(foundation->pinned))};
    for (size_t i = 0; i < foundation->layer_count; i++)
        foundation_add_layer(boxes, &copy, disk_id(foundation->layers[i]));
    return copy;
}

void foundation_drop(struct foundation *foundation)
{
    while (foundation->layer_count > 0)
        disk_release(&foundation->layers[--foundation->layer_count]);
    free(foundation->layers);
    foundation->layers = NULL;
    string_drop(&foundation->environment);
    string_drop(&foundation->pinned);
}

static struct supply *supply_with_pin(const struct boxes *boxes, const struct offer *offer,
                                      const char *pinned)
{
    for (const struct box *box = TAILQ_FIRST(&boxes->all); box; box = TAILQ_NEXT(box, entry))
        if (box->supply && box->supply->offer == offer && !box->supply->broken &&
            strcmp(box->terms.foundation.pinned, pinned) == 0)
            return box->supply;
    return NULL;
}

struct supply *foundation_supply(const struct boxes *boxes, enum isolation_kind isolation,
                                 struct foundation *foundation, struct error *err)
{
    AUTO(record_drop) struct record pinned = {0};
    const struct record *current = NULL;
    struct offer *offer =
        isolations_choose(&boxes->environments->terms.isolations, isolation, ABILITY_LASTING, err);
    if (!offer || record_read(span_of(foundation->pinned), &pinned, err) < 0)
        return NULL;
    struct supply *supply = NULL;
    if (environments_find(boxes->environments, foundation->environment, &current, err) == 0 &&
        span_equals(buffer_span(&current->image.layers), buffer_span(&pinned.image.layers))) {
        string_drop(&foundation->pinned);
        foundation->pinned = text_of(current);
        supply = environments_supply(boxes->environments, offer, foundation->environment, err);
    } else if (!(supply = supply_with_pin(boxes, offer, foundation->pinned))) {
        struct environment environment =
            environment_make(&boxes->environments->sources, &pinned, NULL);
        return environments_open_private(boxes->environments, offer, &environment, err);
    }
    if (supply)
        supply_hold(supply);
    return supply;
}
