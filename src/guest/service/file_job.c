#include "guest/service/file_job.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "guest/protocol.h"

#define REPORT_BATCH (16 * KIB)

static int (*const operations[FILE_OPERATION_COUNT])(struct file_job *job, struct error *err) = {
    [FILE_READ] = file_job_read,     [FILE_WRITE] = file_job_write,
    [FILE_STAT] = file_job_stat,     [FILE_MAKE_FOLDER] = file_job_make_folder,
    [FILE_MOVE] = file_job_move,     [FILE_LIST] = file_job_list,
    [FILE_REMOVE] = file_job_remove, [FILE_WATCH] = file_job_watch,
    [FILE_PACK] = file_job_pack,     [FILE_UNPACK] = file_job_unpack,
};

static ssize_t read_some(struct file_job *job, int fd, void *bytes, size_t size)
{
    for (;;) {
        ssize_t got = read(fd, bytes, size);
        if (got >= 0 || errno != EAGAIN || !job->wait)
            return got;
        job->wait(job, fd, POLLIN);
    }
}

static int write_all(struct file_job *job, int fd, struct span bytes, struct error *err)
{
    while (bytes.size > 0) {
        ssize_t sent = write(fd, bytes.data, bytes.size);
        if (sent >= 0)
            bytes = span_from(bytes, (size_t)sent);
        else if (errno == EAGAIN && job->wait)
            job->wait(job, fd, POLLOUT);
        else
            return error_errno(err, "reach the server");
    }
    return 0;
}

ssize_t file_job_receive(struct file_job *job, void *bytes, size_t size, struct error *err)
{
    ssize_t got = read_some(job, job->input, bytes, size);
    if (got > 0) {
        job->received += (uint64_t)got;
        return got;
    }
    uint64_t confirmed = 0;
    size_t have = 0;
    for (ssize_t more = 1; have < sizeof confirmed && more > 0; have += more > 0 ? (size_t)more : 0)
        more = read_some(job, job->channel, (char *)&confirmed + have, sizeof confirmed - have);
    if (have < sizeof confirmed || confirmed != job->received)
        return error_set(err, ECANCELED, "the upload was cut short");
    return 0;
}

int file_job_send(struct file_job *job, struct span bytes, struct error *err)
{
    return write_all(job, job->output, bytes, err);
}

int file_job_flush(struct file_job *job, struct error *err)
{
    int result = write_all(job, job->channel, buffer_span(&job->reports), err);
    buffer_truncate(&job->reports, 0);
    return result;
}

int file_job_report(struct file_job *job, enum file_report type, struct span payload,
                    struct error *err)
{
    frame_add(&job->reports, (enum frame_type)type, payload);
    return job->reports.size < REPORT_BATCH ? 0 : file_job_flush(job, err);
}

static void add_name(struct buffer *out, struct span name)
{
    buffer_printf(out, "%.*s%c", (int)(name.size < NAME_MAX ? name.size : NAME_MAX), name.data, 0);
}

/* Those that are text, as far as they fit. */
static void add_attributes(struct buffer *out, const char *path)
{
    char names[FILE_MAX_ATTRIBUTES_SIZE];
    char text[FILE_MAX_ATTRIBUTES_SIZE];
    size_t most = out->size + FILE_MAX_ATTRIBUTES_SIZE;
    ssize_t names_size = listxattr(path, names, sizeof names);
    struct span rest = {names, names_size > 0 ? (size_t)names_size : 0};
    for (struct span name; span_split(&rest, '\0', &name);) {
        if (!span_starts_with(name, FILE_ATTRIBUTE_PREFIX) || span_contains(name, "="))
            continue;
        ssize_t size = getxattr(path, name.data, text, sizeof text);
        name = span_from(name, strlen(FILE_ATTRIBUTE_PREFIX));
        if (size >= 0 && !span_has_nul((struct span){text, (size_t)size}) &&
            out->size + name.size + (size_t)size + 2 <= most)
            buffer_printf(out, "%s=%.*s%c", name.data, (int)size, text, 0);
    }
}

