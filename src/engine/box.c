#include "engine/box.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/queue.h"

struct box {
    LIST_ENTRY(box) entry;
    struct boxes *boxes;
    struct limits limits;
    struct buffer variables;
    struct run *wait; /* for a sandbox */
    box_created *created;
    void *context;

    struct supply *supply;
    struct guest *guest;
    struct listing listing;
    struct gateway *gateway;
    struct service *service;
    struct commands *commands;
    struct sessions *sessions;
    struct contexts *contexts;
    LIST_HEAD(, box_visit) visits;
};

struct boxes {
    struct queue *queue;
    LIST_HEAD(, box) list;
};

void box_delete(struct box *box, const char *why)
{
    while (!LIST_EMPTY(&box->visits))
        box_leave(LIST_FIRST(&box->visits));
    LIST_REMOVE(box, entry);
    run_drop(&box->wait);
    contexts_drop(&box->contexts, why);
    sessions_drop(&box->sessions, why);
    commands_drop(&box->commands);
    service_drop(&box->service, why);
    listing_remove(&box->listing);
    guest_drop(&box->guest);
    supply_release(&box->supply);
    buffer_drop(&box->variables);
    free(box);
}

static void on_lost(void *context, const char *why)
{
    box_delete(context, why);
}

static void take_sandbox(void *context, struct supply *supply, struct guest *guest)
{
    struct box *box = context;
    const struct environment *environment = &supply->environment;
    AUTO(buffer_drop) struct buffer variables = {0};
    buffer_add_span(&variables, buffer_span(&environment->variables));
    buffer_add_span(&variables, buffer_span(&box->variables));
    supply_hold(box->supply = supply);
    box->guest = guest;
    box->service =
        service_open(supply->host.loop, guest,
                     (struct service_defaults){buffer_span(&variables),
                                               environment->directory ?: GUEST_WORKSPACE},
                     (struct service_events){.lost = on_lost, .context = box});
    box->commands = commands_new(box->service);
    box->sessions = sessions_new(box->service);
    box->contexts = contexts_new(
        (struct context_home){box->service,
                              guest,
                              {buffer_span(&variables), environment->directory ?: GUEST_WORKSPACE},
                              supply});
    directory_add(box->boxes->queue->directory, &box->listing, guest, &box->gateway);
}

static void on_waited(void *context)
{
    struct box *box = context;
    struct error failure;
    (void)error_set(&failure, EBUSY, "%s", buffer_text(&run_result_of(box->wait)->error_message));
    run_drop(&box->wait);
    box->created(box->context, box->service ? box : NULL, &failure);
}

int box_create(struct boxes *boxes, struct run_request *request, box_created *created,
               void *context, struct box **out, struct error *err)
{
    struct box *box = NEW(struct box);
    *box = (struct box){.boxes = boxes,
                        .limits = request->limits,
                        .variables = buffer_take(&request->variables),
                        .created = created,
                        .context = context};
    LIST_INSERT_HEAD(&boxes->list, box, entry);
    request->language = LANGUAGE_BASH;
    request->as_root = true;
    buffer_add_entry(&request->command, SERVICE_PROGRAM);
    struct run_events events = {.take_sandbox = take_sandbox, .done = on_waited, .context = box};
    if (queue_submit(boxes->queue, request, events, &box->wait, err) < 0) {
        box_delete(box, "");
        return error_result(err);
    }
    *out = box;
    return 0;
}

int boxes_find(struct boxes *boxes, struct span id, struct box **out, struct error *err)
{
    LIST_FOREACH(*out, &boxes->list, entry)
    if ((*out)->service && span_is(id, box_id(*out)))
        return 0;
    return error_set(err, ENOENT,
                     "there is no sandbox \"%.*s\"; it may have expired or been deleted",
                     SPAN_FORMAT(id));
}

int box_enter(struct box *box, struct box_visit *visit, UNUSED struct error *err)
{
    visit->box = box;
    LIST_INSERT_HEAD(&box->visits, visit, entry);
    return 0;
}

void box_leave(struct box_visit *visit)
{
    if (visit->box)
        LIST_REMOVE(visit, entry);
    visit->box = NULL;
}

const char *box_id(const struct box *box)
{
    return box->listing.id.text;
}

const struct limits *box_limits(const struct box *box)
{
    return &box->limits;
}

struct service *box_service(const struct box *box)
{
    return box->service;
}

struct commands *box_commands(const struct box *box)
{
    return box->commands;
}

struct sessions *box_sessions(const struct box *box)
{
    return box->sessions;
}

struct contexts *box_contexts(const struct box *box)
{
    return box->contexts;
}

struct boxes *boxes_new(struct queue *queue)
{
    struct boxes *boxes = NEW(struct boxes);
    boxes->queue = queue;
    return boxes;
}

void boxes_drop(struct boxes **boxes)
{
    for (struct box *box = *boxes ? LIST_FIRST(&(*boxes)->list) : NULL, *next; box; box = next) {
        next = LIST_NEXT(box, entry);
        box_delete(box, "the server is stopping");
    }
    free(*boxes);
    *boxes = NULL;
}
