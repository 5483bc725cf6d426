/*
 * A snapshot is one copy of a sandbox's own layer, made by another sandbox while the first is
 * paused. Sandboxes made from it have that copy as a lower layer, and so share it.
 */
#include <event2/event.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/work.h"
#include "engine/box/parts.h"
#include "engine/tools.h"

#define SPACE_WATCH_US 100000

struct box_copy {
    struct box *box;
    struct box_task *task; /* NULL if its caller has gone */
    struct snapshot *snapshot;
    struct run *run;
    struct event *space_watch;
    bool is_portable;
};

/* Outlives its sandbox, which may go on as soon as the copy is made. */
struct box_sync {
    LIST_ENTRY(box_sync) entry;
    struct boxes *boxes;
    struct box_task *task;
    struct snapshot *snapshot;
    struct work *work;
    int failure;
};

void snapshots_add(struct boxes *boxes, struct snapshot *snapshot)
{
    TAILQ_INSERT_TAIL(&boxes->snapshots, snapshot, entry);
    boxes->snapshot_count++;
    snapshot->owner->used[TALLY_SNAPSHOTS]++;
}

void snapshot_free(struct snapshot *snapshot)
{
    foundation_drop(&snapshot->foundation);
    free(snapshot->name);
    free(snapshot->sandbox);
    free(snapshot);
}

static bool is_called(const struct snapshot *snapshot, struct span id_or_name)
{
    return span_is(id_or_name, snapshot->id.text) ||
           (snapshot->name && span_is(id_or_name, snapshot->name));
}

static struct snapshot *find(const struct boxes *boxes, const struct key *key,
                             struct span id_or_name)
{
    struct snapshot *snapshot = TAILQ_FIRST(&boxes->snapshots);
    while (snapshot && !(snapshot->owner == key && is_called(snapshot, id_or_name)))
        snapshot = TAILQ_NEXT(snapshot, entry);
    return snapshot;
}

struct snapshot *snapshots_find(const struct boxes *boxes, const struct key *key, struct span id,
                                struct error *err)
{
    struct snapshot *snapshot = find(boxes, key, id);
    if (snapshot && snapshot->is_whole)
        return snapshot;
    (void)error_set(err, ENOENT, "there is no snapshot \"%.*s\"; GET /v1/snapshots lists them",
                    SPAN_FORMAT(id));
    return NULL;
}

static void remove_snapshot(struct boxes *boxes, struct snapshot *snapshot)
{
    TAILQ_REMOVE(&boxes->snapshots, snapshot, entry);
    boxes->snapshot_count--;
    snapshot->owner->used[TALLY_SNAPSHOTS]--;
    snapshot_free(snapshot);
}

static void erase_snapshot(struct boxes *boxes, struct snapshot *snapshot)
{
    boxes_erase(boxes, LEDGER_SNAPSHOTS, snapshot->id.text, &snapshot->foundation, NULL);
    remove_snapshot(boxes, snapshot);
}

/* The failure is NULL if the snapshot is whole. */
static void conclude(struct boxes *boxes, struct snapshot *snapshot, struct box_task *task,
                     const struct error *failure)
{
    if (!failure) {
        AUTO(buffer_drop) struct buffer record = {0};
        snapshot->is_whole = true;
        snapshot_write_record(&record, snapshot);
        ledger_put(boxes->ledger, LEDGER_SNAPSHOTS, snapshot->id.text, buffer_span(&record));
        /* The older is found first. Both changes reach the ledger in one transaction. */
        struct snapshot *namesake =
            snapshot->name ? find(boxes, snapshot->owner, span_of(snapshot->name)) : snapshot;
        if (namesake != snapshot && namesake->is_whole)
            erase_snapshot(boxes, namesake);
    }
    if (task) {
        task->awaited_by = NULL;
        if (failure)
            task->failure = *failure;
        else
            snapshot_describe(&task->json, snapshot);
        task_finish(task);
    }
    if (failure)
        remove_snapshot(boxes, snapshot);
}

static void sync_store(void *context)
{
    struct box_sync *sync = context;
    sync->failure = syncfs(sync->boxes->environments->sources.store.folder) < 0 ? errno : 0;
}

