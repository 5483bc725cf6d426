#include "engine/execution.h"

#include <event2/event.h>

#include "base/clock.h"
#include "base/timer.h"
#include "engine/launch.h"
#include "engine/toolchain.h"

/* How often a running sandbox is measured. A run that ends well before the first time never is. */
#define WATCH_INTERVAL_MS 20
/* How long the last measurement may take before the run is concluded without it. */
/* After a kill for memory, init may not yet have passed on what the program wrote. */
#define LAST_WORDS_MS 250
#define LAST_MEASUREMENT_MS 2000

static double limit_of(const struct execution *execution, enum limit limit)
{
    return execution->transcript.request->limits.value[limit];
}

static bool is_compiling(const struct execution *execution)
{
    return execution->transcript.result.compilation.stage == COMPILATION_BEGUN;
}

static double least(double left, double right)
{
    return left < right ? left : right;
}

static double most_forgiven_ms(const struct transcript *transcript)
{
    return transcript->has_no_clock ? 0 : transcript->request->max_cpu_wait_s * 1e3;
}

/*
 * Of the present step. Time counts only once init has vouched for it, since init can be starved
 * too. But no less has passed than the step has spent computing: its threads may be waiting only
 * for each other, and init may lie.
 */
static double counted_ms(const struct execution *execution)
{
    const struct transcript *transcript = &execution->transcript;
    double wall_ms = clock_ms() - execution->step_started_ms;
    double cpu_ms = ((double)execution->usage.cpu_us - (double)execution->step_cpu_us) / 1e3;
    double forgiven_ms = least(least(wall_ms - transcript->clock_ms, wall_ms - cpu_ms),
                               most_forgiven_ms(transcript));
    return forgiven_ms > 0 ? wall_ms - forgiven_ms : wall_ms;
}

static double ms_left(const struct execution *execution)
{
    double compile_s = execution->transcript.request->compile_timeout_s;
    double limit_s =
        is_compiling(execution) && compile_s > 0 ? compile_s : limit_of(execution, LIMIT_TIMEOUT_S);
    return limit_s * 1e3 - counted_ms(execution);
}

static void conclude(struct execution *execution)
{
    (void)evtimer_del(execution->timer);
    transcript_conclude(&execution->transcript, &execution->usage);
    execution->on_end(execution->context);
}

static void on_last_measurement(void *context, const struct sandbox_usage *usage)
{
    struct execution *execution = context;
    execution->usage = *usage;
    conclude(execution);
}

static void end(struct execution *execution, enum ending ending)
{
    struct transcript *transcript = &execution->transcript;
    transcript->ending = ending;
    disk_meter_stop(&execution->meter);
    transcript->result.usage.wall_ms = clock_ms() - execution->started_ms;
    if (is_compiling(execution))
        transcript->result.compilation.ms = counted_ms(execution);
    else
        transcript->result.usage.counted_ms = counted_ms(execution);
    guest_stop_listening(execution->guest);
    if (execution->gateway)
        transcript->result.refused_hosts = gateway_take_refused(execution->gateway);
    gateway_drop(&execution->gateway);
    if (ending == ENDING_EXITED && transcript->end.exit_code == 0 &&
        transcript->result.usage.wall_ms < WATCH_INTERVAL_MS &&
        !guest_was_booted(execution->guest)) {
        conclude(execution);
        return;
    }
    /* Only the sandbox's counters can say whether a limit was behind this ending. */
    guest_measure(execution->guest, on_last_measurement, execution);
    timer_arm(execution->timer, LAST_MEASUREMENT_MS);
}

static void on_measurement(void *context, const struct sandbox_usage *usage)
{
    struct execution *execution = context;
    execution->measuring = false;
    execution->usage = *usage;
    if (usage->out_of_memory && execution->memory_ran_out_ms == 0)
        execution->memory_ran_out_ms = clock_ms();
    if (usage->out_of_memory && clock_ms() - execution->memory_ran_out_ms >= LAST_WORDS_MS)
        end(execution, ENDING_MEMORY_LIMIT);
    else if ((double)usage->cpu_us > limit_of(execution, LIMIT_CPU_S) * 1e6)
        end(execution, ENDING_CPU_LIMIT);
}

