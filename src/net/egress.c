/* The limits that gateways share. */
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "net/gateway_parts.h"

#define MAX_PASSAGES 4096
#define MAX_PASSAGES_EACH 256
/* The server's last quarter is kept for sandboxes that hold fewer than this. */
#define FAIR_SHARE 8
#define LOG_PERIOD_MS 60e3
#define MAX_LOGGED 120

struct egress *egress_new(struct event_base *loop, const struct upstream_config *upstream)
{
    struct egress *egress = NEW(struct egress);
    *egress = (struct egress){.loop = loop, .upstream = *upstream, .max_passages = MAX_PASSAGES};
    lookup_pool_init(&egress->lookups, loop);
    /* Each takes two descriptors, and half of all stay free for clients and sandboxes. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur / 4 < MAX_PASSAGES)
        egress->max_passages = (unsigned)(files.rlim_cur / 4);
    return egress;
}

bool egress_is_draining(const struct egress *egress)
{
    return !LIST_EMPTY(&egress->draining);
}

void egress_drop(struct egress **egress)
{
    if (!*egress)
        return;
    while (egress_is_draining(*egress))
        gateway_free(LIST_FIRST(&(*egress)->draining));
    lookup_pool_drop(&(*egress)->lookups);
    free(*egress);
    *egress = NULL;
}

bool egress_has_room(const struct gateway *gateway, struct objection *why)
{
    const struct egress *egress = gateway->egress;
    unsigned most = egress->max_passages;
    if (gateway->passage_count >= MAX_PASSAGES_EACH)
        (void)objection_raise(why, "the sandbox has %d connections open already",
                              MAX_PASSAGES_EACH);
    else if (egress->passage_count >= (gateway->passage_count < FAIR_SHARE ? most : most / 4 * 3))
        (void)objection_raise(why, "the server has too many connections open");
    else
        return true;
    return objection_advise(why, "open fewer at once");
}

void gateway_refuse(struct gateway *gateway, const struct destination *to,
                    const struct objection *why)
{
    struct egress *egress = gateway->egress;
    const struct refused_host *refused = refused_hosts_add(&gateway->refused, to, why);
    if (!refused)
        return;
    if (egress->logged == 0 || clock_ms() - egress->log_period_ms > LOG_PERIOD_MS) {
        egress->log_period_ms = clock_ms();
        egress->logged = 0;
    }
    if (egress->upstream.quiet || egress->logged == MAX_LOGGED)
        return;
    AUTO(buffer_drop) struct buffer line = {0};
    refused_host_write(&line, refused);
    log_info("a sandbox %s", line.data);
    if (++egress->logged == MAX_LOGGED)
        log_warning("sandboxes are refused many hosts; this minute's others are not logged");
}
