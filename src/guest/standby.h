/*
 * An interpreter that init starts before there is a request, where no template can fork one in. It
 * talks to init on a socket, which it then closes.
 *
 *   interpreter  a line: whether it can renew itself, and the modules that it has loaded
 *   init         repeats that on its standard output; here a checkpoint may be taken, and restored
 *   server       one byte, which init passes on: whether it must renew itself
 *   interpreter  a line with its pid, which is new if it has renewed itself
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "guest/protocol.h"

/* The runtimes repeat these. To renew is to stop sharing random state with other copies. */
#define STANDBY_FD 62
#define STANDBY_RENEWS '+'
#define STANDBY_AS_IT_IS '-'

/* Gives it our environment, and returns once it waits for its call. ours are init's ends. */
int standby_start(char **command, pid_t *child, int ours[STREAM_COUNT], struct error *err);
