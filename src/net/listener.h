#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * address is HOST:PORT, as the flag gave it; port 0 picks one. Returns the socket, and writes its
 * URL.
 */
int listen_tcp(const char *address, const char *flag, struct buffer *url, struct error *err);

/* A path to a socket in an open folder, short enough however deep that folder lies. */
char *unix_socket_path(int folder, const char *name);
/* Replaces a stale socket. Only its owner can connect. */
int listen_unix(int folder, const char *name, struct error *err);
