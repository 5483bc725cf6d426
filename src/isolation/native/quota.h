/* Hard limits on disks, where the store is on XFS or ext4 with project quotas, and we are root. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

#define QUOTA_UNLIMITED 0

/* Both take a descriptor of any kind for a folder. */
bool quota_is_enforced(int folder);
/* Makes the folder a project of its own. Only what is created in it afterwards is counted. */
int quota_apply(int folder, unsigned size_mb, struct error *err);
