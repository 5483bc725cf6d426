/* The sandboxes that there are: making, finding, listing, entering and deleting them. */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "engine/box/parts.h"
#include "engine/launch.h"
#include "net/gateway.h"

const char *const box_state_names[BOX_STATE_COUNT] = {"running", "paused", "stopped", "starting",
                                                      "stopping"};
const char *const expiry_names[EXPIRY_COUNT] = {"delete", "pause", "stop"};

uint64_t boxes_stamp(struct boxes *boxes)
{
    uint64_t now = wall_clock_us();
    return boxes->last_created_us = now > boxes->last_created_us ? now : boxes->last_created_us + 1;
}

void box_issue_missing_tokens(struct box_terms *terms)
{
    for (enum box_token kind = 0; kind < BOX_TOKEN_COUNT; kind++) {
        if (terms->tokens[kind][0])
            continue;
        AUTO(buffer_drop) struct buffer token = {0};
        random_add_hex(&token, BOX_TOKEN_SIZE);
        memcpy(terms->tokens[kind], token.data, BOX_TOKEN_SIZE);
    }
}

struct box *box_new(struct boxes *boxes, struct box_terms terms)
{
    box_issue_missing_tokens(&terms);
    box_tally(&terms, 1);
    struct box *box = NEW(struct box);
    box->boxes = boxes;
    box->terms = terms;
    box->used_ms = clock_ms();
    box->turn = event_new(boxes->loop, -1, 0, box_take_turn, box);
    box->watch = evtimer_new(boxes->loop, box_on_watch, box);
    struct box *older = TAILQ_LAST(&boxes->all, box_list);
    while (older && older->terms.created_us > terms.created_us)
        older = TAILQ_PREV(older, box_list, entry);
    if (older)
        TAILQ_INSERT_AFTER(&boxes->all, older, box, entry);
    else
        TAILQ_INSERT_HEAD(&boxes->all, box, entry);
    boxes->count++;
    box_arm_watch(box);
    box_wake(box);
    return box;
}

void box_store(const struct box *box)
{
    if (!box->terms.disk || box->lacks_first_files)
        return;
    AUTO(buffer_drop) struct buffer record = {0};
    box_write_record(&record, &box->terms);
    ledger_put(box->boxes->ledger, LEDGER_SANDBOXES, box_id(box), buffer_span(&record));
}

static void free_box(struct box *box, const char *why)
{
    struct boxes *boxes = box->boxes;
    box_copy_abandon(box, why);
    box_close_parts(box, why);
    guest_drop(&box->guest);
    supply_release(&box->supply);
    box_set_phase(box, PHASE_DOWN);
    boxes->restoring -= box->restoring;
    boxes->count--;
    box_tally(&box->terms, -1);
    TAILQ_REMOVE(&boxes->all, box, entry);
    event_free(box->turn);
    event_free(box->watch);
    buffer_drop(&box->first_files);
    box_terms_drop(&box->terms);
    free(box);
}

void box_delete(struct box *box, const char *why)
{
    struct error gone;
    (void)error_set(&gone, ESHUTDOWN, "%s", why);
    boxes_erase(box->boxes, LEDGER_SANDBOXES, box_id(box), &box->terms.foundation, box->terms.disk);
    box_finish_tasks(box, &gone);
    free_box(box, why);
}

void box_request_drop(struct box_request *request)
{
    run_request_drop(&request->run);
    buffer_drop(&request->labels);
    buffer_drop(&request->mounts);
    string_drop(&request->folder);
    string_drop(&request->snapshot);
    string_drop(&request->layer);
}

static int lay_foundation(const struct boxes *boxes, const struct key *owner,
                          const struct box_request *request, struct foundation *out,
                          struct error *err)
{
    const char *environment = request->run.environment;
    if (!request->snapshot)
        return foundation_pin(boxes, environment ?: DEFAULT_ENVIRONMENT, out, err);
    const struct snapshot *snapshot = snapshots_find(boxes, owner, span_of(request->snapshot), err);
    if (!snapshot)
        return error_context(err, "snapshot");
    if (environment && strcmp(environment, snapshot->foundation.environment) != 0)
        return error_set(err, EINVAL, "environment: the snapshot was taken on %s; leave this out",
                         snapshot->foundation.environment);
    *out = foundation_copy(boxes, &snapshot->foundation);
    return 0;
}

