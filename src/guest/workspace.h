/* The run's files, as init handles them: inside the sandbox and with the guest's own rights. */
#pragma once

#include <time.h>

#include "base/error.h"
#include "guest/harvest.h"

/* Paths are relative to init's working directory, which is the workspace. */
struct workspace {
    int open_file;        /* the input being written, or -1 */
    struct buffer inputs; /* their paths, each NUL-terminated */
    long input_count;
    struct buffer fetched; /* likewise; if there are any, they are the artifacts */
    struct timespec born;  /* files that have not changed since then came with the image */
    time_t stamp;          /* each input's time is this, plus its index in nanoseconds */
};

struct workspace workspace_new(void);

int workspace_begin_file(struct workspace *workspace, struct span path, struct error *err);
int workspace_write(struct workspace *workspace, struct span bytes, struct error *err);
int workspace_end_file(struct workspace *workspace, struct error *err);

bool workspace_is_full(void);

/* Gives ARTIFACT, ARTIFACT_DATA and SKIPPED frames for what the program wrote, by name. */
void workspace_collect(const struct workspace *workspace, const struct artifact_rules *rules,
                       harvest_sink *sink, void *context);
