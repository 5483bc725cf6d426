/* The server's side: native's own class, with a briefing at the head of each sandbox's stream. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"
#include "guest/standby.h"
#include "isolation/gvisor/briefing.h"
#include "isolation/native/native.h"

/* What the sentry and the gofer need for themselves, on top of the guest's limits. */
#define OWN_MEMORY_MB 48
#define OWN_THREADS 256
#define OWN_OPEN_FILES 65536
/* On the ptrace platform, a process has a host thread for each sentry thread that has run it. */
#define THREADS_FOR_A_PROCESS 32
#define MAX_THREADS 32768
#define TRIAL_MEMORY_MB 4096

/*
 * Nothing can fork from one sentry into another. So a template is only a command, which each
 * sandbox starts for itself. One trial shows that it works and which modules it loads, and leaves a
 * checkpoint if it can, which is cheaper to restore than the command is to start.
 */
struct template
{
    struct buffer arguments;
    struct buffer variables;
    struct template_events events;
    struct sandbox *trial;
    struct event *readable;
    struct buffer inbox;
    struct sandbox_shape shape; /* the trial's */
    struct packet_fds checkpoint;
};

static int gvisor_open(UNUSED struct event_base *loop, const struct isolation_config *config,
                       struct isolation **out, struct error *err)
{
    AUTO(string_drop) char *runsc = string_format("%s/" GVISOR_FOLDER "/runsc", config->setup_dir);
    if (!config->setup_dir || access(runsc, X_OK) < 0)
        return error_set(err, ENOENT, "it is not set up; run `hutch setup gvisor`");
    *out = config->native;
    return 0;
}

static void gvisor_close(UNUSED struct isolation *isolation)
{
}

static int realm_open(struct isolation *isolation, const struct realm_spec *spec,
                      struct realm_events events, struct realm **out, struct error *err)
{
    struct realm_spec own = *spec;
    own.for_gvisor = true;
    return native_isolation.realm_open(isolation, &own, events, out, err);
}

static void realm_close(struct realm *realm)
{
    native_isolation.realm_close(realm);
}

static int disk_measure(struct realm *realm, const char *disk, struct error *err)
{
    return native_isolation.disk_measure(realm, disk, err);
}

static struct sandbox_shape with_room_for_gvisor(struct sandbox_shape shape)
{
    uint32_t threads = OWN_THREADS + THREADS_FOR_A_PROCESS * shape.processes;
    shape.memory_mb += OWN_MEMORY_MB;
    shape.processes = threads < MAX_THREADS ? threads : MAX_THREADS;
    shape.open_files = OWN_OPEN_FILES;
    return shape;
}

/* Every limit but memory's is the sentry's own, and so is part of its checkpoint. */
static const struct packet_fds *checkpoint_for(const struct sandbox_spec *spec)
{
    if (!spec->template || spec->template->checkpoint.count == 0 || spec->as_root)
        return NULL;
    struct sandbox_shape shape = spec->shape;
    shape.memory_mb = spec->template->shape.memory_mb;
    bool fits = memcmp(&shape, &spec->template->shape, sizeof shape) == 0;
    return fits ? &spec->template->checkpoint : NULL;
}

static void write_briefing(struct buffer *out, const struct sandbox_spec *spec, bool is_trial)
{
    struct span arguments = spec->template ? buffer_span(&spec->template->arguments) : span_of("");
    struct span variables = spec->template ? buffer_span(&spec->template->variables) : span_of("");
    struct briefing *briefing = memset(buffer_reserve(out, sizeof *briefing), 0, sizeof *briefing);
    briefing->shape = spec->shape;
    briefing->is_trial = is_trial;
    briefing->as_root = spec->as_root;
    briefing->on_disk = spec->storage.disk;
    briefing->has_host_folders = spec->storage.mounts.size > 0;
    briefing->arguments_size = (uint32_t)arguments.size;
    briefing->variables_size = (uint32_t)variables.size;
    buffer_commit(out, sizeof *briefing);
    buffer_add_span(out, arguments);
    buffer_add_span(out, variables);
    if (spec->template && !is_trial)
        buffer_add(out, &(char){checkpoint_for(spec) ? STANDBY_RENEWS : STANDBY_AS_IT_IS}, 1);
}

