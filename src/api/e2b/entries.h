/* Files as envd describes them. */
#pragma once

#include "engine/files.h"

/* A file's metadata is its attributes whose names begin so. */
#define E2B_ATTRIBUTE_PREFIX "e2b."

/* The members that every description has: name, path and metadata. */
void e2b_write_file_members(struct buffer *out, const struct file_entry *entry);
void e2b_write_entry(struct buffer *out, const struct file_entry *entry);