static int lay_portable(const struct boxes *boxes, const struct box_request *request,
                        struct foundation *foundation, struct error *err)
{
    const struct snapshot *snapshot =
        snapshots_find(boxes, request->layer_owner, span_of(request->layer), err);
    if (!snapshot) {
        foundation_drop(foundation);
        return error_result(err);
    }
    const struct disk *top = snapshot->foundation.layers[snapshot->foundation.layer_count - 1];
    /* Overlayfs refuses a layer twice. */
    for (size_t i = 0; i < foundation->layer_count; i++)
        if (foundation->layers[i] == top)
            return 0;
    foundation_add_layer(boxes, foundation, disk_id(top));
    return 0;
}

struct box_task *box_create(struct boxes *boxes, struct key *owner, struct box_request *request,
                            struct box_task_events events, struct error *err)
{
    struct box_terms terms = {.id = id_generate(&boxes->queue->directory->node_prefix),
                              .owner = owner,
                              .created_us = boxes_stamp(boxes),
                              .lifetime = request->lifetime,
                              .limits = request->run.limits};
    if (box_request_check_rights(request, owner, err) < 0 || box_check_quotas(&terms, err) < 0)
        return NULL;
    unsigned most = boxes->queue->config->sandboxes.max_count;
    if (boxes->count >= most) {
        (void)error_set(
            err, EBUSY,
            "there are %u sandboxes already; delete some, or raise the setting sandboxes.max_count",
            most);
        return NULL;
    }
    const struct offer *offer = isolations_choose(&boxes->environments->terms.isolations,
                                                  request->run.isolation, ABILITY_LASTING, err);
    if (!offer || store_check_space(&boxes->environments->sources.store, err) < 0 ||
        lay_foundation(boxes, owner, request, &terms.foundation, err) < 0 ||
        (request->layer && lay_portable(boxes, request, &terms.foundation, err) < 0))
        return NULL;
    terms.isolation = offer->kind;
    terms.variables = buffer_take(&request->run.variables);
    terms.labels = buffer_take(&request->labels);
    terms.mounts = buffer_take(&request->mounts);
    terms.folder = request->folder;
    terms.snapshot = request->snapshot;
    terms.narrowed = request->run.narrowed;
    request->folder = NULL;
    request->snapshot = NULL;
    request->run.narrowed = NULL;
    struct box *box = box_new(boxes, terms);
    box->is_new = true;
    box->granted = request->granted;
    box_renew(box);
    launch_write_files(&box->first_files, &request->run);
    box->lacks_first_files = box->first_files.size > 0;
    struct box_task *task = task_new(boxes, box, BOX_RUNNING, events);
    task->created = terms.id;
    task->creator = owner;
    return task;
}

int boxes_find(struct boxes *boxes, const struct key *key, struct span id, struct box **out,
               struct error *err)
{
    /* The newest are the likeliest. */
    for (*out = NULL; (*out = boxes_next(boxes, key, *out));)
        if (span_equals(id, (struct span){(*out)->terms.id.text, ID_SIZE}))
            return 0;
    return error_set(err, ENOENT,
                     "there is no sandbox \"%.*s\"; it may have expired or been deleted, and GET "
                     "/v1/sandboxes lists those that there are",
                     SPAN_FORMAT(id));
}

enum box_state box_state_of(const struct box *box)
{
    enum box_state wanted = box->terms.wanted;
    if (wanted == BOX_STOPPED)
        return box->phase == PHASE_DOWN ? BOX_STOPPED : BOX_STOPPING;
    return box->phase == PHASE_UP && !box->must_end ? wanted : BOX_STARTING;
}

struct box *boxes_next_of_any_key(const struct boxes *boxes, const struct box *box)
{
    return box ? TAILQ_PREV(box, box_list, entry) : TAILQ_LAST(&boxes->all, box_list);
}

