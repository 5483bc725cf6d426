/* The server's record of each sandbox, and its orders to the builder about them. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/memory.h"
#include "isolation/native/native.h"

/* A template can keep its forks' sandboxes from ending, and all realms draw on the same slots. */
#define MAX_DYING (MAX_SANDBOXES / 4)

struct socket_order {
    LIST_ENTRY(socket_order) entry;
    uint32_t ticket;
    socket_opened *done;
    void *context;
};

struct question {
    uint32_t ticket;
    sandbox_measured *done; /* NULL if the place is free */
    void *context;
};

struct sandbox {
    struct event_base *loop;
    struct realm *realm; /* NULL once its slot is free, or its builder is gone */
    uint32_t slot;
    bool destroyed; /* the order has been sent */
    bool released;
    struct event *ended; /* fires once the slot is free, for an owner who wants to know */
    void (*on_ended)(void *context);
    void *context;
    struct question questions[MAX_MEASURERS];
    LIST_HEAD(, socket_order) socket_orders;
};

/* Returns the ticket that the answer will carry. */
static uint32_t send_about(struct sandbox *sandbox, struct order order)
{
    if (!sandbox->realm || sandbox->destroyed)
        return 0;
    sandbox->destroyed = order.type == ORDER_DESTROY;
    sandbox->realm->dying += sandbox->destroyed;
    order.slot = sandbox->slot;
    order.ticket = ++sandbox->realm->isolation->last_ticket;
    link_send(sandbox->realm->builder, &order, (struct span){0}, (struct packet_fds){0});
    return order.ticket;
}

int native_sandbox_create(struct realm *realm, const struct sandbox_spec *spec,
                          struct sandbox **out, int *stream, struct error *err)
{
    struct sandbox **sandboxes = realm->isolation->sandboxes;
    uint32_t slot = 0;
    while (slot < MAX_SANDBOXES && sandboxes[slot])
        slot++;
    if (!realm->up)
        return error_set(err, EAGAIN, "the builder is not running");
    if (realm->dying >= MAX_DYING)
        return error_set(err, EAGAIN, "%d of this environment's sandboxes have yet to end",
                         MAX_DYING);
    if (slot == MAX_SANDBOXES)
        return error_set(err, EAGAIN, "all %d sandbox slots are taken", MAX_SANDBOXES);
    AUTO(fd_drop)
    int storage = spec->storage.disk ? native_fetch_storage(realm->isolation, &spec->storage,
                                                            spec->shape.disk_mb, err)
                                     : -1;
    if (spec->storage.disk && storage < 0)
        return storage;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(err, "create a sandbox's socket");
    (void)fd_set_nonblocking(pair[0]);

    *out = sandboxes[slot] = NEW(struct sandbox);
    **out = (struct sandbox){.loop = realm->isolation->loop, .realm = realm, .slot = slot};
    struct order order = {.type = ORDER_BUILD,
                          .slot = slot,
                          .template_slot = native_template_slot(spec->template),
                          .rehearse = spec->rehearse,
                          .as_root = spec->as_root,
                          .for_wasm = spec->for_wasm,
                          .throw_away = spec->storage.throw_away,
                          .shape = spec->shape};
    link_send(realm->builder, &order, (struct span){0},
              (struct packet_fds){.fd = {pair[1], fd_take(&storage)},
                                  .count = spec->storage.disk ? 2 : 1});
    *stream = pair[0];
    return 0;
}

void native_sandbox_doze(struct sandbox *sandbox)
{
    (void)send_about(sandbox, (struct order){.type = ORDER_DOZE});
}

void native_sandbox_claim(struct sandbox *sandbox)
{
    (void)send_about(sandbox, (struct order){.type = ORDER_CLAIM});
}

void native_sandbox_measure(struct sandbox *sandbox, sandbox_measured *done, void *context)
{
    struct question *place = &sandbox->questions[0];
    for (struct question *other = place; other < sandbox->questions + MAX_MEASURERS; other++)
        if (place->context != context && (other->context == context || !other->done))
            place = other;
    *place = (struct question){send_about(sandbox, (struct order){.type = ORDER_MEASURE}), done,
                               context};
}

struct socket_order *native_sandbox_open_socket(struct sandbox *sandbox, struct socket_spec spec,
                                                socket_opened *done, void *context)
{
    struct socket_order *order = NEW(struct socket_order);
    *order = (struct socket_order){.done = done, .context = context};
    order->ticket = send_about(sandbox, (struct order){.type = ORDER_OPEN_SOCKET, .socket = spec});
    LIST_INSERT_HEAD(&sandbox->socket_orders, order, entry);
    return order;
}

