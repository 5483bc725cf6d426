/* A command's output on its way to a client: gathered for the reply, or sent as events. */
#pragma once

#include "api/native/box_call.h"

struct output_reply {
    const char *name;    /* of its member, and of its events */
    struct buffer bytes; /* for events, only a character that is still incomplete */
};

void output_reply_add(struct output_reply *output, struct box_call *call, struct span bytes);
/* Adds the member to the object that has been opened, or else sends the last event. */
void output_reply_conclude(struct output_reply *output, struct box_call *call,
                           struct buffer *reply);
