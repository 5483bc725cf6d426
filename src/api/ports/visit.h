/* One client's connection to the ports' listener, from its first byte to its last. */
#pragma once

#include <sys/queue.h>

#include "api/api.h"
#include "api/ports/site.h"

/* Counted apart, so that those who have yet to show a key cannot crowd out those who have. */
#define PORT_MAX_STRANGERS 1024
#define PORT_MAX_VISITS 1024
#define PORT_MAX_VISITS_PER_SANDBOX 256
#define PORT_HEAD_TIMEOUT_S 10
#define PORT_CONNECT_TIMEOUT_S 10
/* How long a WebSocket outlasts its sandbox, so that its last bytes can be read. */
#define PORT_FAREWELL_S 5

struct visits {
    const struct api *api;
    struct port_site site;
    struct linger_ring *linger;
    TAILQ_HEAD(, visit) all; /* oldest first */
    size_t count;
    size_t strangers; /* those of them whose head has yet to come */
    size_t max_strangers;
};

/* Takes over the socket. */
void visits_add(struct visits *visits, int client);
/* Hangs up on the oldest strangers. */
void visits_free_descriptors(struct visits *visits);
void visits_end_all(struct visits *visits);
