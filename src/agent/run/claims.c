#include <string.h>

#include "agent/run/parts.h"
#include "base/memory.h"

int claim_take(struct runner *runner, const char *name)
{
    const struct runner *other = TAILQ_FIRST(&runner->agents->running);
    while (other && (other == runner || !other->claim || strcmp(other->claim, name) != 0))
        other = TAILQ_NEXT(other, entry);
    char **slot = other ? &runner->awaited_claim : &runner->claim;
    string_drop(slot);
    *slot = span_copy(span_of(name));
    return other ? STEP_WAITING : STEP_DONE;
}

void claim_release(struct runner *runner, const struct error *failure)
{
    AUTO(string_drop) char *name = runner->claim;
    runner->claim = NULL;
    for (struct runner *other = TAILQ_FIRST(&runner->agents->running); name && other;
         other = TAILQ_NEXT(other, entry)) {
        if (!other->awaited_claim || strcmp(other->awaited_claim, name) != 0)
            continue;
        struct error shared;
        if (!failure) {
            step_repeat(other);
            continue;
        }
        (void)error_set(&shared, EIO, "the run %s, which has the log, failed at %s: %s",
                        runner->run->id.text, runner_step(runner)->name, failure->text);
        step_conclude(other, &shared);
    }
}
