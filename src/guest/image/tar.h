/* Reading tar headers with libarchive, which never writes a file for us. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/buffer.h"
#include "base/error.h"

#define MAX_PATH_SIZE 4095
#define MAX_PATH_DEPTH 128

/* Yet to be opened. */
struct archive *tar_new(void);
void tar_drop(struct archive **tar);

/* Returns 1, or 0 at the end. */
int tar_next(struct archive *tar, struct archive_entry **entry, struct error *err);
/* Turns libarchive's last error into ours. */
int tar_damaged(struct archive *tar, struct error *err);

/*
 * Applies a path to *folder without looking at any file. The result has no leading slash and no
 * empty, "." or ".." part, so the root is empty. Climbing above the root is an error.
 */
int path_append(struct buffer *folder, struct span path, struct error *err);
size_t path_depth(struct span path);
/* All but the last part. */
struct span path_folder(struct span path);
