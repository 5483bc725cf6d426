/* Brings a sandbox to the state that is wanted of it, a step at a time. */
#include <event2/event.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "engine/box/parts.h"
#include "engine/context.h"
#include "engine/files.h"
#include "engine/measures.h"
#include "engine/network.h"

/* So that runs still get their sandboxes while a thousand of these are starting. */
#define MAX_PREPARING 8
#define MAX_RECENT_LOSSES 3
#define RECENT_MS 60e3

/* On the host's system /usr is read-only, so installers are pointed at the home folder. */
static const char *const host_variables[] = {"HOME=/root", "PIP_BREAK_SYSTEM_PACKAGES=1",
                                             "PIP_ROOT_USER_ACTION=ignore"};

void box_wake(struct box *box)
{
    event_active(box->turn, 0, 0);
}

void boxes_stir(struct boxes *boxes)
{
    spares_tidy(boxes->spares);
    for (struct box *box = TAILQ_FIRST(&boxes->all);
         box && boxes->awaiting > 0 && boxes->preparing < MAX_PREPARING;
         box = TAILQ_NEXT(box, entry))
        if (box->phase == PHASE_AWAITING_TURN)
            box_take_turn(-1, 0, box);
}

void box_set_phase(struct box *box, enum box_phase phase)
{
    struct boxes *boxes = box->boxes;
    if (box->phase == PHASE_PREPARING || box->restoring)
        queue_wake(boxes->queue);
    boxes->awaiting += (phase == PHASE_AWAITING_TURN) - (box->phase == PHASE_AWAITING_TURN);
    boxes->preparing += (phase == PHASE_PREPARING) - (box->phase == PHASE_PREPARING);
    box->phase = phase;
    box->awaited_ms = clock_ms();
}

void box_note_interruption(struct box *box, const char *why)
{
    string_drop(&box->terms.interruption);
    box->terms.interruption = span_copy(span_of(why));
    box->terms.interrupted_us = wall_clock_us();
}

void box_interrupt(struct box *box, const char *why, bool start_again)
{
    if ((box->must_end && start_again) || box->terms.wanted == BOX_STOPPED)
        return;
    if (!box->interrupted)
        metrics_add(&box->boxes->environments->terms.counters, &interruptions_metric, NO_LABELS, 1);
    box->must_end = box->interrupted = true;
    if (!start_again || box->is_new) {
        box->terms.wanted = BOX_STOPPED;
        box->terms.stopped_us = wall_clock_us();
        box->stopped_unasked = true;
        box_arm_watch(box);
    }
    if (!box->boxes->queue->config->sandboxes.quiet)
        log_warning("the sandbox %s is %s: %s", box_id(box),
                    box->stopped_unasked ? "stopped" : "starting again", why);
    box_note_interruption(box, why);
    box_store(box);
    box_wake(box);
}

static void fail_to_start(struct box *box, struct span why)
{
    AUTO(string_drop)
    char *reason =
        string_format("it could not start: %.*s", (int)(why.size < 400 ? why.size : 400), why.data);
    box->failed_to_start = true;
    box_interrupt(box, reason, box->guest != NULL);
}

/*
 * Only once its builder has cleared it away is it certain that the builder did not die first, which
 * would be no fault of the sandbox's.
 */
static void judge_interruption(struct box *box)
{
    bool is_own_fault = box->interrupted && box->supply && box->supply->running;
    box->first_files_failed &= is_own_fault;
    if (!is_own_fault)
        return;
    box->recent_losses = clock_ms() - box->lost_ms < RECENT_MS ? box->recent_losses + 1 : 1;
    box->lost_ms = clock_ms();
    AUTO(string_drop) char *why = string_copy(box->terms.interruption);
    if (box->failed_to_start || box->recent_losses > MAX_RECENT_LOSSES)
        box_interrupt(box, why, false);
}

void box_close_parts(struct box *box, const char *why)
{
    for (struct box_visit *visit; (visit = LIST_FIRST(&box->visits));) {
        if (visit->ending)
            visit->ending(visit->context);
        box_leave(visit);
    }
    file_task_drop(&box->first_files_check);
    contexts_drop(&box->contexts, why);
    sessions_drop(&box->sessions, why);
    commands_drop(&box->commands);
    service_drop(&box->service, why);
    listing_remove(&box->listing);
    gateway_drop(&box->gateway);
    disk_meter_stop(&box->meter);
    buffer_drop(&box->variables);
    box->paused = box->measuring = box->walking = false;
    box->network_is_changing = false;
    box->usage = (struct sandbox_usage){0};
    box->cpu_percent = 0;
}

static void on_ended(void *context)
{
    struct box *box = context;
    judge_interruption(box);
    guest_drop(&box->guest);
    supply_release(&box->supply);
    box_set_phase(box, PHASE_DOWN);
    box_wake(box);
}

