/* The requests about a sandbox's life, as the native API spells them. */
#pragma once

#include "engine/box.h"

/* Each fails as run_request_from_json does. An empty body counts as {}. */

/* The caller drops *out either way. */
int box_request_from_json(struct span body, const struct engine_config *config,
                          struct box_request *out, struct error *err);
/* The same for a body that may have those other fields too, which the caller finds in *whole. */
int box_request_read(struct span body, const char *others, const struct engine_config *config,
                     struct box_request *out, struct span *whole, struct error *err);
/* Changes only what the body names. */
int lifetime_from_json(struct span body, const struct engine_config *config,
                       struct lifetime *lifetime, struct error *err);
/* The caller frees *name, which is NULL if there is none. */
int snapshot_name_from_json(struct span body, char **name, struct error *err);
/* Sets out->narrowed. The caller drops *out either way. */
int network_change_from_json(struct span body, const struct engine_config *config,
                             struct run_request *out, struct error *err);
/* The body of a pause or a stop. */
int clock_choice_from_json(struct span body, bool *stops_clock, struct error *err);
