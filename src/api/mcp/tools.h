/* The tools that a model is offered. */
#pragma once

#include "api/mcp/conversation.h"

#define MAX_READ_SIZE (16 * MIB)

struct tool {
    const char *name;
    const char *title;
    const char *description;
    const char *schema;
    bool only_reads;
    bool discards_sandbox; /* so it needs none, and `start` may be given NULL */
    /* The sandbox has been entered. Unless this fails, tool_call_end follows. */
    int (*start)(struct tool_call *call, struct box *box, struct error *err);
};

/* For a JSON string. Fails with ENOENT, naming those that there are. */
int tool_find(struct span name, const struct tool **out, struct error *err);
/* Fails in words meant for the model. */
int tool_check_arguments(const struct tool *tool, struct span arguments, struct error *err);
/* The array of tools/list. */
void tools_write(struct buffer *out);
