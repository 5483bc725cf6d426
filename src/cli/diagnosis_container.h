/* Which of a container's restrictions keep Hutch from making sandboxes. */
#pragma once

#include "base/buffer.h"

/* root is as in diagnosis.h. */
bool host_has(const char *root, const char *file);
bool in_container(const char *root);
/* Names each permission that is seen to be missing, or all of them if none is. */
void diagnose_container(const char *root, struct buffer *fix);
/* The parts of that which concern seccomp, and root. False if there is nothing to say. */
bool diagnose_container_calls(const char *root, struct buffer *fix);
bool diagnose_container_capabilities(const char *root, struct buffer *fix);
