/* A long-lived sandbox. (`struct sandbox` is the isolation's.) */
#pragma once

#include "engine/context.h"
#include "engine/engine.h"
#include "engine/session.h"

struct box;
struct boxes;

/* Comes once, from the loop. box is NULL if it failed, and then there is a failure. */
typedef void box_created(void *context, struct box *box, const struct error *failure);

/* Takes over the request, of which the environment, variables and limits count. */
int box_create(struct boxes *boxes, struct run_request *request, box_created *created,
               void *context, struct box **out, struct error *err);
/* Also before `created`, which then never comes. Whatever is under way ends with that reason. */
void box_delete(struct box *box, const char *why);

/* Fails with ENOENT. The result is valid within the loop's turn, or while a visit shows it. */
int boxes_find(struct boxes *boxes, struct span id, struct box **out, struct error *err);

/* While a sandbox has visits it is in use, and so not idle. Zeroed is no visit. */
struct box_visit {
    LIST_ENTRY(box_visit) entry;
    struct box *box; /* NULL once the sandbox is gone */
};

/* Fails if the sandbox cannot take commands now. Only after this may its parts be used. */
int box_enter(struct box *box, struct box_visit *visit, struct error *err);
void box_leave(struct box_visit *visit);

const char *box_id(const struct box *box);
const struct limits *box_limits(const struct box *box);
struct service *box_service(const struct box *box);
struct commands *box_commands(const struct box *box);
struct sessions *box_sessions(const struct box *box);
struct contexts *box_contexts(const struct box *box);

/* For the engine. */
struct queue;
struct boxes *boxes_new(struct queue *queue);
void boxes_drop(struct boxes **boxes);
