/* Commands that are one call to a collection of the server's, such as /v1/sandboxes. */
#pragma once

#include "cli/command.h"

#define JSON_OPTION                                                                                \
    {                                                                                              \
        .name = "json", .help = "print the API's reply instead"                                    \
    }

/* As remote_call, but having no server is a failure like any other. */
int resource_call(const struct invocation *invocation, const char *method, const char *path,
                  struct span body, struct buffer *reply, struct error *err);

/* The rest return the exit code. A report may be NULL. */

int resource_fail(const struct error *err);
/* Prints the reply: as it is with --json, and otherwise through the report. */
int resource_print(const struct invocation *invocation, struct span reply,
                   void (*report)(struct span reply));
/* Calls /v1/COLLECTION/ID/TAIL, where the id may be NULL and the tail empty, and prints that. */
int resource_ask(const struct invocation *invocation, const char *method, const char *collection,
                 const char *id, const char *tail, struct span body,
                 void (*report)(struct span reply));