static int create(struct realm *realm, const struct sandbox_spec *spec, bool is_trial,
                  struct sandbox **out, int *stream, struct error *err)
{
    AUTO(buffer_drop) struct buffer briefing = {0};
    struct sandbox_spec outer = {.shape = with_room_for_gvisor(spec->shape),
                                 .as_root = spec->as_root,
                                 .storage = spec->storage};
    if (native_sandbox_create(realm, &outer, out, stream, err) < 0)
        return error_result(err);
    write_briefing(&briefing, spec, is_trial);
    /* An empty socket has room for it. Otherwise the stream brings the reason, or just ends. */
    if (packet_offer(*stream, briefing.data, briefing.size, checkpoint_for(spec)) < 0)
        (void)shutdown(*stream, SHUT_WR);
    return 0;
}

static int sandbox_create(struct realm *realm, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err)
{
    return create(realm, spec, false, out, stream, err);
}

static void end_trial(struct template *template)
{
    if (!template->trial)
        return;
    AUTO(fd_drop) int stream = event_get_fd(template->readable);
    event_free(template->readable);
    native_sandbox_release(template->trial);
    template->trial = NULL;
}

static void on_trial_spoke(evutil_socket_t stream, UNUSED short what, void *context)
{
    struct template *template = context;
    struct packet_fds files = {0};
    ssize_t got =
        packet_receive(stream, buffer_reserve(&template->inbox, 4 * KIB), 4 * KIB, &files);
    if (got < 0 && errno == EAGAIN)
        return;
    if (files.count > 0) {
        packet_fds_drop(&template->checkpoint);
        template->checkpoint = files;
    }
    buffer_commit(&template->inbox, got > 0 ? (size_t)got : 0);
    struct span rest = buffer_span(&template->inbox);
    struct frame frame = {.payload = span_of("its sandbox died")};
    if (frame_next(&rest, &frame) == 0 && got > 0)
        return;
    AUTO(string_drop) char *words = span_copy(frame.payload);
    buffer_drop(&template->inbox);
    end_trial(template);
    if (frame.type == FRAME_READY)
        template->events.ready(template->events.context, span_of(words));
    else
        template->events.stopped(template->events.context, words);
}

static void template_release(struct template *template)
{
    end_trial(template);
    buffer_drop(&template->arguments);
    buffer_drop(&template->variables);
    buffer_drop(&template->inbox);
    packet_fds_drop(&template->checkpoint);
    free(template);
}

static int template_start(struct realm *realm, struct span arguments, struct span variables,
                          struct sandbox_shape usual, struct template_events events,
                          struct template **out, struct error *err)
{
    if (arguments.size + variables.size > MAX_BRIEFED_SIZE)
        return error_set(err, E2BIG, "its preloads and variables take too much room");
    struct template *template = NEW(struct template);
    template->events = events;
    buffer_add_span(&template->arguments, arguments);
    buffer_add_span(&template->variables, variables);
    template->shape = usual;
    template->shape.memory_mb = TRIAL_MEMORY_MB;
    struct sandbox_spec trial = {.shape = template->shape, .template = template};
    int stream = -1;
    if (create(realm, &trial, true, &template->trial, &stream, err) < 0) {
        template_release(template);
        return error_result(err);
    }
    template->readable =
        event_new(realm->isolation->loop, stream, EV_READ | EV_PERSIST, on_trial_spoke, template);
    (void)event_add(template->readable, NULL);
    *out = template;
    return 0;
}

const struct isolation_class gvisor_isolation = {
    .name = "gvisor",
    .abilities = ABILITY_ALL,
    .boots = true,
    .open = gvisor_open,
    .close = gvisor_close,
    .realm_open = realm_open,
    .realm_close = realm_close,
    .template_start = template_start,
    .template_release = template_release,
    .sandbox_create = sandbox_create,
    .sandbox_doze = native_sandbox_doze,
    .sandbox_claim = native_sandbox_claim,
    .sandbox_measure = native_sandbox_measure,
    .sandbox_open_socket = native_sandbox_open_socket,
    .sandbox_cancel_socket = native_sandbox_cancel_socket,
    .sandbox_release = native_sandbox_release,
    .sandbox_end = native_sandbox_end,
    .sandbox_pause = native_sandbox_pause,
    .disk_measure = disk_measure,
};
