#include "guest/workspace.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/memory.h"

struct workspace workspace_new(void)
{
    struct timespec now;
    (void)clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (struct workspace){.open_file = -1, .born = now, .stamp = now.tv_sec - 1};
}

int workspace_end_file(struct workspace *workspace, struct error *err)
{
    AUTO(fd_drop) int file = fd_take(&workspace->open_file);
    struct timespec stamp = {.tv_sec = workspace->stamp, .tv_nsec = workspace->input_count - 1};
    if (file >= 0 && futimens(file, (struct timespec[]){stamp, stamp}) < 0)
        return error_errno(err, "set an input file's time");
    return 0;
}

int workspace_begin_file(struct workspace *workspace, struct span path, struct error *err)
{
    if (workspace_end_file(workspace, err) < 0)
        return error_result(err);
    size_t start = workspace->inputs.size;
    buffer_add_span(&workspace->inputs, path);
    buffer_add(&workspace->inputs, "", 1);
    workspace->input_count++;
    const char *name = workspace->inputs.data + start;
    if (file_make_parents(AT_FDCWD, name, 0755, err) < 0)
        return error_result(err);
    if (span_ends_with_any_case(path, "/"))
        return 0;
    workspace->open_file = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0644);
    return workspace->open_file < 0 ? error_errno(err, "create %s", name) : 0;
}

int workspace_write(struct workspace *workspace, struct span bytes, struct error *err)
{
    if (fd_write_all(workspace->open_file, bytes.data, bytes.size) < 0)
        return error_errno(err, "write the input files");
    return 0;
}

bool workspace_is_full(void)
{
    struct statfs disk;
    /* gVisor counts no inodes. */
    return statfs(".", &disk) == 0 &&
           (disk.f_bavail == 0 || (disk.f_files > 0 && disk.f_ffree == 0));
}

struct collector {
    const struct workspace *workspace;
    struct harvest harvest;
    dev_t device;
    bool on_overlay; /* where only a folder's device says which mount it is on */
};

static bool is_unchanged_input(const struct collector *collector, const struct stat *status)
{
    const struct workspace *workspace = collector->workspace;
    if (status->st_mtim.tv_sec != workspace->stamp)
        return false;
    struct span inputs = buffer_span(&workspace->inputs);
    long index = 0;
    for (struct span input; span_split(&inputs, '\0', &input); index++)
        if (index == status->st_mtim.tv_nsec)
            return span_equals(input, buffer_span(&collector->harvest.path));
    return false;
}

static bool came_with_image(const struct collector *collector, const struct stat *status)
{
    struct timespec born = collector->workspace->born;
    return collector->on_overlay &&
           (status->st_ctim.tv_sec < born.tv_sec ||
            (status->st_ctim.tv_sec == born.tv_sec && status->st_ctim.tv_nsec < born.tv_nsec));
}

static void send_file(struct collector *collector, int folder, const char *name, size_t size)
{
    /* O_NONBLOCK, since a process still running could have put a FIFO in the file's place. */
    AUTO(fd_drop) int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) {
        harvest_skip(&collector->harvest, SKIP_UNREADABLE);
        return;
    }
    harvest_begin(&collector->harvest, size);
    AUTO(buffer_drop) struct buffer chunk = {0};
    char *bytes = buffer_reserve(&chunk, FRAME_MAX_PAYLOAD);
    for (ssize_t got; size > 0; size -= (size_t)got) {
        got = read(file, bytes, size < FRAME_MAX_PAYLOAD ? size : FRAME_MAX_PAYLOAD);
        if (got <= 0)
            return;
        collector->harvest.sink(collector->harvest.context, FRAME_ARTIFACT_DATA,
                                (struct span){bytes, (size_t)got});
    }
}

static void collect_file(struct collector *collector, int folder, const char *name,
                         const struct stat *status)
{
    size_t size = (size_t)status->st_size;
    if (is_unchanged_input(collector, status) || came_with_image(collector, status))
        return;
    if (harvest_wants(&collector->harvest, S_ISREG(status->st_mode), size))
        send_file(collector, folder, name, size);
}

static int is_listed(const struct dirent *entry)
{
    return harvest_lists(entry->d_name);
}

static void collect_folder(struct collector *collector, int folder, unsigned depth);

static void collect_entry(struct collector *collector, int folder, const char *name, unsigned depth)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        harvest_skip(&collector->harvest, SKIP_UNREADABLE);
        return;
    }
    /* As an interpreter beneath the workspace is. */
    bool is_mounted =
        status.st_dev != collector->device && (S_ISDIR(status.st_mode) || !collector->on_overlay);
    if (is_mounted || !harvest_reaches(&collector->harvest, S_ISDIR(status.st_mode), depth))
        return;
    if (S_ISDIR(status.st_mode)) {
        AUTO(fd_drop) int inner = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        buffer_add_text(&collector->harvest.path, "/");
        collect_folder(collector, inner, depth + 1);
    } else {
        collect_file(collector, folder, name, &status);
    }
}

static void collect_folder(struct collector *collector, int folder, unsigned depth)
{
    struct dirent **entries = NULL;
    int count = scandirat(folder, ".", &entries, is_listed, alphasort);
    if (count < 0)
        harvest_skip(&collector->harvest, SKIP_UNREADABLE);
    size_t path_size = collector->harvest.path.size;
    for (int i = 0; i < count; i++) {
        buffer_add_text(&collector->harvest.path, entries[i]->d_name);
        collect_entry(collector, folder, entries[i]->d_name, depth);
        buffer_truncate(&collector->harvest.path, path_size);
        free(entries[i]);
    }
    free(entries);
}

/* These come back whether or not they changed. One that is missing is passed over. */
static void collect_named(struct collector *collector)
{
    struct span paths = buffer_span(&collector->workspace->fetched);
    for (struct span path; span_split(&paths, '\0', &path);) {
        AUTO(string_drop) char *real = realpath(path.data, NULL);
        struct stat status;
        if (!real || stat(real, &status) < 0)
            continue;
        buffer_truncate(&collector->harvest.path, 0);
        buffer_add_span(&collector->harvest.path, path);
        if (harvest_wants_named(&collector->harvest, S_ISREG(status.st_mode),
                                (size_t)status.st_size))
            send_file(collector, AT_FDCWD, real, (size_t)status.st_size);
    }
}

void workspace_collect(const struct workspace *workspace, const struct artifact_rules *rules,
                       harvest_sink *sink, void *context)
{
    struct stat top;
    struct statfs system;
    if (rules->max_count == 0 || stat(GUEST_WORKSPACE, &top) < 0 || statfs(".", &system) < 0)
        return;
    struct collector collector = {.workspace = workspace,
                                  .harvest = {.rules = rules, .sink = sink, .context = context},
                                  .device = top.st_dev,
                                  .on_overlay = system.f_type == OVERLAYFS_SUPER_MAGIC};
    if (workspace->fetched.size > 0)
        collect_named(&collector);
    else
        collect_folder(&collector, AT_FDCWD, 0);
    buffer_drop(&collector.harvest.path);
}