static void wait_to_watch(struct execution *execution)
{
    bool follows_wall = most_forgiven_ms(&execution->transcript) == 0;
    timer_arm(execution->timer,
              follows_wall ? least(ms_left(execution), WATCH_INTERVAL_MS) : WATCH_INTERVAL_MS);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct execution *execution = context;
    if (execution->transcript.ending != ENDING_NONE) {
        conclude(execution);
    } else if (ms_left(execution) <= 0) {
        end(execution, ENDING_TIMEOUT);
    } else {
        if (!execution->measuring)
            guest_measure(execution->guest, on_measurement, execution);
        execution->measuring = true;
        wait_to_watch(execution);
    }
}

static void start_program_clock(struct execution *execution)
{
    execution->transcript.result.compilation.ms = counted_ms(execution);
    execution->transcript.clock_ms = 0;
    execution->step_started_ms = clock_ms();
    execution->step_cpu_us = execution->usage.cpu_us;
    wait_to_watch(execution);
}

static void on_frame(void *context, const struct frame *frame)
{
    struct execution *execution = context;
    transcript_add(&execution->transcript, frame);
    if (execution->transcript.ending != ENDING_NONE)
        end(execution, execution->transcript.ending);
    else if (frame->type == FRAME_COMPILE)
        start_program_clock(execution);
    else if (frame->type == FRAME_STDOUT || frame->type == FRAME_STDERR)
        execution->on_output(execution->context);
}

static void on_closed(void *context)
{
    end(context, ENDING_LOST);
}

static void on_gateway_ready(void *context, const struct error *failure)
{
    struct execution *execution = context;
    if (!failure || run_network_is_off(execution->transcript.request)) {
        guest_send(execution->guest, &execution->frames);
        return;
    }
    (void)evtimer_del(execution->timer);
    disk_meter_stop(&execution->meter);
    guest_stop_listening(execution->guest);
    gateway_drop(&execution->gateway);
    run_result_fail(&execution->transcript.result, RUN_UNAVAILABLE, "unavailable",
                    "cannot give the sandbox its network: %s", failure->text);
    execution->on_end(execution->context);
}

static void on_disk_exceeded(void *context, UNUSED const struct error *why)
{
    end(context, ENDING_DISK_LIMIT);
}

static void watch_disk(struct execution *execution)
{
    execution->transcript.on_disk = true;
    execution->meter =
        (struct disk_meter){.host = execution->meter.host,
                            .disk = guest_disk(execution->guest),
                            .limit = (uint64_t)limit_of(execution, LIMIT_DISK_MB) * MIB,
                            .busy = true,
                            .exceeded = on_disk_exceeded,
                            .context = execution};
    disk_meter_start(&execution->meter);
}

void execution_start(struct execution *execution, struct event_base *loop, struct guest *guest,
                     const struct environment *environment, bool forked)
{
    const struct run_request *request = execution->transcript.request;
    launch_write(&execution->frames, request, environment, forked);
    execution->guest = guest;
    execution->started_ms = execution->step_started_ms = clock_ms();
    if (request->toolchain && request->toolchain->compile)
        execution->transcript.result.compilation.stage = COMPILATION_BEGUN;
    if (guest_disk(guest))
        watch_disk(execution);
    guest_listen(guest, (struct guest_listener){
                            .frame = on_frame, .closed = on_closed, .context = execution});
    if (run_wants_gateway(request))
        execution->gateway =
            gateway_open(execution->egress, guest_socket_source(guest), request->allowed,
                         request->narrowed, on_gateway_ready, execution);
    else
        guest_send(guest, &execution->frames);
    execution->timer = evtimer_new(loop, on_timer, execution);
    wait_to_watch(execution);
}

void execution_drop(struct execution *execution)
{
    if (execution->timer)
        event_free(execution->timer);
    gateway_drop(&execution->gateway);
    disk_meter_stop(&execution->meter);
    buffer_drop(&execution->frames);
    guest_drop(&execution->guest);
    transcript_drop(&execution->transcript);
}
