/* Forks the service's children, and execs programs in them. */
#pragma once

#include "guest/service/service.h"

/* A child's streams; -1 where it has none. */
struct stream_ends {
    int theirs[STREAM_COUNT];
    int ours[STREAM_COUNT];
};

/* As the options ask. Drop them even after a failure. */
int stream_ends_open(struct stream_ends *ends, const struct process_options *options,
                     struct error *err);
void stream_ends_drop(struct stream_ends *ends);
/* Gives ours to the child, as child_attach does. */
void stream_ends_attach(struct stream_ends *ends, struct child *child, pid_t pid);

/* fork(), with an error that names the limit. The child has a session of its own. */
pid_t spawn_fork(struct error *err);
int spawn_program(struct child *child, struct error *err);
