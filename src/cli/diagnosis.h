/* Turns a failure into the fix that suits this host. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* root is the folder under which /proc and the like are read: "" but in tests. */
void diagnose_namespaces(const char *root, const char *failure, struct buffer *fix);
void diagnose_cgroups(const char *root, struct buffer *fix);
void diagnose_overlay(const char *root, const char *failure, struct buffer *fix);
/* For a root guest that has one uid. user is NULL if the uid has no account. */
void diagnose_uids(const char *root, uid_t uid, const char *user, struct buffer *fix);
/* For an existing folder in which a sandbox's disk did not work. */
void diagnose_data_folder(const char *path, struct buffer *fix);
