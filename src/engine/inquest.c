#include "base/timer.h"
#include "engine/service_link.h"

#define MEASUREMENT_MS 2000

static void stop_waiting(struct inquest *inquest)
{
    if (inquest->service)
        LIST_REMOVE(inquest, entry);
    inquest->service = NULL;
}

static void give_verdicts(struct service *service)
{
    for (struct inquest *inquest; (inquest = LIST_FIRST(&service->inquests));) {
        stop_waiting(inquest);
        inquest->out_of_memory = service->memory_kills > inquest->known_kills;
        timer_arm(inquest->verdict, 0);
    }
}

static void on_measured(void *context, const struct sandbox_usage *usage)
{
    struct service *service = context;
    service->is_being_measured = false;
    service->memory_kills = usage->memory_kills;
    give_verdicts(service);
}

static void on_verdict(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct inquest *inquest = context;
    stop_waiting(inquest);
    inquest->done(inquest->context, inquest->out_of_memory);
}

void inquest_prepare(struct inquest *inquest, const struct service *service)
{
    inquest->known_kills = service->memory_kills;
}

void inquest_open(struct inquest *inquest, struct service *service,
                  void (*done)(void *context, bool out_of_memory), void *context)
{
    inquest->service = service;
    inquest->done = done;
    inquest->context = context;
    inquest->verdict = evtimer_new(service->loop, on_verdict, inquest);
    timer_arm(inquest->verdict, MEASUREMENT_MS);
    LIST_INSERT_HEAD(&service->inquests, inquest, entry);
    service->is_being_measured = true;
    guest_measure(service->guest, on_measured, service);
}

void inquest_drop(struct inquest *inquest)
{
    stop_waiting(inquest);
    if (inquest->verdict)
        event_free(inquest->verdict);
    inquest->verdict = NULL;
}

static void ignore(UNUSED void *context, UNUSED const struct sandbox_usage *usage)
{
}

void inquests_abandon(struct service *service)
{
    give_verdicts(service);
    /* A question cannot be withdrawn, only replaced. */
    if (service->is_being_measured)
        guest_measure(service->guest, ignore, service);
}