int file_job_report_entry(struct file_job *job, int folder, const char *name, const char *path,
                          struct error *err)
{
    struct stat found;
    if (fstatat(folder, name, &found, job->order.follows_link ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "%.300s", path);
    char target[PATH_MAX];
    ssize_t size = S_ISLNK(found.st_mode) ? readlinkat(folder, name, target, sizeof target - 1) : 0;
    target[size > 0 ? size : 0] = '\0';
    struct file_status status = {.size = (uint64_t)found.st_size,
                                 .modified_s = found.st_mtim.tv_sec,
                                 .modified_ns = (uint32_t)found.st_mtim.tv_nsec,
                                 .mode = found.st_mode,
                                 .uid = found.st_uid,
                                 .gid = found.st_gid};
    struct stat behind;
    if (S_ISLNK(found.st_mode) && fstatat(folder, name, &behind, 0) == 0)
        status.target_mode = behind.st_mode;
    AUTO(buffer_drop) struct buffer entry = {0};
    buffer_add(&entry, &status, sizeof status);
    buffer_add_entry(&entry, path);
    buffer_add_entry(&entry, target);
    add_name(&entry, accounts_user_name(&job->accounts, found.st_uid));
    add_name(&entry, accounts_group_name(&job->accounts, found.st_gid));
    if (S_ISREG(found.st_mode))
        add_attributes(&entry, path);
    return file_job_report(job, REPORT_ENTRY, buffer_span(&entry), err);
}

static bool read_order(struct file_job *job, struct span arguments)
{
    struct span path;
    struct span destination;
    if (arguments.size < sizeof job->order)
        return false;
    memcpy(&job->order, arguments.data, sizeof job->order);
    arguments = span_from(arguments, sizeof job->order);
    if (!span_split(&arguments, '\0', &path) || !span_split(&arguments, '\0', &destination))
        return false;
    job->path = path.data;
    job->destination = destination.data;
    job->attributes = arguments;
    return job->order.operation < FILE_OPERATION_COUNT;
}

bool file_job_is_endless(struct span arguments)
{
    struct file_job job = {0};
    return read_order(&job, arguments) && job.order.operation == FILE_WATCH;
}

/* The result may point into `storage`. */
static const char *expand_home(const char *path, const struct user *user, struct buffer *storage)
{
    if (*path != '~')
        return path;
    const char *home = *user->home == '/' ? user->home : *user->name ? "/" : "/root";
    size_t size = strlen(home);
    while (size > 0 && home[size - 1] == '/')
        size--;
    buffer_printf(storage, "%.*s%s", (int)size, home, size > 0 || path[1] ? path + 1 : "/");
    return storage->data;
}

static int perform(struct file_job *job, struct span arguments, const char *user, struct error *err)
{
    if (!read_order(job, arguments))
        return error_set(err, EPROTO, "a malformed file operation");
    if (user_find(user, &job->user, err) < 0 || user_act_as(&job->user, err) < 0)
        return error_result(err);
    AUTO(buffer_drop) struct buffer path = {0};
    AUTO(buffer_drop) struct buffer destination = {0};
    job->path = expand_home(job->path, &job->user, &path);
    job->destination = expand_home(job->destination, &job->user, &destination);
    return operations[job->order.operation](job, err);
}

void file_job_run(struct file_job *job, struct span arguments, const char *user)
{
    struct error err;
    struct error ignored;
    if (perform(job, arguments, user, &err) == 0) {
        (void)file_job_report(job, REPORT_DONE, span_of(""), &ignored);
    } else {
        /* The code, and straight after it the text. */
        size_t size = offsetof(struct error, text) + strlen(err.text);
        (void)file_job_report(job, REPORT_FAILED, (struct span){(const char *)&err, size},
                              &ignored);
    }
    (void)file_job_flush(job, &ignored);
    user_stop_acting(&job->user);
    accounts_drop(&job->accounts);
    buffer_drop(&job->reports);
}
