/*
 * A sandbox's own folders on the host: its disk, the layers of its snapshot, and what the operator
 * lets it mount. No builder can see them. For each use, a child of the keeper gathers them into one
 * detached tree and sends that straight to the process that needs it.
 */
#pragma once

#include "isolation/native/identity.h"
#include "isolation/native/options.h"

/* Within the tree. Layers are numbered from 0, lowest first, and so are mounts. */
#define STORAGE_DISK "disk"
#define STORAGE_LAYER "%u"
#define STORAGE_MOUNT "m%u"
#define STORAGE_TARGETS "targets" /* where each mount goes, NUL-terminated */

/* The keeper's side. Its child answers twice on the socket, and exits. */
void storage_fetch(const struct builder_options *keeper, const struct host_ids *ids, char **words,
                   unsigned quota_mb, int socket);

/* The other side. Waits for the answer, and returns the tree. */
int storage_receive(int socket, struct error *err);
/* Says that the tree is mounted, and waits for its quota, if any. No guest may run before that. */
int storage_await_limit(int socket, struct error *err);

/* For a child of the builder: adds up the disk sent on one socket, and answers on the other. */
_Noreturn void storage_measure(int socket, int report);
