/*
 * What MCP calls a session; here that word is taken. A conversation has a name, and its sandbox is
 * the one labelled mcp=NAME, which its first call makes. Its calls run one at a time, in order.
 */
#pragma once

#include "api/mcp/content.h"
#include "engine/box.h"
#include "engine/context.h"

/* Beyond it, the key that has most forgets the one idle longest, if not its sandbox. */
#define MAX_CONVERSATIONS 4096
#define MAX_CONVERSATION_NAME 64
#define MAX_WAITING_CALLS 64

struct conversation;
struct conversations;
struct file_task;
struct tool;

struct conversations *conversations_new(struct event_base *loop, struct engine *engine);
/* After its calls. *all may be NULL. */
void conversations_drop(struct conversations **all);

/*
 * Finds one of the key's, or with `may_add` adds it. That counts as a use of its sandbox. Fails
 * with EINVAL for a bad name, ENOENT or EBUSY. The result is valid within the loop's turn.
 */
int conversation_open(struct conversations *all, struct key *key, struct span name, bool may_add,
                      struct conversation **out, struct error *err);
/* Cancels its calls and forgets it. Returns its sandbox, or NULL, for the caller to delete. */
struct box *conversation_end(struct conversation *conversation);
void conversation_cancel(struct conversation *conversation, struct span id);

/* Reads a conversation's wishes, which are spelt as for POST /v1/sandboxes and may be empty. */
int conversation_read_wishes(struct engine *engine, struct span json, struct box_request *out,
                             struct error *err);

/* The owner fills the first group, and drops the call whether it has begun or not. */
struct tool_call {
    const struct tool *tool;
    struct buffer id;
    struct buffer arguments; /* fit the tool's schema */
    struct box_request wishes;
    void (*done)(void *context); /* from the event loop */
    void *context;

    struct content content;
    bool is_cancelled;

    /* The tool's. */
    const struct engine_config *config;
    struct box_visit visit;
    struct box_task *task;
    struct cell *cell;
    struct session_call *command;
    struct file_task *file;
    struct buffer bytes;

    TAILQ_ENTRY(tool_call) entry;
    struct conversation *conversation; /* NULL once it has ended */
    struct event *turn;
    bool has_begun;
    bool has_prepared;
};

/* Fails with EBUSY. */
int tool_call_submit(struct tool_call *call, struct conversation *conversation, struct error *err);
/* Stops whatever it is doing. No event follows. */
void tool_call_drop(struct tool_call *call);

/* For tools. The failure may be NULL. */
void tool_call_end(struct tool_call *call, const struct error *failure);
