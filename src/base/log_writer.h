/*
 * Writes the log from a thread, so that a reader who is slow or has stopped holds nobody up. What
 * does not fit in the backlog is dropped, and counted. For the server's side only.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Only once privileges are shed, since a thread keeps those that it starts with. */
int log_writer_start(struct error *err);
/* Waits a moment for the backlog to be written. Does nothing if it was never started. */
void log_writer_stop(void);
uint64_t log_writer_dropped(void);
