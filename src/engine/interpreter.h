/* The host's interpreters, and what each needs of the host's files. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "engine/language.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin"

struct interpreter {
    char *program;            /* absolute, and the same inside a sandbox */
    struct buffer host_paths; /* what it needs from outside /usr, each NUL-terminated */
};

/*
 * chosen is the operator's path or program name, or NULL for the usual one. This may run the
 * program on the host, so a request's text must never come here.
 */
int interpreter_discover(enum language language, const char *chosen, struct interpreter *out,
                         struct error *err);
void interpreter_drop(struct interpreter *interpreter);

/* Fails if this interpreter's guests could read the data folder, given by its real path. */
int interpreter_check_privacy(const struct interpreter *interpreter, const char *data_path,
                              struct error *err);

/* The operator's leave for environments to name it: a file in the open INTERPRETERS_FOLDER. */
int interpreter_register(int folder, const struct interpreter *interpreter, struct error *err);
/* A registered interpreter, or one under /usr. Runs nothing. Fails with EPERM for any other. */
int interpreter_find(int folder, const char *program, struct interpreter *out, struct error *err);
