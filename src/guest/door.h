/*
 * How a process that the service did not start becomes one of its own: a template's fork, or a
 * context's twin.
 *
 * The server makes up a name and gives it to both. The service binds an abstract datagram socket of
 * that name, and the arrival sends it one byte with the service's ends of its four streams, in the
 * order of enum stream. The arrival's parent exits, so the service also becomes its parent.
 *
 * Nothing is at stake if another process of the sandbox comes instead: they all have equal rights.
 */
#pragma once

#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#define DOOR_NAME_SIZE 40
/* An arrival may be quicker than the service. hutch_branch.py repeats this. */
#define DOOR_PATIENCE_MS 5000

static inline socklen_t door_address(const char *name, struct sockaddr_un *address)
{
    size_t size = strnlen(name, DOOR_NAME_SIZE - 1);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, size);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size);
}
