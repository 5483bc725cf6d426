#include "api/rock/start_request.h"

#include <string.h>

#include "api/rock/rock.h"
#include "api/rock/text.h"
#include "engine/record.h"

#define MAX_NAME_SIZE 512
#define USUAL_IDLE_MINUTES 360
#define MAX_SECONDS 1e12

static double at_most(double value, double most)
{
    return value < most ? value : most;
}

/* The SDK asks for 8g and 50G unless it is told otherwise, so more than the ceiling is no fault. */
static void read_size(struct fields *fields, const char *name, enum limit limit,
                      const struct limits *ceilings, struct limits *out)
{
    const char *text = fields_string(fields, name, OPTIONAL);
    double size = 0;
    if (!text)
        return;
    if (!rock_read_size(span_of(text), &size) || size < limit_rules[limit].least)
        fields_reject(fields, name, "must be a size of %.10gm or more, such as 512m or 8g",
                      limit_rules[limit].least);
    else
        out->value[limit] = (uint32_t)at_most(size, ceilings->value[limit]);
}

static void read_label(struct fields *fields, const char *name, enum presence presence,
                       const char *label, struct buffer *out)
{
    const char *text = fields_string(fields, name, presence);
    if (text && (span_trim(span_of(text)).size == 0 || strlen(text) > MAX_NAME_SIZE))
        fields_reject(fields, name, "must be 1 to %d bytes, and not blank", MAX_NAME_SIZE);
    else if (text)
        buffer_printf(out, "%s=%s%c", label, text, 0);
}

static void refuse_what_is_missing(struct fields *fields)
{
    const char *system = fields_string(fields, "image_os", OPTIONAL);
    if (system && !span_is_any_case(span_of(system), "linux"))
        fields_reject(fields, "image_os", "Hutch runs only linux");
    if (fields_number(fields, "num_gpus", 0, 1e6, 0) > 0)
        fields_reject(fields, "num_gpus", "Hutch gives sandboxes no GPUs; leave this out");
    if (fields_string(fields, "accelerator_type", OPTIONAL))
        fields_reject(fields, "accelerator_type", "Hutch gives sandboxes no GPUs; leave this out");
    if (fields_flag(fields, "use_kata_runtime"))
        fields_reject(fields, "use_kata_runtime",
                      "Hutch has no Kata; leave this out, and see the setting isolation");
    if (fields_number(fields, "auto_archive_seconds", 0, MAX_SECONDS, -1) >= 0)
        fields_reject(fields, "auto_archive_seconds",
                      "Hutch has no object storage; keep the files with auto_delete_seconds");
}

void rock_read_start(struct fields *fields, const struct engine_config *config,
                     struct box_request *out)
{
    double longest = config->sandboxes.max_ttl_s;
    double minutes =
        fields_number(fields, "auto_clear_time_minutes", 0.01, MAX_SECONDS, USUAL_IDLE_MINUTES);
    double kept_s = fields_number(fields, "auto_delete_seconds", 0, MAX_SECONDS, 0);
    *out = (struct box_request){
        .run = {.limits = config->sandboxes.limits, .allowed = config->network},
        .lifetime = {.ttl_s = longest,
                     .idle_s = at_most(minutes * 60, longest),
                     .on_expiry = kept_s > 0 ? EXPIRY_STOP : EXPIRY_DELETE,
                     .stopped_ttl_s = at_most(kept_s, longest)}};
    read_label(fields, "image", REQUIRED, "rock.image", &out->labels);
    read_label(fields, "sandbox_id", OPTIONAL, "rock.id", &out->labels);
    read_size(fields, "memory", LIMIT_MEMORY_MB, &config->sandboxes.ceilings, &out->run.limits);
    read_size(fields, "disk", LIMIT_DISK_MB, &config->sandboxes.ceilings, &out->run.limits);
    refuse_what_is_missing(fields);
}

int rock_images_check(struct span images, struct error *err)
{
    for (struct span image, environment; span_split_pair(&images, &image, &environment);)
        if (image.size == 0 || !environment_name_is_valid(environment))
            return error_set(
                err, EINVAL,
                "must be like python:3.11=default, with commas between; \"%.*s\" is not",
                SPAN_FORMAT(image));
    return 0;
}

char *rock_map_image(struct span images, const char *image)
{
    for (struct span name, environment; span_split_pair(&images, &name, &environment);)
        if (span_is(name, image))
            return span_copy(environment);
    return NULL;
}