static void on_synced(void *context)
{
    struct box_sync *sync = context;
    struct error failure;
    work_join(&sync->work);
    LIST_REMOVE(sync, entry);
    (void)error_set(&failure, EIO, "cannot write the snapshot to the disk: %s",
                    strerror(sync->failure));
    conclude(sync->boxes, sync->snapshot, sync->task, sync->failure ? &failure : NULL);
    free(sync);
}

void snapshots_finish(struct boxes *boxes)
{
    for (struct box_sync *next, *sync = LIST_FIRST(&boxes->syncs); sync; sync = next) {
        next = LIST_NEXT(sync, entry);
        on_synced(sync);
    }
}

static void begin_sync(struct boxes *boxes, const struct box_copy *copy)
{
    struct box_sync *sync = NEW(struct box_sync);
    *sync = (struct box_sync){
        .boxes = boxes, .task = copy->task, .snapshot = copy->snapshot, .failure = EAGAIN};
    if (sync->task)
        sync->task->awaited_by = &sync->task;
    LIST_INSERT_HEAD(&boxes->syncs, sync, entry);
    sync->work = work_start(
        boxes->loop, (struct work_task){.perform = sync_store, .done = on_synced, .data = sync});
    if (!sync->work)
        on_synced(sync);
}

static void end_copy(struct box_copy *copy, const struct error *failure)
{
    struct box *box = copy->box;
    if (failure)
        conclude(box->boxes, copy->snapshot, copy->task, failure);
    else
        begin_sync(box->boxes, copy);
    run_drop(&copy->run);
    event_free(copy->space_watch);
    free(copy);
    box->copy = NULL;
    box->used_ms = clock_ms();
    box_wake(box);
}

void box_copy_abandon(struct box *box, const char *why)
{
    struct error failure;
    (void)error_set(&failure, ESHUTDOWN, "%s", why);
    if (box->copy)
        end_copy(box->copy, &failure);
}

static void on_copied(void *context)
{
    struct box_copy *copy = context;
    struct error failure;
    if (tool_check_run(run_result_of(copy->run), &failure) == 0) {
        end_copy(copy, NULL);
        return;
    }
    (void)error_context(&failure, "cannot copy the sandbox's files");
    (void)store_explain_failure(&copy->box->boxes->environments->sources.store, &failure);
    end_copy(copy, &failure);
}

static void on_space_watch(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct box_copy *copy = context;
    struct error failure;
    if (store_check_space(&copy->box->boxes->environments->sources.store, &failure) < 0)
        end_copy(copy, &failure);
}

static int start_copying(struct box_copy *copy, struct error *err)
{
    /* The attributes hold which folders hide those beneath them, so losing one must be an error. */
    static const char command[] = "/bin/cp\0-a\0--preserve=xattr\0--reflink=auto\0" GUEST_PREVIOUS
                                  "/" DISK_FILES "\0" GUEST_DRAFT;
    /* This one must hide nothing, whatever it is laid over. */
    static const char portable[] =
        "/bin/sh\0-ec\0"
        "mkdir -m 755 " GUEST_DRAFT "/" DISK_FILES "; cd " GUEST_PREVIOUS "/" DISK_FILES "; "
        "for name in * .[!.]*; do case $name in usr | bin | sbin | lib* | etc | var) ;; "
        "*) [ ! -e \"$name\" ] || "
        "cp -a --no-preserve=xattr --reflink=auto -- \"$name\" " GUEST_DRAFT "/" DISK_FILES ";; "
        "esac; done";
    struct boxes *boxes = copy->box->boxes;
    AUTO(disk_release) struct disk *disk = disk_create(boxes->disks, err);
    if (!disk)
        return error_result(err);
    copy->snapshot->foundation = foundation_copy(boxes, &copy->box->terms.foundation);
    foundation_add_layer(boxes, &copy->snapshot->foundation, disk_id(disk));
    struct environment tools = tool_environment(&boxes->environments->sources, disk_path(disk));
    buffer_printf(&tools.folders, "%s:" GUEST_PREVIOUS "%c", disk_path(copy->box->terms.disk), 0);
    struct run_request request = {0};
    if (copy->is_portable)
        buffer_add(&request.command, portable, sizeof portable);
    else
        buffer_add(&request.command, command, sizeof command);
    copy->run = tool_run(boxes->queue, &tools, &request,
                         (struct run_events){.done = on_copied, .context = copy}, err);
    (void)event_add(copy->space_watch, &(struct timeval){.tv_usec = SPACE_WATCH_US});
    return copy->run ? 0 : error_result(err);
}

