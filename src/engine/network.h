/* Where the engine's guests and requests meet net/gateway.h. */
#pragma once

#include "engine/guest.h"
#include "engine/run.h"
#include "net/gateway.h"

struct socket_source guest_socket_source(struct guest *guest);

bool run_network_is_off(const struct run_request *request);
/* With the network off, a gateway only explains refusals, so most such runs go without. */
bool run_wants_gateway(const struct run_request *request);
