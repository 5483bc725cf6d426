/* Detached mounts, and the parts of the file system that each sandbox has for itself. */
#pragma once

#include "isolation/native/options.h"

enum mount_access { MOUNT_READ_ONLY, MOUNT_DEVICE, MOUNT_WRITABLE, MOUNT_AS_IT_IS };

/* A detached copy of the tree at path, never set-uid. Returns it, or -1 with errno. */
int mount_copy(const char *path, enum mount_access access);
/* The same for an open folder. */
int mount_copy_of(int folder, enum mount_access access);
/* Attaches a detached tree to an open file or folder. Returns -1 with errno. */
int mount_attach_to(int tree, int target);
/* Attaches a detached tree, first making a folder or file for it if path has none. */
int mount_attach(int tree, const char *path, struct error *err);
int mount_make_read_only(const char *path, struct error *err);

/* A tmpfs with a limit on inodes too. */
int mount_limited_memory(const char *path, unsigned size_mb, struct error *err);
/* /workspace, /tmp and /dev/shm, on one tmpfs so that they share one size limit. */
int mounts_add_scratch(const struct builder_options *options, unsigned size_mb, struct error *err);
/* The sandbox's own /proc and /dev/pts. Through the first, it caps the per-user quotas. */
int mounts_add_kernel_views(const struct builder_options *options, struct error *err);
