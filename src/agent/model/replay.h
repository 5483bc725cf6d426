/* The answers of a recording, to be given again. The command `rock` links this too. */
#pragma once

#include "agent/model/forms.h"

#define REPLAY_MAX_CALLS 100000
/* Of the answers. Only a hash is kept of each request. */
#define REPLAY_MAX_SIZE (256 * MIB)

struct replay_answer {
    double index;
    enum model_api api;
    uint64_t request_hash;
    unsigned failure; /* an HTTP status, or zero */
    char *text;       /* the response, or the failure's message */
    bool is_given;
};

/* Zeroed is empty. */
struct replay {
    struct replay_answer *answers; /* in the order of their requests */
    size_t count;
    size_t size;
    size_t first_unused;
};

/* Each takes Hutch's records or ROCK's. They fail with EINVAL, and name the record or the line. */
int replay_read_array(struct replay *replay, struct span records, struct error *err);
/* Blocks. */
int replay_read_file(struct replay *replay, int fd, struct error *err);
void replay_drop(struct replay *replay);

/* The first unused answer to the very same request, or else the next for its API, or NULL. */
const struct replay_answer *replay_take(struct replay *replay, const struct call_form *form);
/* Of an answer that is a failure. Clients may try again, as they did then. */
struct wire_fault replay_fault(const struct replay_answer *answer);

#define REPLAY_EXHAUSTED "the recording has no more answers; the agent has gone another way"
