/* An interpreter that init starts before there is a request, where no template can fork one in. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "guest/protocol.h"

/* It writes one line here, naming the modules that it has loaded. The runtimes repeat this. */
#define STANDBY_READY_FD 62

/* Gives it our environment, and returns once it waits for its call. ours are init's ends. */
int standby_start(char **command, pid_t *child, int ours[STREAM_COUNT], struct buffer *modules,
                  struct error *err);