struct box *boxes_next(const struct boxes *boxes, const struct key *key, const struct box *box)
{
    struct box *next = boxes_next_of_any_key(boxes, box);
    while (next && next->terms.owner != key)
        next = boxes_next_of_any_key(boxes, next);
    return next;
}

struct box_facts box_facts_of(const struct box *box)
{
    const struct box_terms *terms = &box->terms;
    return (struct box_facts){.state = box_state_of(box),
                              .wanted = terms->wanted,
                              .is_new = box->is_new,
                              .environment = terms->foundation.environment,
                              .created_us = terms->created_us,
                              .expires_us = terms->expires_us,
                              .labels = buffer_span(&terms->labels),
                              .narrowed = terms->narrowed,
                              .cpu_percent = box->cpu_percent,
                              .memory_bytes = box->usage.memory_kb * KIB,
                              .disk_bytes = terms->disk_bytes};
}

const char *box_token(const struct box *box, enum box_token kind)
{
    return box->terms.tokens[kind];
}

static bool passes(const struct box *box, const struct box_filter *filter)
{
    struct span labels = filter->labels;
    for (struct span label; span_split(&labels, '\0', &label);)
        if (!span_has_entry(buffer_span(&box->terms.labels), label.data))
            return false;
    return !box->is_new && (!filter->states || filter->states >> box_state_of(box) & 1) &&
           (!filter->after || box->terms.created_us < filter->after);
}

void boxes_list(const struct boxes *boxes, const struct key *key, const struct box_filter *filter,
                struct buffer *out)
{
    unsigned count = 0;
    uint64_t last = 0;
    const struct box *box = NULL;
    buffer_add_text(out, "{\"sandboxes\":[");
    while ((box = boxes_next(boxes, key, box))) {
        if (!passes(box, filter))
            continue;
        if (count++ == filter->limit)
            break;
        json_write_separator(out);
        box_describe(out, box);
        last = box->terms.created_us;
    }
    buffer_printf(out, box ? "],\"next\":\"%llu\"}" : "],\"next\":null}", (unsigned long long)last);
}

int box_enter(struct box *box, struct box_visit *visit, struct error *err)
{
    enum box_state state = box_state_of(box);
    const struct box_terms *terms = &box->terms;
    if (state == BOX_PAUSED)
        return error_set(err, EHOSTDOWN, "the sandbox is paused; resume it first");
    if (terms->wanted == BOX_STOPPED)
        return error_set(
            err, EHOSTDOWN, "the sandbox is stopped%s%s; restart it to get at its files",
            box->stopped_unasked ? ", as " : "", box->stopped_unasked ? terms->interruption : "");
    if (state == BOX_STARTING || box->copy || box->paused)
        return error_set(err, EBUSY, "the sandbox is %s; try again shortly",
                         box->copy ? "being copied for a snapshot" : "starting");
    visit->box = box;
    LIST_INSERT_HEAD(&box->visits, visit, entry);
    box_note_use(box);
    return 0;
}

void box_leave(struct box_visit *visit)
{
    if (!visit->box)
        return;
    visit->box->used_ms = clock_ms();
    LIST_REMOVE(visit, entry);
    visit->box = NULL;
}

const char *box_id(const struct box *box)
{
    return box->terms.id.text;
}

const struct limits *box_limits(const struct box *box)
{
    return &box->terms.limits;
}

size_t box_output_limit(const struct box *box)
{
    return (size_t)box->terms.limits.value[LIMIT_OUTPUT_KB] * KIB;
}

const char *box_label(const struct box *box, const char *name)
{
    struct span labels = buffer_span(&box->terms.labels);
    size_t size = strlen(name);
    for (struct span label; span_split(&labels, '\0', &label);)
        if (span_starts_with(label, name) && label.data[size] == '=')
            return label.data + size + 1;
    return NULL;
}

const struct offer *box_isolation(const struct box *box)
{
    return &box->boxes->environments->terms.isolations.offers[box->terms.isolation];
}

struct lifetime box_lifetime(const struct box *box)
{
    return box->terms.lifetime;
}

