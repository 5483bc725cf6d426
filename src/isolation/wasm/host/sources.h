/* Where the read-only parts of a guest's tree come from. */
#pragma once

#include "base/error.h"
#include "isolation/wasm/host/tree.h"

/* A whole folder in one file that is mapped, so that reading it takes no system call. */
int archive_plant(struct tree *tree, struct node *folder, const char *name, const char *path,
                  struct error *err);
int archive_write(struct tree *tree, struct node *top, const char *path, struct error *err);

/*
 * A folder of the host's, read as it is needed. It must not change meanwhile, but may be hostile:
 * only its plain files and folders are shown. Takes over the descriptor.
 */
struct node *host_folder_plant(struct tree *tree, struct node *folder, const char *name, int opened,
                               bool writable);
