/* The listener through which clients reach HTTP servers inside sandboxes. */
#pragma once

#include "api/api.h"

struct ports;

/*
 * Listens as api->config.ports says, by default on the host of api_address. *out stays NULL if the
 * setting is `off`.
 */
int ports_open(struct api *api, const char *api_address, struct ports **out, struct error *err);
/* Hangs up on every client. *ports may be NULL. */
void ports_drop(struct ports **ports);

/* What follows "PORT-ID." in a Host. */
void ports_write_domain(const struct ports *ports, struct buffer *out);
/* Of open connections. */
size_t ports_count(const struct ports *ports);
/* For the log. */
const char *ports_address(const struct ports *ports);

/* GET /v1/sandboxes/{id}/ports/{port} */
void ports_get_link(struct api *api, struct http_request *request);
