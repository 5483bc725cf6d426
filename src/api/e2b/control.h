/* The control plane's requests and documents. What only E2B knows is kept in labels. */
#pragma once

#include "api/e2b/common.h"

#define E2B_LABEL_PREFIX "hutch.e2b."
#define E2B_TEMPLATE_LABEL E2B_LABEL_PREFIX "template"
#define E2B_USUAL_TIMEOUT_S 300

/* The caller drops *out either way. Fails with ENOENT for an unknown template. */
int e2b_read_creation(struct engine *engine, const struct key *key, struct span body,
                      struct box_request *out, struct error *err);
/* The member `timeout`, within the operator's limit. */
double e2b_read_timeout(struct fields *fields, const struct engine_config *config, double least);

/*
 * Reads allowOut and denyOut into out->narrowed, which stays NULL where the operator's policy is
 * all that applies. Fails with ENONET for more than that, and ENOTSUP for what cannot be enforced.
 */
int e2b_read_egress(struct fields *network, bool denies_internet, struct run_request *out,
                    struct error *err);

/* A stopped sandbox is one that was paused without its memory. */
bool e2b_is_paused(const struct box *box);
unsigned e2b_cpu_count(const struct engine_config *config);

/* With its tokens. */
void e2b_write_sandbox(struct buffer *out, const struct api *api, const struct box *box);
void e2b_write_detail(struct buffer *out, const struct api *api, const struct box *box);
void e2b_write_metric(struct buffer *out, const struct api *api, const struct box *box);
/* From the engine's JSON for it. */
void e2b_write_snapshot(struct buffer *out, struct span snapshot);

void e2b_list_sandboxes(struct api *api, struct http_request *request);
void e2b_list_running_sandboxes(struct api *api, struct http_request *request);
void e2b_list_snapshots(struct api *api, struct http_request *request);
