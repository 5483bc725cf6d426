#include "engine/trial.h"

#include <string.h>

struct run_request trial_request(const struct engine *engine, enum language language,
                                 const struct trial *trial)
{
    struct run_request request = {.language = language,
                                  .limits = engine_status_of(engine).config->limits};
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        if (trial->limits.value[limit] > 0)
            request.limits.value[limit] = trial->limits.value[limit];
    buffer_add_text(&request.code, trial->code);
    return request;
}

struct span trial_outcome(const struct run_result *result)
{
    const struct buffer *words = result->status == RUN_OK    ? &result->out
                                 : result->status < RUN_BUSY ? &result->error_type
                                                             : &result->error_message;
    return span_trim(buffer_span(words));
}

struct finding trial_judge(const struct trial *trial, const char *outcome, struct buffer *storage)
{
    if (strcmp(outcome, trial->expected) == 0)
        return (struct finding){WORKS, trial->subject, trial->finding, NULL};
    buffer_printf(storage, "expected \"%s\", but got \"%s\"", trial->expected, outcome);
    return (struct finding){trial->only_weakens ? WEAKER : FAILS, trial->subject, storage->data,
                            trial->fix ?: DO_NOT_USE};
}
