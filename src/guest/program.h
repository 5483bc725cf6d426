/* Finding a program as a shell would. */
#pragma once

#include <limits.h>

#include "base/span.h"

/* folders is a PATH. A name with a slash stands for itself. False if nothing there can be run. */
bool program_find(const char *name, struct span folders, char out[PATH_MAX]);
