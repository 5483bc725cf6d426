/* The names of sandboxes. They fit in a DNS label, and cannot be guessed. */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define ID_PREFIX_SIZE 4
#define ID_SIZE (ID_PREFIX_SIZE + 24)

/* Lowercase letters and digits: the node's prefix, then 120 random bits. */
struct id {
    char text[ID_SIZE + 1];
};

/* Follows from the host's name and the data folder, which may be NULL, so it outlasts a restart. */
struct id id_node_prefix(const char *data_folder);
/* The prefix of a node that its operator has named. */
int id_parse_node_name(struct span name, struct id *out, struct error *err);
struct id id_generate(const struct id *node_prefix);
/* Whether some node could have made it. If so, it is safe as a file's name. */
bool id_is_well_formed(struct span text);
