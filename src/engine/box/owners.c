/* A key's sandboxes together: what they may add up to, and what becomes of them when it goes. */
#include <string.h>

#include "engine/box/parts.h"

static const enum tally tallies[] = {TALLY_SANDBOXES, TALLY_SANDBOX_MEMORY_MB,
                                     TALLY_SANDBOX_DISK_MB};

static uint64_t share_of(const struct box_terms *terms, enum tally tally)
{
    enum limit limit = tally == TALLY_SANDBOX_MEMORY_MB ? LIMIT_MEMORY_MB : LIMIT_DISK_MB;
    return tally == TALLY_SANDBOXES ? 1 : (uint64_t)terms->limits.value[limit];
}

int box_check_quotas(const struct box_terms *terms, struct error *err)
{
    for (size_t i = 0; i < COUNT(tallies); i++)
        if (key_check_quota(terms->owner, tallies[i], share_of(terms, tallies[i]), err) < 0)
            return error_result(err);
    return 0;
}

void box_tally(const struct box_terms *terms, int sign)
{
    for (size_t i = 0; i < COUNT(tallies); i++)
        terms->owner->used[tallies[i]] += sign * share_of(terms, tallies[i]);
}

int box_request_check_rights(const struct box_request *request, const struct key *key,
                             struct error *err)
{
    struct host_mount mount;
    for (struct span rest = buffer_span(&request->mounts), text;
         span_split(&rest, '\0', &text) && host_mount_read(text, &mount);)
        if (key_check_mount(key, mount.name, err) < 0)
            return error_context(err, "mounts");
    return 0;
}

struct key *box_owner(const struct box *box)
{
    return box->terms.owner;
}

void boxes_shut_out(struct boxes *boxes, const struct key *key)
{
    for (struct box *box = NULL; (box = boxes_next(boxes, key, box));) {
        memset(box->terms.tokens, 0, sizeof box->terms.tokens);
        box_issue_missing_tokens(&box->terms);
        struct box_task *task = box_act(box, BOX_STOP, (struct box_task_events){0});
        box_task_drop(&task);
    }
}

struct box_task *boxes_delete_all(struct boxes *boxes, const struct key *key,
                                  struct box_task_events events, struct error *err)
{
    for (struct box *box; (box = boxes_next(boxes, key, NULL));)
        box_delete(box, "its key was deleted");
    for (struct snapshot *next, *snapshot = TAILQ_FIRST(&boxes->snapshots); snapshot;
         snapshot = next) {
        next = TAILQ_NEXT(snapshot, entry);
        if (snapshot->owner != key)
            continue;
        struct box_task *task = snapshot_delete(boxes, key, span_of(snapshot->id.text),
                                                (struct box_task_events){0}, err);
        box_task_drop(&task);
    }
    if (key->used[TALLY_SNAPSHOTS] > 0) {
        (void)error_set(err, ETXTBSY, "a snapshot of its is being taken; try again shortly");
        return NULL;
    }
    struct box_task *task = task_new(boxes, NULL, BOX_STATE_COUNT, events);
    task_finish(task);
    return task;
}