static void end(struct box *box)
{
    AUTO(string_drop)
    char *why = box->interrupted
                    ? string_format("the sandbox's processes ended, as %s", box->terms.interruption)
                    : string_format("the sandbox was %s",
                                    box->terms.wanted == BOX_STOPPED ? "stopped" : "restarted");
    box_close_parts(box, why);
    box_set_phase(box, PHASE_ENDING);
    if (box->guest)
        guest_end(box->guest, on_ended, box);
    else
        on_ended(box);
}

static void come_up(struct box *box)
{
    directory_add(box->boxes->queue->directory, box->terms.owner, &box->listing, box->guest,
                  &box->gateway);
    box->listing.id = box->terms.id;
    box->listing.token_for_all = box_token(box, TOKEN_FOR_PORTS);
    box_set_phase(box, PHASE_UP);
    box->used_ms = clock_ms();
    box_start_meter(box);
    box_arm_watch(box);
    box_wake(box);
}

static void on_lost(void *context, const char *why)
{
    struct box *box = context;
    box->first_files_failed = box->first_files_check;
    if (box->phase == PHASE_PREPARING)
        fail_to_start(box, span_of(why));
    else
        box_interrupt(box,
                      box->usage.out_of_memory && !box->usage.memory_kills
                          ? "it passed limits.memory_mb"
                          : why,
                      true);
}

/* It is answered only after the frames before it. */
static void on_first_files_checked(void *context, const struct error *failure)
{
    struct box *box = context;
    file_task_drop(&box->first_files_check);
    if (failure) {
        fail_to_start(box, span_of(failure->text));
        return;
    }
    box->lacks_first_files = false;
    box_store(box);
    come_up(box);
}

static const char *home_of(const struct box *box)
{
    const char *home = "/root";
    struct span own = buffer_span(&box->terms.variables);
    for (struct span variable; span_split(&own, '\0', &variable);)
        if (span_starts_with(variable, "HOME=/"))
            home = variable.data + strlen("HOME=");
    return home;
}

static void write_variables(struct box *box, const struct environment *environment)
{
    struct buffer *out = &box->variables;
    buffer_add_span(out, buffer_span(&environment->variables));
    for (size_t i = 0; !environment->is_image && i < COUNT(host_variables); i++)
        buffer_add_entry(out, host_variables[i]);
    /* PATH is an environment's first variable. */
    const char *path = environment->variables.data + strlen("PATH=");
    if (environment->is_image)
        buffer_printf(out, "PATH=%s:" GUEST_SPARE_COMMANDS "%c", path, 0);
    else
        buffer_printf(out,
                      "npm_config_prefix=%s/.local%cPATH=%s/.local/bin:" GUEST_STAND_INS ":%s:%s%c",
                      home_of(box), 0, home_of(box), path,
                      "/usr/local/sbin:/usr/sbin:/sbin:" GUEST_SPARE_COMMANDS, 0);
    struct span own = buffer_span(&box->terms.variables);
    for (struct span variable; span_split(&own, '\0', &variable);)
        environment_add_override(environment, out, variable.data);
}

static void open_parts(struct box *box)
{
    const struct environment *environment = &box->supply->environment;
    bool has_files = box->first_files.size > 0;
    /* An image may lack its working folder, or an earlier guest may have removed it. */
    const char *directory = box->terms.folder ?: environment->directory;
    if (directory) {
        AUTO(string_drop) char *folder = string_format("%s/", directory);
        frame_add(&box->first_files, FRAME_DIRECTORY, span_of(folder));
    }
    if (box->first_files.size > 0)
        guest_send(box->guest, &box->first_files);
    write_variables(box, environment);
    struct service_defaults defaults = {buffer_span(&box->variables), directory ?: GUEST_WORKSPACE,
                                        environment};
    box->service = service_open(box->boxes->loop, box->guest, defaults, &box->boxes->unread,
                                (struct service_events){.lost = on_lost, .context = box});
    box->commands = commands_new(box->service);
    box->sessions = sessions_new(box->service);
    box->contexts = contexts_new((struct context_home){.service = box->service,
                                                       .guest = box->guest,
                                                       .defaults = defaults,
                                                       .supply = box->supply,
                                                       .is_paused = &box->paused});
    struct error err;
    struct file_request check = {.operation = FILE_STAT, .path = span_of("/")};
    if (!has_files)
        come_up(box);
    else if (file_task_start(box->service, &check,
                             (struct file_events){.ended = on_first_files_checked, .context = box},
                             &box->first_files_check, &err) < 0)
        fail_to_start(box, span_of(err.text));
}

static void on_network_changed(struct box *box, const struct error *failure)
{
    /* The policy is in force even so: only a port of the host's loopback could not be lent. */
    if (failure)
        log_warning("the sandbox %s: cannot %s", box_id(box), failure->text);
    box->network_is_changing = false;
    box_wake(box);
}

