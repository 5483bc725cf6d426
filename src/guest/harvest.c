#include "guest/harvest.h"

#include <string.h>

#define MAX_DEPTH 16

void harvest_skip(struct harvest *harvest, enum skip_reason reason)
{
    if (harvest->skipped++ >= MAX_SKIPPED_REPORTED)
        return;
    AUTO(buffer_drop) struct buffer payload = {0};
    buffer_add(&payload, &(uint8_t){reason}, 1);
    buffer_add_span(&payload, buffer_span(&harvest->path));
    buffer_truncate(&payload, GUEST_MAX_PATH);
    harvest->sink(harvest->context, FRAME_SKIPPED, buffer_span(&payload));
}

bool harvest_lists(const char *name)
{
    return name[0] != '.' && strcmp(name, "__pycache__") != 0 && strcmp(name, "node_modules") != 0;
}

bool harvest_reaches(struct harvest *harvest, bool is_folder, unsigned depth)
{
    const char *only_folder = harvest->rules->folder;
    if (harvest->path.size < GUEST_MAX_PATH && depth <= MAX_DEPTH &&
        (!is_folder || !*only_folder || strcmp(harvest->path.data, only_folder) == 0))
        return true;
    harvest_skip(harvest, SKIP_LOCATION);
    return false;
}

static bool has_wanted_suffix(const struct harvest *harvest)
{
    const char *dot = strrchr(harvest->path.data, '.');
    struct span suffixes = span_of(harvest->rules->suffixes);
    return suffixes.size == 0 || span_list_has(suffixes, ' ', span_of(dot));
}

bool harvest_wants(struct harvest *harvest, bool is_regular, size_t size)
{
    const struct artifact_rules *rules = harvest->rules;
    if (!is_regular)
        harvest_skip(harvest, SKIP_NOT_REGULAR);
    else if (!has_wanted_suffix(harvest))
        harvest_skip(harvest, SKIP_TYPE);
    else if (size == 0 && rules->skip_empty)
        harvest_skip(harvest, SKIP_EMPTY);
    else if (size > rules->max_file_size || size > rules->max_total_size - harvest->total_size)
        harvest_skip(harvest, SKIP_TOO_LARGE);
    else if (harvest->count >= rules->max_count)
        harvest_skip(harvest, SKIP_TOO_MANY);
    else
        return true;
    return false;
}

bool harvest_wants_named(struct harvest *harvest, bool is_regular, size_t size)
{
    if (is_regular && size <= harvest->rules->max_total_size - harvest->total_size)
        return true;
    harvest_skip(harvest, is_regular ? SKIP_TOO_LARGE : SKIP_NOT_REGULAR);
    return false;
}

void harvest_begin(struct harvest *harvest, size_t size)
{
    harvest->count++;
    harvest->total_size += size;
    harvest->sink(harvest->context, FRAME_ARTIFACT, buffer_span(&harvest->path));
}
