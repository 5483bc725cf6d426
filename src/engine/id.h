/* The names of sandboxes. They fit in a DNS label, and cannot be guessed. */
#pragma once

/* The key that owns what is stored. There is only one so far. */
#define RECORD_OWNER "default"

#define ID_PREFIX_SIZE 4
#define ID_SIZE (ID_PREFIX_SIZE + 24)

/* Lowercase letters and digits: the node's prefix, then 120 random bits. */
struct id {
    char text[ID_SIZE + 1];
};

/* Follows from the host's name and the data folder, which may be NULL, so it outlasts a restart. */
struct id id_node_prefix(const char *data_folder);
struct id id_generate(const struct id *node_prefix);
