/* A sandbox's clock: its expiry, and the measuring of what it uses. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/timer.h"
#include "engine/box/parts.h"

/* How often it is measured, by whether it is busy. Without cgroups, that is what limits memory. */
static const double hard_intervals_ms[] = {10e3, 2e3};
static const double soft_intervals_ms[] = {1e3, 100};

/* A disk is walked this often while its sandbox runs at all, whatever the free space does. */
#define WALK_INTERVAL_MS 30e3
#define START_TIMEOUT_MS 60e3
/* An inspection then makes do with older figures. */
#define ANSWER_TIMEOUT_MS 3e3

static bool is_in_use(const struct box *box)
{
    const struct box_visit *visit = LIST_FIRST(&box->visits);
    while (visit && visit->is_passive)
        visit = LIST_NEXT(visit, entry);
    return visit || !LIST_EMPTY(&box->listing.dials) || box->copy || box->is_new || box->restoring;
}

static double ms_to_expiry(const struct box *box)
{
    const struct box_terms *terms = &box->terms;
    double left =
        terms->expires_us ? ((double)terms->expires_us - (double)wall_clock_us()) / 1e3 : INFINITY;
    if (terms->lifetime.idle_s > 0 && terms->expires_us) {
        double idle_left =
            terms->lifetime.idle_s * 1e3 - (is_in_use(box) ? 0 : clock_ms() - box->used_ms);
        left = idle_left < left ? idle_left : left;
    }
    return left;
}

static double ms_to_deletion(const struct box *box)
{
    const struct box_terms *terms = &box->terms;
    if (terms->wanted != BOX_STOPPED || terms->lifetime.stopped_ttl_s <= 0)
        return INFINITY;
    return terms->lifetime.stopped_ttl_s * 1e3 -
           ((double)wall_clock_us() - (double)terms->stopped_us) / 1e3;
}

static double ms_to_watch(const struct box *box)
{
    bool is_soft = box->boxes->environments->terms.traits.soft_reason[0];
    if (box->phase == PHASE_PREPARING || box->measuring || box->walking)
        return box->awaited_ms +
               (box->phase == PHASE_PREPARING ? START_TIMEOUT_MS : ANSWER_TIMEOUT_MS) - clock_ms();
    if (box->phase != PHASE_UP)
        return INFINITY;
    return box->measured_ms + (is_soft ? soft_intervals_ms : hard_intervals_ms)[box->meter.busy] -
           clock_ms();
}

void box_arm_watch(struct box *box)
{
    /* The wall clock may be set, or the machine may sleep, in the meantime. */
    double times[] = {ms_to_expiry(box), ms_to_deletion(box), ms_to_watch(box), 60e3};
    for (size_t i = 1; i < COUNT(times); i++)
        times[0] = times[i] < times[0] ? times[i] : times[0];
    timer_arm(box->watch, times[0]);
}

void box_renew(struct box *box)
{
    box->terms.expires_us = wall_clock_us() + (uint64_t)(box->terms.lifetime.ttl_s * 1e6);
    box_arm_watch(box);
}

void box_note_use(struct box *box)
{
    box->used_ms = clock_ms();
    if (box->meter.busy)
        return;
    box->meter.busy = true;
    box_arm_watch(box);
}

/* Over a second at least, so that two measurements in quick succession do not give noise. */
static void note_cpu_rate(struct box *box, uint64_t cpu_us)
{
    struct cpu_sample now = {clock_ms(), cpu_us};
    struct cpu_sample *samples = box->cpu_samples;
    if (now.at_ms - samples[1].at_ms >= 1e3) {
        samples[0] = samples[1];
        samples[1] = now;
    }
    double used_us = cpu_us > samples[0].cpu_us ? (double)(cpu_us - samples[0].cpu_us) : 0;
    double span_ms = now.at_ms - samples[0].at_ms;
    box->cpu_percent = used_us / 10 / (span_ms > 1e3 ? span_ms : 1e3);
}

