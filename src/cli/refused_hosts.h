#pragma once

#include "base/span.h"

/* Logs a line for each item of a reply's refused_hosts. */
void describe_refused_hosts(struct span list);