static void on_gateway_ready(void *context, const struct error *failure)
{
    if (((struct box *)context)->network_is_changing)
        on_network_changed(context, failure);
    else if (failure)
        fail_to_start(context, span_of(failure->text));
    else
        open_parts(context);
}

/* Even with the network off, so that refusals are explained. */
static void open_gateway(struct box *box)
{
    const struct queue *queue = box->boxes->queue;
    box->network_is_stale = false;
    box->gateway = gateway_open(queue->egress, guest_socket_source(box->guest),
                                box->granted ?: queue->config->network, box->terms.narrowed,
                                on_gateway_ready, box);
}

static void on_first_frame(void *context, const struct frame *frame)
{
    struct box *box = context;
    if (frame->type == FRAME_READY && !box->gateway)
        open_gateway(box);
    else
        fail_to_start(box, frame->type == FRAME_FAILED ? frame->payload
                                                       : span_of("it spoke out of turn"));
}

static void on_early_close(void *context)
{
    box_interrupt(context, "it died while it was starting", true);
}

static int prepare(struct box *box, struct error *err)
{
    struct box_terms *terms = &box->terms;
    AUTO(buffer_drop) struct buffer layers = {0};
    for (size_t i = 0; i < terms->foundation.layer_count; i++)
        buffer_printf(&layers, "%s/" DISK_FILES "%c", disk_path(terms->foundation.layers[i]), 0);
    struct sandbox_spec spec = {.shape = shape_of_limits(&terms->limits, LANGUAGE_BASH),
                                .as_root = true,
                                .storage = {.disk = terms->disk ? disk_path(terms->disk) : NULL,
                                            .layers = buffer_span(&layers),
                                            .mounts = buffer_span(&terms->mounts)}};
    struct guest_listener listener = {
        .frame = on_first_frame, .closed = on_early_close, .context = box};
    box_set_phase(box, PHASE_PREPARING);
    box_arm_watch(box);
    if (!terms->disk && layers.size == 0 && terms->mounts.size == 0)
        box->guest = spares_take(box->boxes->spares, box->supply, spec.shape);
    if (box->guest) {
        guest_listen(box->guest, listener);
        open_gateway(box);
    } else if ((terms->disk ? guest_create(&box->supply->host, &spec, listener, &box->guest, err)
                            : guest_create_on_disk(&box->supply->host, spec, listener, &box->guest,
                                                   err)) < 0) {
        return error_result(err);
    }
    if (!terms->disk)
        terms->disk = disk_hold(box->boxes->disks, disk_id(guest_disk(box->guest)));
    box_store(box);
    return 0;
}

static void try_to_start(struct box *box)
{
    const struct queue *queue = box->boxes->queue;
    struct error err;
    if (box->boxes->preparing >= MAX_PREPARING ||
        queue->events.is_being_prepared(queue->events.context, box->terms.foundation.environment))
        return;
    if (!box->supply)
        box->supply =
            foundation_supply(box->boxes, box->terms.isolation, &box->terms.foundation, &err);
    if (box->supply && box->supply->broken)
        fail_to_start(box, span_of(box->supply->fault.text));
    else if (!box->supply || (box->supply->running && prepare(box, &err) < 0))
        fail_to_start(box, span_of(err.text));
}

static void update_network(struct box *box)
{
    if (box->phase != PHASE_UP || !box->network_is_stale || box->network_is_changing)
        return;
    box->network_is_stale = false;
    box->network_is_changing = true;
    gateway_set_policy(box->gateway, box->boxes->queue->config->network, box->terms.narrowed);
}

static void settle(struct box *box)
{
    if (box->restoring)
        queue_wake(box->boxes->queue);
    box->boxes->restoring -= box->restoring;
    box->restoring = false;
    box_finish_tasks(box, NULL);
}

void box_take_turn(UNUSED int fd, UNUSED short what, void *context)
{
    struct box *box = context;
    enum box_state wanted = box->terms.wanted;
    if (box->phase == PHASE_ENDING)
        return;
    if (box->phase != PHASE_DOWN && (box->must_end || wanted == BOX_STOPPED)) {
        end(box);
        return;
    }
    box->must_end = box->interrupted = box->failed_to_start = false;
    if (box->phase == PHASE_DOWN && wanted != BOX_STOPPED && !box->copy)
        box_set_phase(box, PHASE_AWAITING_TURN);
    if (box->phase == PHASE_AWAITING_TURN)
        try_to_start(box);
    if (box->phase == PHASE_UP && box->paused != (wanted == BOX_PAUSED || box->copy)) {
        box->paused = !box->paused;
        guest_pause(box->guest, box->paused);
        box_measure(box);
    }
    update_network(box);
    if ((box->phase != PHASE_UP && box->phase != PHASE_DOWN) || box->measuring || box->walking ||
        box->network_is_changing)
        return;
    if (box->copy)
        box_copy_begin(box);
    if (!box->copy)
        settle(box);
}
