#include <string.h>

#include "agent/run/parts.h"
#include "base/memory.h"

/*
 * Each key has its own names for installations. Until a run has an installer, it is at its image.
 */
static bool is_same_claim(const struct runner *runner, const char *name, const struct runner *other,
                          const char *others)
{
    return others && strcmp(others, name) == 0 && other->installer == runner->installer;
}

int claim_take(struct runner *runner, const char *name)
{
    const struct runner *other = TAILQ_FIRST(&runner->agents->running);
    while (other && (other == runner || !is_same_claim(runner, name, other, other->claim)))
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
        if (!is_same_claim(runner, name, other, other->awaited_claim))
            continue;
        struct error shared;
        if (!failure || other->run->owner != runner->run->owner) {
            step_repeat(other);
            continue;
        }
        (void)error_set(&shared, EIO, "the run %s, which has the log, failed at %s: %s",
                        runner->run->id.text, runner_step(runner)->name, failure->text);
        step_conclude(other, &shared);
    }
}
