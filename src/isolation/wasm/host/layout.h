/* What a guest's tree holds when it starts, and what is taken from it in the end. */
#pragma once

#include "guest/harvest.h"
#include "isolation/wasm/host/host.h"

#define LAYOUT_MAX_FOLDERS 6

/* The host's folders that a guest can read: Hutch's programs, and then any packages. */
struct shown_folders {
    int opened[LAYOUT_MAX_FOLDERS];
    size_t count;
    bool has_own_packages; /* so the second is the environment's virtual one */
};

/* Adds the folders in which the host's interpreter of that path has its packages. */
void layout_find_host_packages(struct shown_folders *folders, const char *python);
/* Everything but /usr. Takes over the descriptors. */
void layout_plant(struct host *host, const struct shown_folders *folders);
/* Shows the content of that open file where TLS clients look for their CAs. */
void layout_plant_ca_bundle(struct host *host, int file);

struct inputs {
    struct node *open_file;
    char **paths;
    size_t count;
    struct buffer fetched; /* if it names any paths, they are the artifacts */
    time_t stamp;          /* each one's time is this, plus its index in nanoseconds */
};

/* These two return a negative errno. A path that ends in a slash is a folder's. */
int layout_begin_input(struct host *host, struct inputs *inputs, struct span path);
int layout_extend_input(struct host *host, struct inputs *inputs, struct span bytes);

/* As workspace_collect does. */
void layout_collect(struct host *host, const struct inputs *inputs,
                    const struct artifact_rules *rules);
