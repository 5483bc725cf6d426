/* The API's replies about environments, for people to read. */
#pragma once

#include <stdio.h>

#include "base/span.h"

/* Prints somebody else's text with every control character but the line break and tab as "?". */
void print_tamed(FILE *out, struct span text);

void report_environments(struct span reply);
void report_environment(struct span reply);
void report_deletion(struct span reply);
void report_pruning(struct span reply);
