/* How much a key may have, and when it is its turn. */
#include "base/memory.h"
#include "engine/activity.h"
#include "engine/key/parts.h"

#define MINUTE_MS 60e3

const char *const quota_names[QUOTA_COUNT] = {
    [TALLY_REQUESTS_PER_MINUTE] = "requests_per_minute",
    [TALLY_OPEN_REQUESTS] = "open_requests",
    [TALLY_RUNS] = "runs",
    [TALLY_QUEUED_RUNS] = "queued_runs",
    [TALLY_SANDBOXES] = "sandboxes",
    [TALLY_SANDBOX_MEMORY_MB] = "sandbox_memory_mb",
    [TALLY_SANDBOX_DISK_MB] = "sandbox_disk_mb",
    [TALLY_SNAPSHOTS] = "snapshots",
    [TALLY_AGENT_RUNS] = "agent_runs",
    [TALLY_QUEUED_AGENT_RUNS] = "queued_agent_runs",
    [TALLY_PLANS] = "plans",
};

static int refuse(const struct key *key, enum tally tally, struct error *err)
{
    return error_set(err, OVER_QUOTA,
                     "this would pass the quota %s of the key %s, which is %u; try again when less "
                     "is in use, or ask an admin to raise it",
                     quota_names[tally], key->name, key->terms.quotas[tally]);
}

int key_check_quota(const struct key *key, enum tally tally, uint64_t more, struct error *err)
{
    unsigned quota = key->terms.quotas[tally];
    return quota == NO_QUOTA || key->used[tally] + more <= quota ? 0 : refuse(key, tally, err);
}

int key_check_queue(const struct key *key, enum tally running, unsigned concurrency,
                    struct error *err)
{
    enum tally waiting = running + 1;
    const unsigned *quotas = key->terms.quotas;
    if (quotas[running] == 0)
        return refuse(key, running, err);
    /* Together, since even one that has its turn waits a moment for its sandbox. */
    uint64_t at_once = quotas[running] < concurrency ? quotas[running] : concurrency;
    return key->used[running] + key->used[waiting] < at_once + quotas[waiting]
               ? 0
               : refuse(key, waiting, err);
}

void key_drain_requests(struct key *key, double now_ms)
{
    double rate = key->terms.quotas[TALLY_REQUESTS_PER_MINUTE];
    double left = key->recent_requests - rate * (now_ms - key->drained_ms) / MINUTE_MS;
    key->recent_requests = left < 0 ? 0 : left < rate ? left : rate;
    key->drained_ms = now_ms;
    key->used[TALLY_REQUESTS_PER_MINUTE] = (uint64_t)(key->recent_requests + 0.5);
}

double key_count_request(struct key *key, double now_ms)
{
    unsigned rate = key->terms.quotas[TALLY_REQUESTS_PER_MINUTE];
    if (rate == NO_QUOTA)
        return 0;
    key_drain_requests(key, now_ms);
    double excess = key->recent_requests + 1 - rate;
    if (excess > 0)
        return excess / (rate ?: 1) * MINUTE_MS / 1e3;
    key->recent_requests++;
    return 0;
}

struct activity *key_activity(struct key *key)
{
    return key->activity = key->activity ?: NEW(struct activity);
}

unsigned spare_turns(unsigned concurrency)
{
    return (concurrency + 3) / 4;
}

bool key_has_turn(const struct key *key, enum tally running, uint64_t own, unsigned all,
                  unsigned concurrency)
{
    return own < key->terms.quotas[running] &&
           all < concurrency + (own == 0 ? spare_turns(concurrency) : 0);
}
