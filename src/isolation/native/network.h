/* A sandbox's network namespace. isolation/sockets.h says how the server uses it. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "isolation/sockets.h"

int network_raise_loopback(struct error *err);

/* Visits init's namespace for a socket, and returns to the one that home is open on. */
int network_open_socket(pid_t init, int home, const struct socket_spec *spec, struct error *err);
