/* Files go only after their record has, so that no crash leaves a record without its files. */
#include <stdlib.h>

#include "base/memory.h"
#include "engine/box/parts.h"

struct erasure {
    LIST_ENTRY(erasure) entry;
    struct ledger_wait *storing;
    struct foundation foundation;
    struct disk *disk;
};

static void free_erasure(struct erasure *erasure)
{
    LIST_REMOVE(erasure, entry);
    foundation_drop(&erasure->foundation);
    disk_release(&erasure->disk);
    free(erasure);
}

/* Even after a failure: the likeliest is a full disk, which nothing but deleting cures. */
static void on_stored(void *context, UNUSED const struct error *failure)
{
    free_erasure(context);
}

void boxes_erase(struct boxes *boxes, enum ledger_table table, const char *id,
                 const struct foundation *foundation, const struct disk *disk)
{
    struct erasure *erasure = NEW(struct erasure);
    ledger_put(boxes->ledger, table, id, (struct span){0});
    *erasure = (struct erasure){.storing = ledger_await(boxes->ledger, on_stored, erasure),
                                .foundation = foundation_copy(boxes, foundation),
                                .disk = disk ? disk_hold(boxes->disks, disk_id(disk)) : NULL};
    LIST_INSERT_HEAD(&boxes->erasures, erasure, entry);
}

bool boxes_are_erasing(const struct boxes *boxes)
{
    return !LIST_EMPTY(&boxes->erasures);
}

void erasures_drop(struct boxes *boxes)
{
    for (struct erasure *next, *erasure = LIST_FIRST(&boxes->erasures); erasure; erasure = next) {
        next = LIST_NEXT(erasure, entry);
        ledger_cancel(&erasure->storing);
        free_erasure(erasure);
    }
}
