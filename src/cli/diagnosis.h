/* Turns a failure into the fix that suits this host. */
#pragma once

#include "base/buffer.h"

/* root is the folder under which /proc and the like are read: "" but in tests. */
void diagnose_namespaces(const char *root, const char *failure, struct buffer *fix);
void diagnose_cgroups(const char *root, struct buffer *fix);
