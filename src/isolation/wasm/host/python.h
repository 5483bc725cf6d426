/* Starts CPython in a host's machine, from nothing or from a snapshot, and calls hutch_wasm.py. */
#pragma once

#include "isolation/isolation.h"
#include "isolation/wasm/host/host.h"

/* The start-up variables of a run that sets none, and so of the snapshot. */
#define USUAL_VARIABLES_TEXT "LANG=C.UTF-8\0PYTHONUNBUFFERED=1"
#define USUAL_VARIABLES ((struct span){USUAL_VARIABLES_TEXT, sizeof USUAL_VARIABLES_TEXT})

/* From the current folder. Gives the host its machine, an empty tree and descriptors 0 to 2. */
int python_load(struct host *host, struct sandbox_shape shape, struct error *err);

/* Only the interpreter. `variables` are NUL-terminated NAME=value pairs. */
int python_boot(struct host *host, struct span variables, struct error *err);
/* Then imports the runtime, from GUEST_PROGRAMS. */
void python_prepare(struct host *host, bool for_snapshot);
/* Runs statements, and says whether they raised nothing. */
bool python_execute(struct host *host, const char *code);
/* Calls a function of the runtime's with bytes. It returns an integer, or -1 is given. */
int32_t python_call(struct host *host, const char *name, struct span argument);

/* A snapshot holds the runtime, so its name stands for the runtime's text. The caller frees it. */
char *python_snapshot_name(struct host *host);
int python_save(struct host *host, const char *path, struct error *err);
/* Fails with ENOENT if there is no such snapshot. */
int python_restore(struct host *host, const char *path, struct error *err);
