/* Which key a request acts as, and what each key's requests may add up to. */
#pragma once

#include "api/api.h"
#include "engine/box.h"

/*
 * For a route's `admit`. If one of these three is true, the request has its key. The first is the
 * one check of an API key, whichever header a dialect takes it from.
 */
bool api_accept_key(struct api *api, struct http_request *request, struct span offered);
/* Or a dialect's own token, which may be NULL. One that is set is needed even with no key. */
bool api_accept_key_or_token(struct api *api, struct http_request *request, struct span offered,
                             const char *token);
/* For a caller that has shown something less than the key itself, and so is never an admin. */
void api_accept_on_behalf(struct api *api, struct http_request *request, struct key *key);
/* For the door that only the operator can open. */
void api_accept_operator(struct api *api, struct http_request *request);

/* As boxes_find, for the request's key. The log then names the sandbox. */
int api_find_box(const struct api *api, struct http_request *request, struct span id,
                 struct box **out, struct error *err);

/* The key with that secret, the default one's included; or NULL. */
struct key *api_find_key(const struct api *api, struct span secret);

/* Once it has its key: AS_KEY_HEADER, the route's access, and quotas. Replies if it is false. */
bool api_admit_caller(struct api *api, const struct route *route, struct http_request *request);

/*
 * Hangs up on the open requests, but for one, that showed the key's secret. With `or_act_as_it`,
 * also on those that act as it.
 */
void api_hang_up_on(struct api *api, const struct key *key, bool or_act_as_it,
                    const struct http_request *spared);
