/* The parts of the command `rock model-service`. It runs in a sandbox, with the guest's rights. */
#pragma once

#include <sys/types.h>

#include "agent/model/replay.h"
#include "agent/model/rock/log_file.h"

/*
 * Appends response `index`, unless that is zero, then waits for the next request and adds it to
 * `out`, or else the end marker.
 */
int take_turn(uint64_t index, struct span response, struct buffer *out, struct error *err);

struct server_setup {
    int listener;
    int folder;
    struct replay *replay; /* NULL for the file protocol */
};

struct server;

int server_open(struct server_setup setup, struct server **out, struct error *err);
_Noreturn void server_run(struct server *server);

/* Returns a descriptor that is readable, or hung up, once that process has exited. */
int exit_watch_open(pid_t pid, struct error *err);
