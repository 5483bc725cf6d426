#include "engine/network.h"

#define MAX_SCANNED (64 * KIB)

/* A guess. A miss costs an entry in refused_hosts, and never lets a connection through. */
static const char *const hints[] = {
    "://",   "http",    "socket", "connect",  "requests", "urllib", "fetch",
    "axios", "dns",     "smtp",   "ftp",      "curl",     "wget",   "/dev/tcp",
    "ssh ",  "install", "clone",  "download", "apt-get",  "npx ",
};

static struct socket_order *open_socket(void *guest, struct socket_spec spec, socket_opened *opened,
                                        void *context)
{
    return guest_open_socket(guest, spec, opened, context);
}

static void cancel_socket(void *guest, struct socket_order **order)
{
    guest_cancel_socket(guest, order);
}

struct socket_source guest_socket_source(struct guest *guest)
{
    if (guest_line(guest) >= 0)
        return (struct socket_source){.line = guest_line(guest)};
    return (struct socket_source){.open = open_socket, .cancel = cancel_socket, .sandbox = guest};
}

bool run_network_is_off(const struct run_request *request)
{
    return policy_is_off(request->allowed) ||
           (request->narrowed && policy_is_off(request->narrowed));
}

static struct span head_of(const struct buffer *text)
{
    return (struct span){text->data, text->size < MAX_SCANNED ? text->size : MAX_SCANNED};
}

bool run_wants_gateway(const struct run_request *request)
{
    if (!run_network_is_off(request))
        return true;
    for (size_t i = 0; i < COUNT(hints); i++)
        if (span_contains(head_of(&request->code), hints[i]))
            return true;
    /* The engine's own helpers have no source to judge by. */
    return request->command.size > 0;
}
