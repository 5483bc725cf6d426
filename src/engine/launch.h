/* Turns a request into the frames that start it. */
#pragma once

#include "engine/environment.h"
#include "engine/run.h"

/* Whether an interpreter or a preload reads this NAME=value only as it starts. */
bool launch_is_start_up_variable(struct span assignment);

/* Whether a fork of a template with these modules would behave like a fresh interpreter. */
bool launch_suits_fork(const struct run_request *request, struct span loaded_modules);

void launch_write(struct buffer *out, const struct run_request *request,
                  const struct environment *environment, bool forked);
/* Only the request's files. */
void launch_write_files(struct buffer *out, const struct run_request *request);
