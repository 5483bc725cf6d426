#include "engine/pool.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/timer.h"

#define PREPARE_TIMEOUT_MS 15e3
#define BOOT_TIMEOUT_MS 60e3
#define DOZE_AFTER_MS 500
#define POST_MORTEM_TIMEOUT_MS 1e3

struct member {
    TAILQ_ENTRY(member) entry;
    struct pool *pool;
    struct guest *guest;
    struct event *deadline;
    bool ready;
    struct error fault;
};

static void remove_member(struct member *member)
{
    struct pool *pool = member->pool;
    TAILQ_REMOVE(&pool->members, member, entry);
    pool->size--;
    pool->ready_count -= member->ready;
    guest_drop(&member->guest);
    event_free(member->deadline);
    free(member);
}

static void report_failure(struct member *member, bool out_of_memory)
{
    struct pool *pool = member->pool;
    struct error fault = member->fault;
    remove_member(member);
    pool->failures++;
    pool->events.failed(pool->events.context, pool, fault.text, out_of_memory);
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct member *member = context;
    if (member->ready)
        guest_doze(member->guest);
    else
        report_failure(member, false);
}

static void on_post_mortem(void *context, const struct sandbox_usage *usage)
{
    report_failure(context, usage->out_of_memory);
}

static void fail(struct member *member, struct span why)
{
    (void)error_set(&member->fault, EIO, "%.*s", (int)why.size, why.data);
    member->pool->ready_count -= member->ready;
    member->ready = false;
    guest_stop_listening(member->guest);
    guest_measure(member->guest, on_post_mortem, member);
    timer_arm(member->deadline, POST_MORTEM_TIMEOUT_MS);
}

static void on_frame(void *context, const struct frame *frame)
{
    struct member *member = context;
    if (frame->type != FRAME_READY || member->ready) {
        fail(member, frame->type == FRAME_FAILED
                         ? frame->payload
                         : span_of("the sandbox spoke before it had a run"));
        return;
    }
    member->ready = true;
    member->pool->ready_count++;
    member->pool->failures = 0;
    (void)evtimer_del(member->deadline);
    if (guest_was_booted(member->guest))
        timer_arm(member->deadline, DOZE_AFTER_MS);
    member->pool->events.ready(member->pool->events.context);
}

static void on_closed(void *context)
{
    fail(context, span_of("the sandbox died before it had a run"));
}

struct pool *pool_new(const struct guest_host *host, struct catalog_entry *source,
                      struct sandbox_shape shape, struct pool_events events)
{
    struct pool *pool = NEW(struct pool);
    *pool = (struct pool){.host = host, .events = events, .source = source, .shape = shape};
    TAILQ_INIT(&pool->members);
    return pool;
}

void pool_free(struct pool *pool)
{
    for (struct member *next, *member = TAILQ_FIRST(&pool->members); member; member = next) {
        next = TAILQ_NEXT(member, entry);
        remove_member(member);
    }
    free(pool);
}

void pool_grow(struct pool *pool, unsigned size, bool rehearse)
{
    struct sandbox_spec spec = {.shape = pool->shape,
                                .template = pool->source ? pool->source->template : NULL,
                                .rehearse = rehearse,
                                .as_root = pool->as_root,
                                .storage.throw_away = pool->storage == POOL_ON_SCRATCH_DISK};
    double patience_ms = pool->host->class->boots ? BOOT_TIMEOUT_MS : PREPARE_TIMEOUT_MS;
    while (pool->size < size) {
        struct member *member = NEW(struct member);
        member->pool = pool;
        member->deadline = evtimer_new(pool->host->loop, on_deadline, member);
        TAILQ_INSERT_TAIL(&pool->members, member, entry);
        pool->size++;
        (void)error_set(&member->fault, ETIMEDOUT, "the sandbox was not ready in time");
        struct guest_listener listener = {
            .frame = on_frame, .closed = on_closed, .context = member};
        bool created =
            (pool->storage == POOL_IN_MEMORY
                 ? guest_create(pool->host, &spec, listener, &member->guest, &member->fault)
                 : guest_create_on_disk(pool->host, spec, listener, &member->guest,
                                        &member->fault)) == 0;
        timer_arm(member->deadline, created ? patience_ms : 0);
    }
}

struct guest *pool_take(struct pool *pool)
{
    struct member *member = TAILQ_FIRST(&pool->members);
    while (member && !member->ready)
        member = TAILQ_NEXT(member, entry);
    if (!member)
        return NULL;
    struct guest *guest = member->guest;
    member->guest = NULL;
    pool->uses++;
    guest_claim(guest);

    remove_member(member);
    return guest;
}
