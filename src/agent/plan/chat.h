/* One chat completion, with as much structured output as the model's server turns out to take. */
#pragma once

#include "agent/model/upstream.h"

#define MAX_CHAT_REPLY (256 * KIB)

/* From the strictest. A model moves on to the next when its server refuses one. */
enum chat_format { CHAT_JSON_SCHEMA, CHAT_JSON_OBJECT, CHAT_TEXT };

struct chat_model {
    struct upstreams *upstreams;
    struct upstream_choice choice;
    enum chat_format format;
};

struct chat_reply {
    /* Its code is zero; EBADMSG if what came is no completion, so another try may help; or else. */
    struct error failure;
    struct span text;
    bool was_cut;      /* by the model's limit on tokens */
    struct span usage; /* JSON; may be empty */
    double wall_ms;
};

/* Zeroed is idle. */
struct chat {
    struct chat_model *model;
    struct span messages; /* a JSON array */
    struct span schema;   /* of an object to reply with; empty for any text */
    /* From the event loop, once. The chat is idle again by then. */
    void (*replied)(void *context, const struct chat_reply *reply);
    void *context;

    struct upstream_call *call;
    struct buffer body;
    double started_ms;
};

/* The caller fills the first five fields, whose referents must last until the reply. */
int chat_start(struct chat *chat, struct error *err);
/* No reply follows. */
void chat_stop(struct chat *chat);
