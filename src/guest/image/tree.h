/*
 * The folders of a layer that is being made. The kernel never follows one of the image's
 * symbolic links: they are read here, as if the layer were the root.
 */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "guest/image/budget.h"

/* Each returns a descriptor. The path is one that path_append made. */
int tree_find_folder(int root, struct span path, struct error *err);
/* Makes what is missing on the way, as root's and with mode 755. */
int tree_make_folder(int root, struct span path, struct budget *budget, struct error *err);

/* Opens a folder, making it if it is missing or taking the place of whatever else is there. */
int folder_claim(int parent, const char *name, struct error *err);
/* Hides what lower layers have in it. */
int folder_make_opaque(int folder, struct error *err);

/* Removes a file or a whole folder. It need not exist. */
int entry_remove(int parent, const char *name, struct error *err);
/* Hides what lower layers have under the name. */
int entry_white_out(int parent, const char *name, struct error *err);
bool is_whiteout(const struct stat *status);
