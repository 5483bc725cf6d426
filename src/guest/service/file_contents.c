/* The file operations that move contents: read, write, pack and unpack. */
#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/files/replacement.h"
#include "guest/files/tar.h"
#include "guest/files/tree.h"
#include "guest/service/file_job.h"

#define CHUNK (64 * KIB)
/* How much of an upload may wait in memory for the disk, which the sandbox's limit counts. */
#define WRITE_BEHIND (8 * MIB)
#define MAX_LINKS 40

static int require_file(const char *path, mode_t mode, struct error *err)
{
    if (S_ISREG(mode))
        return 0;
    if (S_ISDIR(mode))
        return error_set(err, EISDIR, "%.300s is a folder; name a file, or transfer it as a tar",
                         path);
    return error_set(err, ENODEV, "%.300s is a %s, not a regular file; use a command for it", path,
                     S_ISFIFO(mode)   ? "FIFO"
                     : S_ISSOCK(mode) ? "socket"
                                      : "device");
}

int file_job_read(struct file_job *job, struct error *err)
{
    /* Looked at first, since merely to open a FIFO releases whoever waits to write to it. */
    struct stat status;
    if (stat(job->path, &status) < 0)
        return error_errno(err, "%.300s", job->path);
    if (require_file(job->path, status.st_mode, err) < 0)
        return error_result(err);
    AUTO(fd_drop) int file = open(job->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) < 0)
        return error_errno(err, "%.300s", job->path);
    if (require_file(job->path, status.st_mode, err) < 0)
        return error_result(err);
    AUTO(buffer_drop) struct buffer chunk = {0};
    char *bytes = buffer_reserve(&chunk, CHUNK);
    /* A log could grow for ever. The kernel's own files claim to be empty. */
    for (uint64_t left = (uint64_t)status.st_size ?: UINT64_MAX; left > 0;) {
        ssize_t got = read(file, bytes, left < CHUNK ? left : CHUNK);
        if (got <= 0)
            return got < 0 ? error_errno(err, "%.300s", job->path) : 0;
        if (file_job_send(job, (struct span){bytes, (size_t)got}, err) < 0)
            return error_result(err);
        left -= (uint64_t)got;
    }
    return 0;
}

/* Makes path what a shell's ">" would write to, which need not exist. */
static int follow_last_link(struct buffer *path, struct error *err)
{
    for (int links = 0; links < MAX_LINKS; links++) {
        char target[PATH_MAX];
        struct span name;
        ssize_t size = readlink(path->data, target, sizeof target);
        if (size <= 0)
            return 0;
        buffer_truncate(path, *target == '/' ? 0 : path_parent(buffer_span(path), &name).size);
        buffer_add(path, target, (size_t)size);
    }
    return error_set(err, ELOOP, "its links form a loop");
}

static int receive_contents(struct file_job *job, int file, struct error *err)
{
    AUTO(buffer_drop) struct buffer chunk = {0};
    char *bytes = buffer_reserve(&chunk, CHUNK);
    size_t behind = 0;
    for (ssize_t got; (got = file_job_receive(job, bytes, CHUNK, err)) != 0;) {
        if (got < 0)
            return error_result(err);
        if (fd_write_all(file, bytes, (size_t)got) < 0)
            return error_errno(err, "write the file");
        behind += (size_t)got;
        if (behind >= WRITE_BEHIND) {
            (void)sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE);
            behind = 0;
        }
    }
    return 0;
}

static int set_attributes(int file, struct span attributes, struct error *err)
{
    for (struct span text, name;
         span_split(&attributes, '\0', &text) && span_split(&text, '=', &name);) {
        AUTO(buffer_drop) struct buffer whole = {0};
        buffer_printf(&whole, FILE_ATTRIBUTE_PREFIX "%.*s", (int)name.size, name.data);
        if (fsetxattr(file, whole.data, text.data, text.size, 0) < 0)
            return error_errno(err, "set the attribute %.*s", SPAN_FORMAT(name));
    }
    return 0;
}

/* old is NULL for a new file. */
static int replace_file(struct file_job *job, const char *path, const struct stat *old,
                        struct error *err)
{
    AUTO(sync_batch_drop) struct sync_batch batch = {0};
    struct span name;
    struct span parent = path_parent(span_of(path), &name);
    AUTO(fd_drop) int folder = tree_make_folders(AT_FDCWD, parent, true, &batch, err);
    AUTO(replacement_drop) struct replacement aside = REPLACEMENT_NONE;
    if (folder < 0 || replacement_begin(&aside, folder, !old, err) < 0 ||
        set_attributes(aside.file, job->attributes, err) < 0 ||
        receive_contents(job, aside.file, err) < 0)
        return error_result(err);
    /* Only root can keep another's ownership. */
    if (old && fchown(aside.file, old->st_uid, old->st_gid) < 0 && errno != EPERM &&
        errno != EINVAL)
        return error_errno(err, "keep the file's owner");
    mode_t usual = old ? old->st_mode & 0777 : 0644;
    if (fchmod(aside.file, job->order.mode == FILE_USUAL_MODE ? usual : (mode_t)job->order.mode) <
            0 ||
        fsync(aside.file) < 0)
        return error_errno(err, "write to the disk");
    if (replacement_commit(&aside, name.data, err) < 0 || sync_batch_add(&batch, folder, err) < 0 ||
        sync_batch_finish(&batch, err) < 0)
        return error_result(err);
    return file_job_report_entry(job, folder, name.data, job->path, err);
}

int file_job_write(struct file_job *job, struct error *err)
{
    struct stat old;
    bool exists = stat(job->path, &old) == 0;
    if (exists && require_file(job->path, old.st_mode, err) < 0)
        return error_result(err);
    /* A rename would not ask. */
    if (exists ? faccessat(AT_FDCWD, job->path, W_OK, AT_EACCESS) < 0 : errno != ENOENT)
        return error_errno(err, "%.300s", job->path);
    AUTO(buffer_drop) struct buffer path = {0};
    buffer_add_text(&path, job->path);
    if (follow_last_link(&path, err) < 0 ||
        replace_file(job, path.data, exists ? &old : NULL, err) < 0)
        return error_context(err, "%.200s", job->path);
    return 0;
}

static int send_archive(void *job, struct span bytes, struct error *err)
{
    return file_job_send(job, bytes, err);
}

int file_job_pack(struct file_job *job, struct error *err)
{
    return tar_pack(job->path, (struct tar_sink){send_archive, job}, err);
}

static ssize_t receive_archive(void *job, void *bytes, size_t size, struct error *err)
{
    return file_job_receive(job, bytes, size, err);
}

int file_job_unpack(struct file_job *job, struct error *err)
{
    return tar_unpack((struct tar_source){receive_archive, job},
                      &(struct tar_destination){.folder = job->path, .durable = true}, err);
}