void native_sandbox_cancel_socket(struct socket_order *order)
{
    LIST_REMOVE(order, entry);
    free(order);
}

int native_sandbox_fork(struct sandbox *sandbox, struct template *template, const char *door,
                        int *report, struct error *err)
{
    if (!sandbox->realm)
        return error_set(err, EAGAIN, "the builder is not running");
    int pair[2];
    if (packet_pair(pair) < 0)
        return error_errno(err, "create a fork's socket");
    (void)fd_set_nonblocking(pair[0]);
    struct order order = {
        .type = ORDER_FORK, .slot = sandbox->slot, .template_slot = native_template_slot(template)};
    link_send(sandbox->realm->builder, &order, span_of(door),
              (struct packet_fds){.fd = {pair[1]}, .count = 1});
    *report = pair[0];
    return 0;
}

void native_sandbox_release(struct sandbox *sandbox)
{
    for (struct socket_order *next, *order = LIST_FIRST(&sandbox->socket_orders); order;
         order = next) {
        next = LIST_NEXT(order, entry);
        free(order);
    }
    if (sandbox->ended)
        event_free(sandbox->ended);
    sandbox->ended = NULL;
    sandbox->released = true;
    if (sandbox->realm)
        (void)send_about(sandbox, (struct order){.type = ORDER_DESTROY});
    else
        free(sandbox);
}

static void on_ended(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    const struct sandbox *sandbox = context;
    sandbox->on_ended(sandbox->context);
}

void native_sandbox_end(struct sandbox *sandbox, void (*ended)(void *context), void *context)
{
    memset(sandbox->questions, 0, sizeof sandbox->questions);
    sandbox->on_ended = ended;
    sandbox->context = context;
    sandbox->ended = event_new(sandbox->loop, -1, 0, on_ended, sandbox);
    if (sandbox->realm)
        (void)send_about(sandbox, (struct order){.type = ORDER_DESTROY});
    else
        event_active(sandbox->ended, 0, 0);
}

void native_sandbox_pause(struct sandbox *sandbox, bool paused)
{
    (void)send_about(sandbox, (struct order){.type = paused ? ORDER_PAUSE : ORDER_RESUME});
}

static void free_slot(struct sandbox *sandbox)
{
    sandbox->realm->isolation->sandboxes[sandbox->slot] = NULL;
    sandbox->realm->dying -= sandbox->destroyed;
    sandbox->realm = NULL;
    if (sandbox->released)
        free(sandbox);
    else if (sandbox->ended)
        event_active(sandbox->ended, 0, 0);
}

static void deliver_socket(struct sandbox *sandbox, const struct notice *notice, int *fd)
{
    struct socket_order *order = LIST_FIRST(&sandbox->socket_orders);
    while (order && order->ticket != notice->ticket)
        order = LIST_NEXT(order, entry);
    if (!order)
        return;
    struct socket_order answered = *order;
    native_sandbox_cancel_socket(order);
    answered.done(answered.context, *fd >= 0                 ? fd_take(fd)
                                    : notice->error.code > 0 ? -notice->error.code
                                                             : -EMFILE);
}

static void deliver_usage(struct sandbox *sandbox, const struct notice *notice)
{
    for (size_t i = 0; i < MAX_MEASURERS; i++) {
        struct question question = sandbox->questions[i];
        if (question.done && question.ticket == notice->ticket) {
            sandbox->questions[i] = (struct question){0};
            question.done(question.context, &notice->usage);
            return;
        }
    }
}

void native_sandbox_hear(struct realm *realm, const struct notice *notice, int *fd)
{
    struct sandbox **sandboxes = realm->isolation->sandboxes;
    struct sandbox *sandbox = notice->slot < MAX_SANDBOXES ? sandboxes[notice->slot] : NULL;
    if (!sandbox || sandbox->realm != realm)
        return;
    if (sandbox->destroyed && notice->type == NOTICE_FREED) {
        free_slot(sandbox);
    } else if (!sandbox->released && notice->type == NOTICE_SOCKET) {
        deliver_socket(sandbox, notice, fd);
    } else if (!sandbox->released && notice->type == NOTICE_USAGE) {
        deliver_usage(sandbox, notice);
    }
}

void native_sandbox_forget_all(struct realm *realm)
{
    for (size_t slot = 0; slot < MAX_SANDBOXES; slot++) {
        struct sandbox *sandbox = realm->isolation->sandboxes[slot];
        if (sandbox && sandbox->realm == realm)
            free_slot(sandbox);
    }
}
