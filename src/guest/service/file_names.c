/* The file operations that deal only in names: stat, list, make a folder, move and remove. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/files/tree.h"
#include "guest/files/tree_edit.h"
#include "guest/service/file_job.h"

int file_job_stat(struct file_job *job, struct error *err)
{
    return file_job_report_entry(job, AT_FDCWD, job->path, job->path, err);
}

static int list_entry(void *job, const struct tree_entry *entry, struct error *err)
{
    int result = file_job_report_entry(job, entry->folder, entry->name, entry->path, err);
    return result == -ENOENT ? 0 : result;
}

int file_job_list(struct file_job *job, struct error *err)
{
    struct tree_visitor visitor = {.before = list_entry, .context = job, .depth = job->order.depth};
    return tree_walk(job->path, &visitor, err);
}

/* The folder that holds path, made if it is missing. */
static int open_parent(const char *path, struct sync_batch *batch, struct error *err)
{
    struct span name;
    return tree_make_folders(AT_FDCWD, path_parent(span_of(path), &name), true, batch, err);
}

static int sync_parent(const char *path, struct sync_batch *batch, struct error *err)
{
    AUTO(fd_drop) int parent = open_parent(path, batch, err);
    if (parent < 0 || sync_batch_add(batch, parent, err) < 0)
        return error_result(err);
    return sync_batch_finish(batch, err);
}

int file_job_make_folder(struct file_job *job, struct error *err)
{
    AUTO(sync_batch_drop) struct sync_batch batch = {0};
    AUTO(fd_drop) int parent = open_parent(job->path, &batch, err);
    if (parent < 0)
        return error_result(err);
    bool usual = job->order.mode == FILE_USUAL_MODE;
    struct stat status;
    if (mkdir(job->path, usual ? 0755 : 0700) < 0) {
        if (errno == EEXIST && (stat(job->path, &status) < 0 || !S_ISDIR(status.st_mode)))
            return error_set(err, ENOTDIR, "%.300s exists, and is not a folder", job->path);
        return error_errno(err, "%.300s", job->path);
    }
    if (!usual && chmod(job->path, (mode_t)job->order.mode) < 0)
        return error_errno(err, "%.300s", job->path);
    return sync_parent(job->path, &batch, err) ?: file_job_stat(job, err);
}

/* As rm does, it refuses a name that stands for some other folder than the one it seems to. */
static int require_own_name(const char *path, struct error *err)
{
    struct span name;
    (void)path_parent(span_of(path), &name);
    if (name.size == 0 || span_is(name, ".") || span_is(name, ".."))
        return error_set(err, EINVAL, "%.300s cannot be moved or removed; give its own name", path);
    return 0;
}

int file_job_remove(struct file_job *job, struct error *err)
{
    AUTO(sync_batch_drop) struct sync_batch batch = {0};
    if (require_own_name(job->path, err) < 0 ||
        tree_remove(job->path, job->order.depth > 0, err) < 0)
        return error_result(err);
    return sync_parent(job->path, &batch, err);
}

/*
 * Two mounts may show one folder. A copy would then replace its original, and be removed as that.
 */
static bool is_same_file(const struct stat *status, const char *path)
{
    struct stat other;
    return lstat(path, &other) == 0 && other.st_dev == status->st_dev &&
           other.st_ino == status->st_ino;
}

int file_job_move(struct file_job *job, struct error *err)
{
    AUTO(sync_batch_drop) struct sync_batch batch = {0};
    struct stat status;
    if (require_own_name(job->path, err) < 0 || require_own_name(job->destination, err) < 0)
        return error_result(err);
    if (lstat(job->path, &status) < 0)
        return error_errno(err, "%.300s", job->path);
    AUTO(fd_drop) int parent = open_parent(job->destination, &batch, err);
    if (parent < 0)
        return error_result(err);
    if (rename(job->path, job->destination) < 0) {
        if (errno != EXDEV)
            return error_errno(err, "move %.200s to %.200s", job->path, job->destination);
        if (!is_same_file(&status, job->destination) &&
            (tree_copy(job->path, job->destination, err) < 0 ||
             tree_remove(job->path, true, err) < 0))
            return error_context(err, "move %.100s to %.100s", job->path, job->destination);
    }
    if (sync_parent(job->destination, &batch, err) < 0 || sync_parent(job->path, &batch, err) < 0)
        return error_result(err);
    return file_job_report_entry(job, AT_FDCWD, job->destination, job->destination, err);
}