struct guest *box_guest(const struct box *box)
{
    return box->guest;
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

struct refused_hosts box_take_refused(struct box *box)
{
    return box && box->gateway ? gateway_take_refused(box->gateway) : (struct refused_hosts){0};
}

static int restore(void *context, enum ledger_table table, struct span record, struct error *err)
{
    struct boxes *boxes = context;
    if (table == LEDGER_SNAPSHOTS) {
        struct snapshot *snapshot = NEW(struct snapshot);
        snapshot->is_whole = true;
        int result = snapshot_read_record(boxes, record, snapshot, err);
        snapshots_add(boxes, snapshot);
        return result;
    }
    struct box_terms terms;
    int result = box_read_record(boxes, record, &terms, err);
    if (key_is_revoked(terms.owner) && terms.wanted != BOX_STOPPED) {
        terms.wanted = BOX_STOPPED;
        terms.stopped_us = wall_clock_us();
    }
    struct box *box = box_new(boxes, terms);
    if (terms.created_us > boxes->last_created_us)
        boxes->last_created_us = terms.created_us;
    box->restoring = terms.wanted != BOX_STOPPED;
    boxes->restoring += box->restoring;
    if (box->restoring)
        box_note_interruption(box, "the server stopped");
    return result;
}

int boxes_open(struct queue *queue, struct keys *keys, const char *data_path, struct boxes **out,
               struct error *err)
{
    struct boxes *boxes = NEW(struct boxes);
    const struct supply_terms *terms = &queue->environments->terms;
    *boxes = (struct boxes){.queue = queue,
                            .keys = keys,
                            .environments = queue->environments,
                            .disks = terms->disks,
                            .loop = terms->loop,
                            .spares = spares_new(terms->loop)};
    TAILQ_INIT(&boxes->all);
    TAILQ_INIT(&boxes->snapshots);
    AUTO(buffer_drop) struct buffer disks = {0};
    folder_list(boxes->environments->sources.store.shelves[SHELF_DISKS], &disks);
    if (ledger_open(boxes->loop, data_path, disks.size > 0, restore, boxes, &boxes->ledger, err) <
        0) {
        boxes_drop(&boxes);
        return error_result(err);
    }
    /* A key that was taken out of the settings has been revoked with no server there to see it. */
    const struct key *key = NULL;
    for (size_t i = 0; (key = keys_at(keys, i)); i++)
        if (key_is_revoked(key))
            boxes_shut_out(boxes, key);
    *out = boxes;
    return 0;
}

void boxes_drop(struct boxes **boxes)
{
    struct boxes *dropped = *boxes;
    *boxes = NULL;
    if (!dropped)
        return;
    spares_drop(&dropped->spares);
    snapshots_finish(dropped);
    disks_keep_all(dropped->disks);
    erasures_drop(dropped);
    for (struct box *next, *box = TAILQ_FIRST(&dropped->all); box; box = next) {
        next = TAILQ_NEXT(box, entry);
        free_box(box, "the server is stopping");
    }
    for (struct snapshot *next, *snapshot = TAILQ_FIRST(&dropped->snapshots); snapshot;
         snapshot = next) {
        next = TAILQ_NEXT(snapshot, entry);
        snapshot_free(snapshot);
    }
    ledger_drop(&dropped->ledger);
    free(dropped);
}

size_t boxes_unread(const struct boxes *boxes)
{
    return boxes->unread;
}

bool boxes_are_restoring(const struct boxes *boxes)
{
    return boxes->restoring > 0;
}

void boxes_list_environments(const struct boxes *boxes, struct buffer *records)
{
    for (const struct box *box = TAILQ_FIRST(&boxes->all); box; box = TAILQ_NEXT(box, entry))
        if (!span_has_entry(buffer_span(records), box->terms.foundation.pinned))
            buffer_add_entry(records, box->terms.foundation.pinned);
    for (const struct snapshot *snapshot = TAILQ_FIRST(&boxes->snapshots); snapshot;
         snapshot = TAILQ_NEXT(snapshot, entry))
        if (!span_has_entry(buffer_span(records), snapshot->foundation.pinned))
            buffer_add_entry(records, snapshot->foundation.pinned);
}
