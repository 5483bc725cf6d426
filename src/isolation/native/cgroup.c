#include "isolation/native/cgroup.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"

#define CPU_PERIOD_US 100000
#define TEMPLATES_LEAF "templates"
#define TEMPLATES_PROCESSES 1024

struct cgroup_path {
    char text[96];
};

static struct cgroup_path path_of(const char *name, const char *file)
{
    struct cgroup_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", name, file);
    return path;
}

static int folder_of(const struct cgroup_tree *tree, enum controller controller)
{
    return tree->index[controller] < 0 ? -1 : tree->folder[tree->index[controller]];
}

int cgroup_create(const struct cgroup_tree *tree, const char *name,
                  const struct sandbox_shape *shape, unsigned cpu_percent, struct error *err)
{
    uint64_t memory = (uint64_t)shape->memory_mb * MIB;
    const struct {
        const char *file[2]; /* on v1, on v2 */
        uint64_t value[2];
        enum controller controller;
        bool optional; /* absent from kernels without swap accounting or CPU quotas */
    } settings[] = {
        {.controller = CONTROLLER_MEMORY,
         .file = {"memory.limit_in_bytes", "memory.max"},
         .value = {memory, memory}},
        {.controller = CONTROLLER_MEMORY,
         .file = {"memory.memsw.limit_in_bytes", "memory.swap.max"},
         .value = {memory, 0},
         .optional = true},
        {.controller = CONTROLLER_PIDS,
         .file = {"pids.max", "pids.max"},
         .value = {shape->processes + 1ULL, shape->processes + 1ULL}},
        {.controller = CONTROLLER_CPU,
         .file = {"cpu.cfs_quota_us", "cpu.max"},
         .value = {cpu_percent * (CPU_PERIOD_US / 100ULL), cpu_percent * (CPU_PERIOD_US / 100ULL)},
         .optional = true},
    };
    for (int i = 0; i < tree->count; i++)
        if (mkdirat(tree->folder[i], name, 0755) < 0)
            return error_errno(err, "create a cgroup");
    for (size_t i = 0; tree->version > 0 && i < COUNT(settings); i++) {
        int folder = folder_of(tree, settings[i].controller);
        int version = tree->version - 1;
        if (folder < 0 || (settings[i].controller == CONTROLLER_CPU && cpu_percent == 0))
            continue;
        if (file_set(folder, path_of(name, settings[i].file[version]).text, err, "%llu",
                     (unsigned long long)settings[i].value[version]) == 0)
            continue;
        /* v1 refuses a quota above an ancestor's, which then binds more tightly anyway. */
        bool capped_above = settings[i].controller == CONTROLLER_CPU && err->code == EINVAL;
        if (!capped_above && !(settings[i].optional && err->code == ENOENT))
            return error_context(err, "limit a cgroup");
    }
    return 0;
}

int cgroup_open_entrances(const struct cgroup_tree *tree, const char *name, struct packet_fds *fds,
                          struct error *err)
{
    /* A thread that moves itself through v1's `tasks` is spared a system-wide lock. */
    struct cgroup_path path = path_of(name, tree->version == 1 ? "tasks" : "cgroup.procs");
    for (int i = 0; i < tree->count; i++) {
        int entrance = openat(tree->folder[i], path.text, O_WRONLY | O_CLOEXEC);
        if (entrance < 0)
            return error_errno(err, "open %s", path.text);
        fds->fd[fds->count++] = entrance;
    }
    return 0;
}

int cgroup_create_for_templates(const struct cgroup_tree *tree, unsigned memory_mb,
                                struct error *err)
{
    struct sandbox_shape shape = {.memory_mb = memory_mb, .processes = TEMPLATES_PROCESSES};
    return cgroup_create(tree, TEMPLATES_LEAF, &shape, 0, err);
}

int cgroup_enter_templates(const struct cgroup_tree *tree, struct error *err)
{
    const char *path =
        tree->version == 1 ? TEMPLATES_LEAF "/tasks" : TEMPLATES_LEAF "/cgroup.procs";
    if (tree->version > 0 && (file_set(folder_of(tree, CONTROLLER_MEMORY), path, err, "0") < 0 ||
                              file_set(folder_of(tree, CONTROLLER_PIDS), path, err, "0") < 0))
        return error_context(err, "enter the templates' cgroup");
    return 0;
}

static uint64_t read_counter(const struct cgroup_tree *tree, enum controller controller,
                             const char *name, const char *file, const char *key)
{
    char text[512];
    int folder = folder_of(tree, controller);
    return text_field(file_peek(folder, path_of(name, file).text, text, sizeof text), key, 10);
}

void cgroup_measure(const struct cgroup_tree *tree, const char *name, struct sandbox_usage *usage)
{
    bool v1 = tree->version == 1;
    uint64_t now = read_counter(tree, CONTROLLER_MEMORY, name,
                                v1 ? "memory.usage_in_bytes" : "memory.current", "");
    /* memory.peak came with Linux 5.19. */
    uint64_t peak = read_counter(tree, CONTROLLER_MEMORY, name,
                                 v1 ? "memory.max_usage_in_bytes" : "memory.peak", "")
                        ?: now;
    usage->memory_kb = now / KIB;
    if (peak / KIB > usage->peak_memory_kb)
        usage->peak_memory_kb = peak / KIB;
    usage->memory_kills = read_counter(tree, CONTROLLER_MEMORY, name,
                                       v1 ? "memory.oom_control" : "memory.events", "oom_kill ");
    usage->out_of_memory = usage->memory_kills > 0;
    usage->out_of_processes = read_counter(tree, CONTROLLER_PIDS, name, "pids.events", "max ") > 0;
    if (tree->index[CONTROLLER_CPUACCT] >= 0)
        usage->cpu_us =
            v1 ? read_counter(tree, CONTROLLER_CPUACCT, name, "cpuacct.usage", "") / 1000
               : read_counter(tree, CONTROLLER_CPUACCT, name, "cpu.stat", "usage_usec ");
}

bool cgroup_remove(const struct cgroup_tree *tree, const char *name)
{
    bool removed = true;
    for (int i = 0; i < tree->count; i++)
        if (unlinkat(tree->folder[i], name, AT_REMOVEDIR) < 0 && errno == EBUSY)
            removed = false;
    return removed;
}
