/* Whole trees: removing one, and the copy that stands in for a rename between mounts. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

int tree_remove(const char *path, bool recursive, struct error *err);
/* The copy is made aside and synced, and then replaces the destination as a rename would. */
int tree_copy(const char *source, const char *destination, struct error *err);
