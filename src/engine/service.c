#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "engine/service_link.h"

#define MAX_UNREAD (256 * MIB)
#define MAX_UNREAD_IN_ALL (1024 * MIB)

/* Input and new processes are held back long before this, so only a deaf sandbox gets here. */
#define MAX_BACKLOG (16 * MIB)

static void lose(struct service *service, const char *why)
{
    guest_stop_listening(service->guest);
    service->ready = false;
    service->events.lost(service->events.context, why);
}

size_t service_backlog(const struct service *service)
{
    return service->outgoing.size + guest_backlog(service->guest);
}

void service_post(struct service *service, struct message message)
{
    message_add(&service->outgoing, message);
    event_active(service->post, 0, 0);
}

static void on_sent(void *context)
{
    struct service *service = context;
    if (!service->congested)
        return;
    service->congested = false;
    processes_resume_input(service);
}

static void on_post(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct service *service = context;
    if (service_backlog(service) > MAX_BACKLOG) {
        buffer_drop(&service->outgoing);
        lose(service, "the sandbox stopped listening");
    } else if (service->ready && service->outgoing.size > 0) {
        guest_send(service->guest, &service->outgoing);
        if (guest_backlog(service->guest) == 0)
            on_sent(service);
    }
}

static void on_frame(void *context, const struct frame *frame)
{
    struct service *service = context;
    struct message message;
    if (frame->type == FRAME_READY && !service->ready) {
        service->ready = true;
        event_active(service->post, 0, 0);
    } else if (frame->type == FRAME_FAILED) {
        char why[128];
        (void)snprintf(why, sizeof why, "the sandbox failed: %.*s", SPAN_FORMAT(frame->payload));
        lose(service, why);
    } else if (!service->ready || !message_parse(frame, &message) ||
               !processes_hear(service, &message)) {
        lose(service, "the sandbox's init broke the protocol");
    }
}

static void on_closed(void *context)
{
    const struct service *service = context;
    lose(context, guest_was_booted(service->guest)
                      ? "gVisor died, which passing limits.memory_mb can cause"
                      : "the sandbox's init died");
}

struct service *service_open(struct event_base *loop, struct guest *guest,
                             struct service_defaults defaults, size_t *all_unread,
                             struct service_events events)
{
    struct service *service = NEW(struct service);
    *service = (struct service){.loop = loop,
                                .guest = guest,
                                .events = events,
                                .environment = defaults.environment,
                                .all_unread = all_unread,
                                .folder = string_format("%s", defaults.folder),
                                .post = event_new(loop, -1, 0, on_post, service)};
    TAILQ_INIT(&service->processes);
    buffer_add_span(&service->variables, defaults.variables);
    guest_listen(guest,
                 (struct guest_listener){
                     .frame = on_frame, .closed = on_closed, .sent = on_sent, .context = service});
    struct buffer order = {0};
    frame_add(&order, FRAME_SERVE, (struct span){0});
    guest_send(guest, &order);
    return service;
}

void service_drop(struct service **service, const char *why)
{
    struct service *dropped = *service;
    *service = NULL;
    if (!dropped)
        return;
    guest_stop_listening(dropped->guest);
    processes_abandon(dropped, why);
    inquests_abandon(dropped);
    event_free(dropped->post);
    buffer_drop(&dropped->outgoing);
    buffer_drop(&dropped->variables);
    free(dropped->folder);
    free(dropped);
}

int service_check_room(const struct service *service, size_t size, struct error *err)
{
    /* Whoever writes small pieces waits for each to be read. */
    if (size <= SERVICE_WINDOW)
        return 0;
    if (service->unread > 0 && service->unread + size > MAX_UNREAD)
        return error_set(err, EBUSY,
                         "the sandbox's processes have %zu MiB of unread stdin; try again once "
                         "they have read it, or stop them",
                         service->unread / MIB);
    if (*service->all_unread + size > MAX_UNREAD_IN_ALL)
        return error_set(err, EBUSY,
                         "the server holds too much unread stdin; try again shortly, or send it "
                         "in pieces of 256 KiB");
    return 0;
}

struct event_base *service_loop(const struct service *service)
{
    return service->loop;
}

const char *service_folder(const struct service *service)
{
    return service->folder;
}
