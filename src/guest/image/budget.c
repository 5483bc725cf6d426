#include "guest/image/budget.h"

#include <inttypes.h>
#include <stddef.h>

#define BLOCK_SIZE 4096

int budget_check_size(const struct budget *budget, uint64_t size, struct error *err)
{
    if (size > budget->max_bytes)
        return error_set(err, EFBIG,
                         "the image is larger than the limit of %" PRIu64
                         " MiB; if it should be, raise install.disk_mb",
                         budget->max_bytes / MIB);
    return 0;
}

int budget_spend_tar(struct budget *budget, uint64_t size, struct error *err)
{
    budget->tar_bytes += size;
    return budget_check_size(budget, budget->tar_bytes, err);
}

int budget_spend_disk(struct budget *budget, uint64_t size, struct error *err)
{
    if (budget_check_size(budget, size, err) < 0)
        return error_result(err);
    budget->disk_bytes += size > 0 ? (size + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE : BLOCK_SIZE;
    return budget_check_size(budget, budget->disk_bytes, err);
}

int budget_spend_entry(struct budget *budget, struct error *err)
{
    if (++budget->entries > MAX_ENTRIES)
        return error_set(err, EFBIG, "the image has more than the limit of %d entries",
                         MAX_ENTRIES);
    return 0;
}
