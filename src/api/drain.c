#include "api/drain.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/timer.h"

#define LOOK_INTERVAL_MS 5
/* For the first request of a connection, which is better refused than reset. */
#define STRANGER_PATIENCE_MS 250

struct drain {
    struct api *api;
    struct drain_plan plan;
    struct event *look;
    double deadline_ms;
    bool is_closing; /* the work is done, and even reading is refused, or it might never end */
    double closing_ms;
    bool was_quiet;
};

static unsigned count_requests(const struct drain *drain, enum http_errand errand)
{
    unsigned count = 0;
    for (size_t i = 0; i < drain->plan.server_count; i++)
        if (drain->plan.servers[i])
            count += http_server_count(drain->plan.servers[i], errand);
    return count;
}

static unsigned count_work(const struct drain *drain)
{
    return count_requests(drain, HTTP_WORK) + agents_count_started(drain->api->agents);
}

static void begin_closing(struct drain *drain)
{
    drain->is_closing = true;
    drain->closing_ms = clock_ms();
    for (size_t i = 0; i < drain->plan.server_count; i++)
        if (drain->plan.servers[i])
            http_server_stop_listening(drain->plan.servers[i]);
}

static bool awaits_strangers(const struct drain *drain)
{
    for (size_t i = 0; i < drain->plan.server_count; i++)
        if (drain->plan.servers[i] &&
            http_server_census(drain->plan.servers[i]).connections[HTTP_STRANGER] > 0)
            return clock_ms() - drain->closing_ms < STRANGER_PATIENCE_MS;
    return false;
}

static void on_look(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct drain *drain = context;
    unsigned work = count_work(drain);
    unsigned all = work + count_requests(drain, HTTP_LATE) + count_requests(drain, HTTP_WATCH);
    if (work == 0 && !drain->is_closing)
        begin_closing(drain);
    bool is_quiet =
        all == 0 && !awaits_strangers(drain) && !engine_status_of(drain->api->engine).draining;
    bool is_overdue = clock_ms() >= drain->deadline_ms;
    if (is_overdue && all > 0)
        log_warning("drain_timeout_s has passed; giving up on the requests and agent runs that "
                    "are left: %u",
                    all);
    /* Twice, since a watcher hears of an end one turn of the loop later. */
    if (is_overdue || (is_quiet && drain->was_quiet))
        (void)event_base_loopbreak(drain->api->loop);
    drain->was_quiet = is_quiet;
    timer_arm(drain->look, LOOK_INTERVAL_MS);
}

void drain_begin(struct api *api, struct drain_plan plan)
{
    struct drain *drain = api->drain = NEW(struct drain);
    *drain = (struct drain){.api = api,
                            .plan = plan,
                            .look = evtimer_new(api->loop, on_look, drain),
                            .deadline_ms = clock_ms() + plan.timeout_s * 1e3};
    engine_announce_stop(api->engine);
    agents_start_no_more(api->agents);
    unsigned work = count_work(drain);
    if (work > 0)
        log_info("draining: waiting up to %g s for the requests and agent runs under way: %u; "
                 "a second signal stops at once",
                 plan.timeout_s, work);
    timer_arm(drain->look, 0);
}

void drain_drop(struct drain **drain)
{
    if (*drain)
        event_free((*drain)->look);
    free(*drain);
    *drain = NULL;
}

static bool starts_work(const struct route *route)
{
    if (route->in_drain != DRAIN_BY_METHOD)
        return route->in_drain == DRAIN_REFUSED;
    return strcmp(route->method, "GET") != 0 && strcmp(route->method, "DELETE") != 0;
}

bool drain_admits(const struct drain *drain, const struct route *route,
                  struct http_request *request)
{
    if (!drain)
        return true;
    /* So that a balancer's idle connections are gone before we are. */
    http_add_header(request, "Connection", "close");
    http_set_errand(request, HTTP_LATE);
    bool is_health_check = route->any_host;
    if (!starts_work(route) && (is_health_check || !drain->is_closing))
        return true;
    api_refuse(request, (struct refusal){503, "unavailable",
                                         "the server is stopping; try another, or this one "
                                         "again once it has restarted"});
    return false;
}
