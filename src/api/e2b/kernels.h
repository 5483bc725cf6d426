/* What the code interpreter calls a context: one of the engine's, or for bash a session. */
#pragma once

#include "engine/box.h"
#include "engine/context.h"

/* One of the two is set. Valid within the loop's turn. */
struct kernel {
    struct context *context;
    struct session *session;
};

/* NULL is Python. Fails with ENOTSUP. */
int kernel_read_language(const char *name, enum language *out, struct error *err);
/* With no name, one is made up. The folder may be NULL. */
int kernel_add(struct box *box, enum language language, const char *name, const char *folder,
               struct kernel *out, struct error *err);
/* Each language's default one has its name for an id, and is made when it is first asked for. */
int kernel_find(struct box *box, struct span id, struct kernel *out, struct error *err);
int kernel_restart(struct box *box, struct kernel kernel, struct error *err);
void kernel_delete(struct kernel kernel);

void kernel_write(struct buffer *out, const struct box *box, struct kernel kernel);
void kernels_write(struct buffer *out, struct box *box);