static void on_measured(void *context, const struct sandbox_usage *usage)
{
    struct box *box = context;
    bool ran = usage->cpu_us != box->usage.cpu_us;
    box->usage = *usage;
    note_cpu_rate(box, usage->cpu_us);
    box->meter.busy = ran || is_in_use(box);
    box->ran_since_walk |= ran;
    /* Something may have woken itself. */
    if (box->paused && ran && !box->measuring)
        guest_pause(box->guest, true);
    if (box->ran_since_walk && clock_ms() - box->walked_ms > WALK_INTERVAL_MS)
        disk_meter_walk_soon(&box->meter);
    if (box->measuring)
        box_wake(box);
    box->measuring = false;
    box_arm_watch(box);
}

static void ask_for_usage(struct box *box)
{
    box->measured_ms = clock_ms();
    guest_measure(box->guest, on_measured, box);
    box_arm_watch(box);
}

void box_measure(struct box *box)
{
    box->measuring = true;
    box->awaited_ms = clock_ms();
    ask_for_usage(box);
}

static void on_walked(void *context)
{
    struct box *box = context;
    box->terms.disk_bytes = box->meter.used;
    box->walked_ms = clock_ms();
    box->ran_since_walk = false;
    /* The walk that has ended may have begun before the inspection did. */
    box->walking &= box->meter.walk_wanted;
    box_wake(box);
}

static void on_disk_exceeded(void *context, const struct error *why)
{
    struct box *box = context;
    box->terms.disk_bytes = box->meter.used;
    box_interrupt(box, why->text, false);
}

void box_start_meter(struct box *box)
{
    box->measured_ms = box->walked_ms = clock_ms();
    box->cpu_samples[0] = box->cpu_samples[1] = (struct cpu_sample){.at_ms = clock_ms()};
    box->meter =
        (struct disk_meter){.host = &box->supply->host,
                            .disk = box->terms.disk,
                            .limit = (uint64_t)box->terms.limits.value[LIMIT_DISK_MB] * MIB,
                            .used = box->terms.disk_bytes,
                            .was_too_deep = box->meter.was_too_deep,
                            .measured = on_walked,
                            .exceeded = on_disk_exceeded,
                            .context = box};
    disk_meter_start(&box->meter);
    /* It may have written more before it ended. Otherwise each restart would grant that again. */
    if (!box->is_new)
        disk_meter_walk_soon(&box->meter);
}

static void expire(struct box *box)
{
    struct box_terms *terms = &box->terms;
    if (terms->lifetime.on_expiry == EXPIRY_DELETE) {
        box_delete(box, "the sandbox expired");
        return;
    }
    terms->expires_us = 0;
    if (terms->lifetime.on_expiry == EXPIRY_STOP)
        box_interrupt(box, "it expired", false);
    else if (terms->wanted == BOX_RUNNING)
        terms->wanted = BOX_PAUSED;
    box_store(box);
    box_wake(box);
    box_arm_watch(box);
}

void box_on_watch(UNUSED int fd, UNUSED short what, void *context)
{
    struct box *box = context;
    if (is_in_use(box))
        box->used_ms = clock_ms();
    else if (box->listing.dialled_ms > box->used_ms)
        box->used_ms = box->listing.dialled_ms;
    if (ms_to_deletion(box) <= 0) {
        box_delete(box, "the sandbox was stopped for its stopped_ttl_s");
        return;
    }
    if (ms_to_expiry(box) <= 0) {
        expire(box);
        return;
    }
    if (ms_to_watch(box) <= 0 && box->phase == PHASE_PREPARING) {
        box->awaited_ms = clock_ms();
        box_interrupt(box, "it did not start within a minute", false);
    } else if (ms_to_watch(box) <= 0) {
        box->measuring = box->walking = false;
        ask_for_usage(box);
        box_wake(box);
    }
    box_arm_watch(box);
}