void box_copy_begin(struct box *box)
{
    struct error failure;
    if (!box->copy->run && start_copying(box->copy, &failure) < 0)
        end_copy(box->copy, &failure);
}

static int check_snapshot(const struct box *box, const char *name, bool may_replace,
                          struct error *err)
{
    const struct snapshot *namesake =
        name ? find(box->boxes, box->terms.owner, span_of(name)) : NULL;
    if (name && !environment_name_is_valid(span_of(name)))
        return error_set(err, EINVAL,
                         "name: use up to 63 small letters, digits, \".\", \"_\" and \"-\", "
                         "starting with a letter or digit");
    if (namesake && !(may_replace && namesake->is_whole))
        return error_set(err, EEXIST,
                         "there is a snapshot %s already; delete it, or choose another name", name);
    if (box->copy || box->is_new)
        return error_set(err, EBUSY, "a snapshot of the sandbox is being taken; try again shortly");
    if (box->boxes->snapshot_count >= MAX_SNAPSHOTS)
        return error_set(err, EINVAL, "there are %d snapshots already; delete some", MAX_SNAPSHOTS);
    if (box->terms.foundation.layer_count >= MAX_SNAPSHOT_DEPTH)
        return error_set(err, EINVAL,
                         "the sandbox lies on %d snapshots of snapshots, which is the most; copy "
                         "its files into a new one",
                         MAX_SNAPSHOT_DEPTH);
    return namesake ? 0 : key_check_quota(box->terms.owner, TALLY_SNAPSHOTS, 1, err);
}

static struct box_task *take(struct box *box, const char *name, bool is_portable,
                             struct box_task_events events, struct error *err)
{
    struct boxes *boxes = box->boxes;
    if (check_snapshot(box, name, is_portable, err) < 0)
        return NULL;
    struct snapshot *snapshot = NEW(struct snapshot);
    *snapshot = (struct snapshot){.id = id_generate(&boxes->queue->directory->node_prefix),
                                  .owner = box->terms.owner,
                                  .name = string_copy(name),
                                  .sandbox = span_copy(span_of(box_id(box))),
                                  .created_us = boxes_stamp(boxes)};
    snapshots_add(boxes, snapshot);
    struct box_copy *copy = box->copy = NEW(struct box_copy);
    *copy = (struct box_copy){.box = box,
                              .task = task_new(boxes, NULL, BOX_STATE_COUNT, events),
                              .snapshot = snapshot,
                              .is_portable = is_portable};
    copy->task->awaited_by = &copy->task;
    copy->space_watch = event_new(boxes->loop, -1, EV_PERSIST, on_space_watch, copy);
    box_note_use(box);
    box_wake(box);
    return copy->task;
}

struct box_task *box_snapshot(struct box *box, const char *name, struct box_task_events events,
                              struct error *err)
{
    return take(box, name, false, events, err);
}

struct box_task *box_snapshot_portable(struct box *box, const char *name,
                                       struct box_task_events events, struct error *err)
{
    return take(box, name, true, events, err);
}

bool snapshots_have(const struct boxes *boxes, const struct key *key, const char *id)
{
    return snapshots_find(boxes, key, span_of(id), &(struct error){0});
}

void snapshots_list(const struct boxes *boxes, const struct key *key, struct buffer *out)
{
    buffer_add_text(out, "{\"snapshots\":[");
    for (const struct snapshot *snapshot = TAILQ_LAST(&boxes->snapshots, snapshot_list); snapshot;
         snapshot = TAILQ_PREV(snapshot, snapshot_list, entry)) {
        if (!snapshot->is_whole || snapshot->owner != key)
            continue;
        json_write_separator(out);
        snapshot_describe(out, snapshot);
    }
    buffer_add_text(out, "]}");
}

struct box_task *snapshot_delete(struct boxes *boxes, const struct key *key, struct span id,
                                 struct box_task_events events, struct error *err)
{
    struct snapshot *snapshot = snapshots_find(boxes, key, id, err);
    if (!snapshot)
        return NULL;
    struct box_task *task = task_new(boxes, NULL, BOX_STATE_COUNT, events);
    buffer_printf(&task->json, "{\"deleted\":\"%s\"}", snapshot->id.text);
    erase_snapshot(boxes, snapshot);
    task_finish(task);
    return task;
}
