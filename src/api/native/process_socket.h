/* GET /v1/sandboxes/{id}/socket: one process's input, output and control, on a WebSocket. */
#pragma once

#include "api/api.h"

/* The first byte of each binary message from the server. */
enum { SOCKET_STDOUT = 1, SOCKET_STDERR = 2 };

void process_socket_open(struct api *api, struct http_request *request);
