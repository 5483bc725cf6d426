/* Cgroups, v2 or v1. Everything is made beneath the cgroup that Hutch was started in. */
#pragma once

#include <sys/types.h>

#include "base/packet.h"
#include "isolation/isolation.h"

enum controller {
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_CPU,
    CONTROLLER_CPUACCT,
    CONTROLLER_COUNT
};

/* One cgroup in each hierarchy. v2 has one hierarchy; v1 up to one per controller. */
struct cgroup_tree {
    int version; /* zero when there are no cgroups */
    int count;
    int folder[CONTROLLER_COUNT];
    int index[CONTROLLER_COUNT]; /* each controller's place in folder, or -1 */
};

/* The builder's side. */

int cgroup_create(const struct cgroup_tree *tree, const char *name,
                  const struct sandbox_shape *shape, unsigned cpu_percent, struct error *err);
/* Adds files that move the calling process into the cgroup when "0" is written to them. */
int cgroup_open_entrances(const struct cgroup_tree *tree, const char *name, struct packet_fds *fds,
                          struct error *err);
/* Templates run packages' code. On v2 they would also keep the server's weight without a leaf. */
int cgroup_create_for_templates(const struct cgroup_tree *tree, unsigned memory_mb,
                                struct error *err);
int cgroup_enter_templates(const struct cgroup_tree *tree, struct error *err);
void cgroup_measure(const struct cgroup_tree *tree, const char *name, struct sandbox_usage *usage);
/* False while the kernel still counts a dying process. */
bool cgroup_remove(const struct cgroup_tree *tree, const char *name);

/* The keeper's side. */

struct cgroup_home {
    struct cgroup_tree tree;
    char *start[CONTROLLER_COUNT]; /* the paths of the cgroups that Hutch was started in */
    char name[32];                 /* of Hutch's own, beneath them */
    pid_t server;
    bool moved; /* on v2, the server and keeper have left the starting cgroup for a leaf */
    bool enabled_controllers; /* in the starting cgroup, so they are ours to switch off again */
};

/* Makes Hutch's cgroup, within which owner may move processes. On failure the version is zero. */
int cgroup_home_open(struct cgroup_home *home, pid_t server, uid_t owner, struct error *err);
/* Each builder gets a branch, and can reach no other. */
int cgroup_home_add_branch(const struct cgroup_home *home, const char *name, uid_t owner,
                           struct error *err);
/* With whatever its builder left behind. */
void cgroup_home_remove_branch(const struct cgroup_home *home, const char *name);
void cgroup_home_close(struct cgroup_home *home);
