/* Starts a template, and learns from two pipes when it is ready and when it has stopped. */
#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "guest/protocol.h"
#include "isolation/native/native.h"

#define MAX_MODULE_LIST (64 * KIB)
#define MAX_OUTPUT_KEPT (4 * KIB)

struct pipe_reader {
    struct event *event;
    struct buffer text;
};

struct template
{
    struct realm *realm;
    uint32_t slot;
    struct template_events events;
    struct pipe_reader output;
    struct pipe_reader modules;
};

uint32_t native_template_slot(const struct template *template)
{
    return template ? template->slot : NO_TEMPLATE;
}

static void stop_reading(struct pipe_reader *reader)
{
    if (reader->event) {
        AUTO(fd_drop) int fd = event_get_fd(reader->event);
        event_free(reader->event);
    }
    reader->event = NULL;
}

/* Keeps the last `limit` bytes. Returns false at the end. */
static bool read_more(struct pipe_reader *reader, size_t limit)
{
    ssize_t got =
        read(event_get_fd(reader->event), buffer_reserve(&reader->text, 4 * KIB), 4 * KIB);
    if (got <= 0) {
        stop_reading(reader);
        return false;
    }
    buffer_commit(&reader->text, (size_t)got);
    if (reader->text.size > limit)
        buffer_consume(&reader->text, reader->text.size - limit);
    return true;
}

static void on_modules(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct template *template = context;
    if (read_more(&template->modules, MAX_MODULE_LIST))
        return;
    struct span list = buffer_span(&template->modules.text);
    if (span_ends_with_any_case(list, "\n"))
        template->events.ready(template->events.context, span_trim(list));
}

static void on_output(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct template *template = context;
    if (read_more(&template->output, MAX_OUTPUT_KEPT))
        return;
    stop_reading(&template->modules);
    AUTO(string_drop)
    char *reason = span_copy(interpreter_last_words(buffer_span(&template->output.text)));
    template->events.stopped(template->events.context, reason);
}

static int start_reading(struct template *template, struct pipe_reader *reader,
                         event_callback_fn callback, struct packet_fds *fds)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fds->fd[fds->count++] = ends[1];
    reader->event = event_new(template->realm->isolation->loop, ends[0], EV_READ | EV_PERSIST,
                              callback, template);
    return event_add(reader->event, NULL);
}

int native_template_start(struct realm *realm, struct span arguments, struct span variables,
                          UNUSED struct sandbox_shape usual, struct template_events events,
                          struct template **out, struct error *err)
{
    uint32_t slot = 0;
    while (slot < MAX_TEMPLATES && realm->templates[slot])
        slot++;
    if (!realm->up || slot == MAX_TEMPLATES || arguments.size + variables.size > MAX_COMMAND_SIZE)
        return error_set(err, EAGAIN, "the builder cannot take another template");
    struct template *template = NEW(struct template);
    *template = (struct template){.realm = realm, .slot = slot, .events = events};
    realm->templates[slot] = template;

    struct packet_fds fds = {0};
    if (start_reading(template, &template->output, on_output, &fds) < 0 ||
        start_reading(template, &template->modules, on_modules, &fds) < 0) {
        (void)error_errno(err, "create the template's pipes");
        packet_fds_drop(&fds);
        native_template_release(template);
        return error_result(err);
    }
    AUTO(buffer_drop) struct buffer command = {0};
    buffer_add_span(&command, arguments);
    buffer_add_span(&command, variables);
    struct order order = {.type = ORDER_START_TEMPLATE,
                          .template_slot = slot,
                          .arguments_size = (uint32_t)arguments.size};
    link_send(realm->builder, &order, buffer_span(&command), fds);
    *out = template;
    return 0;
}

void native_template_release(struct template *template)
{
    struct realm *realm = template->realm;
    if (realm->up)
        link_send(realm->builder,
                  &(struct order){.type = ORDER_STOP_TEMPLATE, .template_slot = template->slot},
                  (struct span){0}, (struct packet_fds){0});
    realm->templates[template->slot] = NULL;
    stop_reading(&template->output);
    stop_reading(&template->modules);
    buffer_drop(&template->output.text);
    buffer_drop(&template->modules.text);
    free(template);
}
