/* The body of POST /start_async. */
#pragma once

#include "api/fields.h"
#include "engine/box.h"

/* All but the environment. The image and any id become the labels rock.image and rock.id. */
void rock_read_start(struct fields *fields, const struct engine_config *config,
                     struct box_request *out);

/* What the setting rock.images gives for the image, which the caller frees; or NULL. */
char *rock_map_image(struct span images, const char *image);
