/* What one image may still consume, over all its layers. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define MAX_ENTRIES 1000000

struct budget {
    uint64_t max_bytes;
    uint64_t tar_bytes;  /* decompressed so far */
    uint64_t disk_bytes; /* of the files and folders made, in whole blocks */
    uint64_t entries;
};

/* Whether one thing of this size could fit at all. */
int budget_check_size(const struct budget *budget, uint64_t size, struct error *err);
int budget_spend_tar(struct budget *budget, uint64_t size, struct error *err);
/* At least one block, since even an empty file takes an inode and a name. */
int budget_spend_disk(struct budget *budget, uint64_t size, struct error *err);
int budget_spend_entry(struct budget *budget, struct error *err);
